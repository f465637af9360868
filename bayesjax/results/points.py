"""Predictions from equally weighted points, which is how draws and a Normal make them."""

from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.special import safe_sqrt
from bayesjax.reduce.rows import Rows
from bayesjax.results.components import Components, of_row
from bayesjax.results.empirical import among
from bayesjax.results.form import ROW_BLOCK, Form, Question, View
from bayesjax.results.marginals import Marginal
from bayesjax.results.prediction import RowMarginal

# Points averaged for a row: all of them for moments and densities, and fewer for intervals, which
# evaluate a distribution function many times.
POINTS = 4096
INTERVAL_POINTS = 512


def masked(marginal: Any, known: Array) -> Any:
    xp = namespace(marginal, known)
    return jax.tree.map(
        lambda a: xp.where(known if a.ndim == known.ndim else known[..., None], a, xp.nan), marginal
    )


class PointForm(Form):
    def work(self, post: Any, rows: int) -> int:
        return min(rows, ROW_BLOCK) * POINTS * (post.size - post.k + 1)


class PointView(View):
    def __init__(self, post: Any) -> None:
        super().__init__(post, None if post.data is None else post.data.span)
        self.form = post.form

    def points(self, A: Array, count: int) -> tuple[Array, Values]:
        """Up to `count` joint values of each row of `A @ coef`, and of the family's blocks."""
        raise NotImplementedError

    def _components(self, row: Rows, count: int) -> Components:
        family = self.post.family
        etas, blocks = self.points(jnp.stack([row.X * m for m in family.masks(self.post.k)]), count)
        at = Values(zip(family.predictors, etas.at[0].add(row.offset), strict=True)) | blocks
        at, ones = (
            jax.tree.map(lambda a: jnp.where(self.post.usable, a, 1), at),
            jnp.ones_like(etas[0]),
        )
        return Components(family, at | of_row(self.post, row, ones), ones / len(ones))

    def predict(self, rows: Rows, known: Array) -> tuple[Marginal, None, Array]:
        def one(row: Rows) -> Array:
            parts = self._components(row, POINTS)
            mean, noise = parts.each(parts.family.mean), parts.each(parts.family.variance)
            return jnp.stack([mean.mean(), safe_sqrt(mean.var()), noise.mean()])

        found = jnp.where(known[:, None], jax.lax.map(one, rows, batch_size=ROW_BLOCK), jnp.nan)
        return RowMarginal(found[:, 0], found[:, 1]), None, found[:, 2]

    def answer(self, row: Rows, question: Question) -> Array:
        few = question.noisy and question.kind == "quantile"
        parts, kept = (
            self._components(row, INTERVAL_POINTS if few else POINTS),
            self.form.kept_draws,
        )
        if question.noisy:
            return jax.vmap(getattr(parts, question.kind))(row.y)
        return jnp.quantile(
            parts.each(parts.family.mean), row.y if kept is None else among(kept, row.y)
        )
