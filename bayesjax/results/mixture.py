"""A mixture of Normals over sigma, and over a learnt prior's draws. It is rebuilt on request."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import lift
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.user_code import user_code_hash
from bayesjax.model.scale_mixture import ScaleMixture, scale_mixture
from bayesjax.numerics.arrays import Array, as_numbers, is_traced, namespace
from bayesjax.numerics.blocks import Block, Draws, Values
from bayesjax.numerics.derivatives import refusing_derivatives
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.quadrature import COARSE, FINE
from bayesjax.numerics.special import as_root, safe_sqrt
from bayesjax.numerics.status import is_usable
from bayesjax.reduce.rows import Rows
from bayesjax.results.components import Components, solve_quantile
from bayesjax.results.form import ROW_BLOCK, Form, Question, View
from bayesjax.results.marginals import Marginal, Summarised, tail_probability
from bayesjax.results.prediction import RowMarginal
from bayesjax.storage.schema import saved_as

SOLVING = 8  # values that finding a quantile holds for each component
NO_SLOPE = (
    "Draws under this prior pick among fixed values of sigma, so they and `loo` have no "
    "derivative. Use the means, sds and quantiles, a Conjugate prior, or Laplace()."
)


def num_components(prior: Any) -> int:
    return 4 * (COARSE.nodes * prior.dfs.shape[-1] if prior.is_population else FINE.nodes)


@saved_as("mixture")
@struct
class Mixture(Form):
    coef: Any  # the means and the sds
    sigma: Any

    def view(self, post: Any) -> "MixtureView":
        return MixtureView(post, scale_mixture(post.data, post.own_prior, post.family))

    def require_current(self, post: Any) -> None:
        """A user's prior is called again, and may read something that has changed since."""
        if is_traced(post) or not user_code_hash(jax.tree.structure(post.own_prior)):
            return
        now = map_problems(_log_evidence, post.shape, post, dtype=post.dtype)
        then, rounding = post.checks.log_evidence, float(np.finfo(post.dtype).eps) ** 0.5
        if not is_traced(now) and np.any(abs(now - then) > rounding * (1 + abs(then))):
            raise ValueError(
                f"{type(post.own_prior).__name__} no longer gives the prior that this fit was made "
                "with, since a value that it reads has changed. Restore that value, or make it a "
                "field of the class and fit again."
            )

    def block(self, post: Any, block: Block) -> Marginal:
        if block.name != "coef":
            return SigmaMarginal(self.sigma[0], self.sigma[1], post)
        rows = lift(Rows(np.eye(post.k), None), (), post.shape)
        return RowMarginal(self.coef[0], self.coef[1], post, rows)

    def estimates(self, post: Any, level: float) -> list[tuple]:
        """By one program, which builds the mixture once."""
        tail, xp = tail_probability(level), namespace(post)
        tails, work = xp.asarray([tail, 1 - tail]), 2 * self.work(post, post.k)
        ends, above, noise = post._map(_estimates, tails, batch=(), work=work)
        certain = xp.where(post.usable, xp.ones((), post.dtype), np.nan)
        return [
            (*self.coef, ends[..., 0], ends[..., 1], above),
            (*self.sigma, noise[..., 0], noise[..., 1], certain),
        ]

    def work(self, post: Any, rows: int) -> int:
        return SOLVING * num_components(post.own_prior) * min(rows, ROW_BLOCK)


def _log_evidence(post: Any) -> Array:
    return post.form.view(post).mix.log_evidence


def _moments(mix: ScaleMixture, A: Array) -> tuple[Array, Array]:
    def one(a: Array) -> tuple[Array, Array]:
        mean, variance = mix.components(a)
        squares = variance + (mean - mix.expect(mean)) ** 2
        sd = jnp.where(mix.diverges(squares), jnp.inf, safe_sqrt(mix.expect(squares)))
        return mix.expect(mean), sd

    return jax.lax.map(one, A, batch_size=ROW_BLOCK)


def mixture_moments(mix: ScaleMixture) -> tuple[tuple, tuple]:
    """The coefficients' means and sds, and then sigma's."""
    sigma, usable = jnp.exp(mix.log_sigma), is_usable(mix.status)
    mean, k = mix.expect(sigma), mix.branches.found.base.shape[1]
    sd = jnp.where(mix.diverges(sigma**2), jnp.inf, safe_sqrt(mix.expect((sigma - mean) ** 2)))
    noise = jnp.stack([jnp.where(mix.diverges(sigma), jnp.inf, mean), sd])
    coef = jnp.stack(_moments(mix, jnp.eye(k, dtype=sigma.dtype)))
    known = usable & (True if mix.span is None else mix.span.identified[None])
    return tuple(jnp.where(known, coef, jnp.nan)), tuple(jnp.where(usable, noise, jnp.nan))


