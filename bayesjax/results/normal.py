"""A Normal over the unconstrained parameters."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.engine.keys import Seed
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Block, Draws, Values, natural, places, total_size
from bayesjax.numerics.points import normal_points
from bayesjax.numerics.pytree import settings, struct
from bayesjax.numerics.special import lengths
from bayesjax.results.empirical import NormalMarginal, ParticleMarginal
from bayesjax.results.marginals import Marginal
from bayesjax.results.points import PointForm, PointView, masked
from bayesjax.storage.schema import saved_as

# Points that stand for a Normal once it is mapped to a scale on which it is no longer one.
NORMAL_POINTS = 2048


@saved_as("normal")
@struct
class Normal(PointForm):
    """mean + z @ basis for standard Normal z. It is finite even for a problem with no answer."""

    mean: Array
    basis: Array

    def view(self, post: Any) -> "NormalView":
        return NormalView(post)

    def block(self, post: Any, block: Block) -> Marginal:
        work = NORMAL_POINTS * block.size * (block.constraint not in ("real", "positive"))
        return post._map(_marginal, _Which(block), work=work)


@settings
class _Which:
    block: Block


def _joint_points(
    mean: Float[Array, "r"], rows: Float[Array, "r d"], count: int
) -> Float[Array, "count r"]:
    """Of `mean + rows @ z`. By Gram-Schmidt, the first row gets the most even coordinate."""

    def project(rest: Array, j: Array) -> tuple[Array, Array]:
        size = lengths(rest[j])
        direction = rest[j] / jnp.where(size > 0, size, 1)
        return rest - jnp.outer(rest @ direction, direction), rest @ direction

    root = jax.lax.scan(project, rows, jnp.arange(len(rows)), unroll=2)[1]
    points = normal_points(count, max(len(rows), 2))[:, : len(rows)]
    return mean[None] + points.astype(mean.dtype) @ root


def _marginal(post: Any, which: _Which) -> Marginal:
    block, part = which.block, places(post.layout)[which.block]
    mean, rows = post.form.mean[part], post.form.basis[:, part].T
    found: Marginal = NormalMarginal(mean, lengths(rows), block.constraint == "positive")
    if block.constraint not in ("real", "positive"):
        points = jax.vmap(partial(natural, [block]))(_joint_points(mean, rows, NORMAL_POINTS))
        values = points[block.name].reshape(NORMAL_POINTS, -1).T
        found = ParticleMarginal(values.mean(1), values.std(1), values)
    found = jax.tree.map(lambda a: a.reshape(block.shape + a.shape[1:]), found)
    known = post.data.span.identified if block.name == "coef" else jnp.ones(block.shape, bool)
    return masked(found, known & post.usable)


class NormalView(PointView):
    def _rows(self, A: Array) -> tuple[Array, Array]:
        return A @ self.form.mean[: self.post.k], A @ self.form.basis[:, : self.post.k].T

    def combine(self, A: Array) -> Marginal:
        mean, rows = self._rows(A)
        return masked(NormalMarginal(mean, lengths(rows)), self.identifies(A))

    def covariance(self, A: Array) -> Array:
        return (rows := self._rows(A)[1]) @ rows.T

    def draws(self, seed: Seed, count: int) -> Draws:
        mean, basis = self.form.mean, self.form.basis
        u = mean[None] + jax.random.normal(seed.key(), (count, len(basis)), mean.dtype) @ basis
        return Draws(jax.vmap(partial(natural, self.post.layout))(u))

    def points(self, A: Array, count: int) -> tuple[Array, Values]:
        blocks, (mean, rows) = self.post.family.blocks, self._rows(A)
        own = slice(self.post.k, self.post.k + total_size(blocks))
        rows = jnp.concatenate([rows, self.form.basis[:, own].T])
        u = _joint_points(jnp.append(mean, self.form.mean[own]), rows, count)
        return u[:, : len(A)].T, jax.vmap(partial(natural, blocks))(u[:, len(A) :])
