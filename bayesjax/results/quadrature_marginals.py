"""Marginals of a scale mixture. They keep the posterior, and rebuild its components on request."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtr, ndtri

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.model.scale_mixture import ScaleMixture
from bayesjax.numerics.arrays import Array, as_numbers, namespace
from bayesjax.numerics.pytree import replace, settings, static, struct
from bayesjax.numerics.special import invert, safe_sqrt
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.reduce.rows import Rows, screen
from bayesjax.results.marginals import Summarised

# Combinations worked on at a time, which bounds memory.
ROW_BLOCK = 16


@settings
class Question:
    kind: str  # "quantile", "cdf", "sf" or "log_prob"
    noisy: bool  # of a new response, not of its mean


def _each_row(mix: ScaleMixture, rows: Rows, noisy: bool, fn: Callable) -> tuple[Array, Array]:
    """`fn(means, variances, row)` over the components for each row, and each row's status."""
    given = rows.filled(mix.weights.dtype)
    rows, sound, _ = screen(replace(given, y=jnp.zeros_like(given.y)))
    rows = replace(rows, y=given.y, weights=jnp.where(sound, rows.weights, 1))

    def one(row: Rows) -> Array:
        mean, variance = mix.components(row.X)
        noise = jnp.exp(2 * mix.log_sigma) / row.weights if noisy else 0
        return fn(mean + row.offset, variance + noise, row)

    identified = mix.identifies(rows.X)
    mended = (mix.status == Status.NOT_IDENTIFIED) & ~mix.identifies(jnp.eye(rows.k)).all()
    status = worst(jnp.where(mended, 0, mix.status), verdict({Status.NOT_IDENTIFIED: ~identified}))
    found = jax.lax.map(one, rows, batch_size=ROW_BLOCK)
    known = (sound & identified).reshape(-1, *(1,) * (found.ndim - 1))
    status = jnp.where(sound, status, Status.MISSING_INPUT).astype(jnp.int32)
    return jnp.where(known, found, jnp.nan), status


def moments(mix: ScaleMixture, rows: Rows) -> tuple[Array, Array, Array, Array]:
    """Each row's mean, the sd of that mean, the noise's variance, and the status."""

    def one(mean: Array, variance: Array, row: Rows) -> Array:
        centre = mix.expect(mean)
        squares, noise = variance + (mean - centre) ** 2, jnp.exp(2 * mix.log_sigma) / row.weights
        sd = jnp.where(mix.diverges(squares), jnp.inf, safe_sqrt(mix.expect(squares)))
        return jnp.stack([centre, sd, jnp.where(mix.diverges(noise), jnp.inf, mix.expect(noise))])

    found, status = _each_row(mix, rows, False, one)
    return found[:, 0], found[:, 1], found[:, 2], status


def _solve(tail: Callable[[Array], Array], q: Array, low: Array, high: Array) -> Array:
    """The q quantile, solved on the probit scale, where Newton's method needs few steps."""
    inside, info = (q > 0) & (q < 1), jnp.finfo(q.dtype)
    probit = ndtri(jnp.where(inside, q, 0.5))
    root = invert(lambda x: ndtri(jnp.clip(tail(x), info.tiny, 1 - info.eps)), probit, low, high)
    return jnp.where(inside, root, jnp.where(q == 0, -jnp.inf, jnp.inf))