class MixtureView(View):
    def __init__(self, post: Any, mix: ScaleMixture) -> None:
        super().__init__(post, mix.span)
        self.mix = mix

    def _line(self, A: Array, offset: Array, known: Array) -> RowMarginal:
        mean, sd = _moments(self.mix, A)
        return RowMarginal(jnp.where(known, mean + offset, jnp.nan), jnp.where(known, sd, jnp.nan))

    def combine(self, A: Array) -> RowMarginal:
        return self._line(A, 0, self.identifies(A))

    def predict(self, rows: Rows, known: Array) -> tuple[Marginal, None, Array]:
        squares = jnp.exp(2 * self.mix.log_sigma)
        noise = jnp.where(
            self.mix.diverges(squares), jnp.inf, self.mix.expect(squares) / rows.weights
        )
        return self._line(rows.X, rows.offset, known), None, jnp.where(known, noise, jnp.nan)

    def covariance(self, A: Array) -> Array:
        def sds(A: Array) -> Array:
            return _moments(self.mix, A)[1]

        # By polarisation, on rows scaled to unit sd so that the difference loses no digits.
        unit = jnp.where(((sd := sds(A)) > 0) & jnp.isfinite(sd), sd, 1)
        A /= unit[:, None]
        found = jax.lax.map(lambda a: (sds(A + a[None]) ** 2 - sds(A - a[None]) ** 2) / 4, A)
        return found * jnp.outer(unit, unit)

    def answer(self, row: Rows, question: Question) -> Array:
        mix, (mean, variance) = self.mix, self.mix.components(row.X)
        variance += jnp.exp(2 * mix.log_sigma) / row.weights if question.noisy else 0
        sd = jnp.maximum(safe_sqrt(variance), jnp.finfo(mean.dtype).tiny).ravel()
        side, kind = (-1, "cdf") if question.kind == "sf" else (1, question.kind)
        at = Values(eta=side * (mean + row.offset).ravel(), sigma=sd, weight=jnp.ones_like(sd))
        normals = Components(self.post.family, at, mix.weights.ravel())
        return jax.vmap(getattr(normals, kind))(side * row.y)

    def draws(self, seed: Seed, count: int) -> Draws:
        """A node by its weight, then log sigma evenly over its cell, then the coefficients."""
        mix = self.mix
        dtype, (draws, nodes) = mix.weights.dtype, mix.weights.shape
        pick, within = seed.uniform(0, (2, count)).astype(dtype)
        index = jnp.searchsorted(jnp.cumsum(mix.weights.ravel()), pick * mix.weights.sum())
        index = jnp.minimum(index, draws * nodes - 1)
        widths = jax.vmap(lambda panels: panels.nodes()[1])(mix.branches.panels)
        ends = mix.branches.panels.edges[:, :1] + jnp.cumsum(widths, axis=1)
        log_sigma = ends.ravel()[index] - within * widths.ravel()[index]

        def one(which: Array, x: Array, normal: Array) -> Array:
            found = jax.tree.map(lambda a: a[which], mix.branches.found)
            mean, variance = found.coordinates(x[None])
            return found.base + found.basis @ (mean[:, 0] + jnp.sqrt(variance[:, 0]) * normal)

        normal = seed.normal(1, (count, mix.branches.found.base.shape[1]), dtype)
        coef = jax.lax.map(
            lambda each: one(*each), (index // nodes, log_sigma, normal), batch_size=256
        )
        return refusing_derivatives(Draws(coef=coef, sigma=jnp.exp(log_sigma)), self.post, NO_SLOPE)


def _log_sigma_quantile(mix: ScaleMixture, q: Array) -> Array:
    """With no derivative by the rows, which would cost more than all else."""
    fixed = jax.lax.stop_gradient(mix)
    tail = partial(fixed.sigma_tail, upper=False, plain=True)
    return jax.lax.stop_gradient(solve_quantile(tail, q, *fixed.sigma_bracket(q), smooth=False))


def _sigma_answer(post: Any, x: Array, question: Question) -> Array:
    mix, given = post.form.view(post).mix, x.astype(post.dtype)
    x = jnp.nan_to_num(given)
    if question.kind == "quantile":
        root = _log_sigma_quantile(mix, x)
        inside = jnp.where(jnp.isfinite(root), root, jax.lax.stop_gradient(mix.log_sigma.mean()))
        moving = as_root(partial(mix.sigma_tail, upper=False), x, inside)
        found = jnp.exp(jnp.where(jnp.isfinite(root), moving, root))
    else:
        found = mix.sigma_tail(
            jnp.log(jnp.maximum(x, jnp.finfo(x.dtype).tiny)), question.kind == "sf"
        )
    return jnp.where(post.usable & ~jnp.isnan(given), found, jnp.nan)


def _estimates(post: Any, tails: Array) -> tuple[Array, ...]:
    """The coefficients' quantiles and chances of being positive, and sigma's quantiles."""
    view, tails = post.form.view(post), tails.astype(post.dtype)

    def one(a: Array) -> tuple[Array, Array]:
        row = Rows(a, tails, offset=0 * a[0])
        ends = view.answer(row, Question("quantile", False))
        return ends, view.answer(replace(row, y=0 * tails[:1]), Question("sf", False))[0]

    ends, above = jax.lax.map(one, jnp.eye(post.k, dtype=post.dtype), batch_size=ROW_BLOCK)
    noise = jnp.exp(jax.lax.map(partial(_log_sigma_quantile, view.mix), tails))
    known = view.identified & post.usable
    pairs = (known[:, None], ends), (known, above), (post.usable, noise)
    return tuple(jnp.where(exists, values, jnp.nan) for exists, values in pairs)


@struct
class SigmaMarginal(Summarised):
    source: Any

    def _ask(self, kind: str, x: Any) -> Array:
        x, work = as_numbers(x, "x"), self.source.form.work(self.source, self.source.k)
        return self.source._map(_sigma_answer, x, Question(kind, False), batch=x.shape, work=work)

    def _quantile(self, q: Any) -> Array:
        return self._ask("quantile", q)

    def _tail(self, x: Array, upper: bool) -> Array:
        return self._ask("sf" if upper else "cdf", x)