def _answer(post: Any, rows: Rows, question: Question) -> Array:
    """`rows.y` holds the question's argument."""
    mix = post.mixture()

    def one(mean: Array, variance: Array, row: Rows) -> Array:
        sd, x = jnp.maximum(safe_sqrt(variance), jnp.finfo(mean.dtype).tiny), jnp.nan_to_num(row.y)
        if question.kind == "quantile":
            z = ndtri(jnp.where((x > 0) & (x < 1), x, 0.5))
            # The components' own quantiles enclose the mixture's; the negligible ones are left out.
            counts = mix.weights > 1e-4 * jnp.minimum(x, 1 - x) / mix.weights.size
            each, reach = mean + z * sd, 1e-2 * mix.expect(sd)
            low, high = (
                each.min(where=counts, initial=np.inf),
                each.max(where=counts, initial=-np.inf),
            )
            # In units of the typical sd, squeezed, so that a heavy tail's bracket costs few steps.
            typical = jax.lax.stop_gradient(jnp.exp(mix.expect(jnp.log(sd))))
            centre = jax.lax.stop_gradient(mix.expect(mean))
            ends = jnp.arcsinh((jnp.stack([low - reach, high + reach]) - centre) / typical)
            v = _solve(
                lambda v: mix.expect(ndtr((centre + typical * jnp.sinh(v) - mean) / sd)), x, *ends
            )
            found = centre + typical * jnp.sinh(v)
        elif question.kind == "log_prob":
            densities = -(((x - mean) / sd) ** 2 + math.log(2 * math.pi)) / 2 - jnp.log(sd)
            found = logsumexp(densities, b=mix.weights)
        else:
            found = mix.expect(ndtr((x - mean if question.kind == "cdf" else mean - x) / sd))
        return jnp.where(jnp.isnan(row.y), jnp.nan, found)

    return _each_row(mix, rows, question.noisy, one)[0]


@struct
class MixtureMarginal(Summarised):
    """Of `rows.X @ coef + rows.offset`, plus the noise if `noisy`. `rows` has the batch's axes."""

    source: Any
    rows: Rows
    noisy: bool = static(default=False)

    def ask(self, kind: str, x: Any) -> Array:
        x, own = as_numbers(x, "x"), self.source.shape
        x = namespace(x).broadcast_to(x, (*x.shape[:-1], self.centre.shape[-1]))
        batch = broadcast_batches({"the posterior": own, "the argument": x.shape[:-1]})
        rows = replace(lift(self.rows, own, batch), y=lift(x, x.shape[:-1], batch))
        work = self.source.num_components * min(x.shape[-1], ROW_BLOCK)
        return self.source._map(_answer, rows, Question(kind, self.noisy), batch=batch, work=work)

    def _quantile(self, q: Any) -> Array:
        return self.ask("quantile", q)

    def _tail(self, x: Array, upper: bool) -> Array:
        return self.ask("sf" if upper else "cdf", x)


def sigma_moments(mix: ScaleMixture) -> tuple[Array, Array]:
    sigma = jnp.exp(mix.log_sigma)
    mean = mix.expect(sigma)
    sd = jnp.where(mix.diverges(sigma**2), jnp.inf, safe_sqrt(mix.expect((sigma - mean) ** 2)))
    found = jnp.stack([jnp.where(mix.diverges(sigma), jnp.inf, mean), sd])
    return tuple(jnp.where(is_usable(mix.status), found, jnp.nan))


def _sigma_answer(post: Any, x: Array, question: Question) -> Array:
    mix, given = post.mixture(), x.astype(post.dtype)
    x = jnp.nan_to_num(given)
    if question.kind == "quantile":
        edges = mix.branches.panels.edges
        found = jnp.exp(_solve(lambda v: mix.sigma_tail(v, False), x, edges.min(), edges.max()))
    else:
        found = mix.sigma_tail(
            jnp.log(jnp.maximum(x, jnp.finfo(x.dtype).tiny)), question.kind == "sf"
        )
    return jnp.where(is_usable(mix.status) & ~jnp.isnan(given), found, jnp.nan)


@struct
class SigmaMarginal(Summarised):
    source: Any

    def _ask(self, kind: str, x: Any) -> Array:
        x, work = as_numbers(x, "x"), self.source.num_components * self.source.k
        return self.source._map(_sigma_answer, x, Question(kind, False), batch=x.shape, work=work)

    def _quantile(self, q: Any) -> Array:
        return self._ask("quantile", q)

    def _tail(self, x: Array, upper: bool) -> Array:
        return self._ask("sf" if upper else "cdf", x)
