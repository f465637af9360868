"""A marginal as its quantiles at a few Normal scores, which also reaches past every point."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from bayesjax.engine.axes import lift
from bayesjax.numerics.arrays import Array, as_numbers, is_traced, namespace
from bayesjax.numerics.blocks import Block, Blocks, marked
from bayesjax.numerics.histogram import histograms, quantiles
from bayesjax.numerics.pytree import static, struct
from bayesjax.numerics.special import library
from bayesjax.results.marginals import Summarised

LEVELS = np.array([0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995, 0.999])
SCORES = ndtri(LEVELS)
GAPS = np.diff(SCORES)
LAST = float(SCORES[-1])
ENDS = (2, len(SCORES) - 3)  # the knots of the 95% interval
NORMAL_DF = 1e6  # for a Normal tail; infinity would leave 0 times infinity

LIMITS = {"unit": (0.0, 1.0), "correlation": (-1.0, 1.0)}


def is_logged(block: Block) -> bool:
    """Whether the block's knots are of its logarithm."""
    return block.constraint in ("positive", "spread")


def logged_values(layout: Blocks) -> np.ndarray:
    return marked(layout, is_logged)


def tabulated(x: Float[Array, "p n"], weights: Float[Array, "n"]) -> Float[Array, "p knots"]:
    """Each standardised row's quantiles at `SCORES`."""
    return quantiles(histograms(x, weights)[:, 0], LEVELS)


def of_draws(x: Float[Array, "p n"]) -> Float[Array, "p knots"]:
    """The same by sorting, for chains, whose tails may be so heavy that no bin holds the middle."""
    return jnp.quantile(x, LEVELS.astype(x.dtype), axis=1).T


def zero_score_of(A: Float[Array, "m k"], scores: Float[Array, "k"]) -> Float[Array, "m"]:
    """A multiple of one coefficient has that coefficient's `zero_score`. Other rows have none."""
    own = jnp.sum(jnp.sign(A) * scores[None], axis=1, where=A != 0)
    return jnp.where((A != 0).sum(1) == 1, own, jnp.nan)


@struct
class KnotMarginal(Summarised):
    """`knots` are the quantiles at `SCORES`, along a last axis, and the score is linear between.

    Past the last the tail is shaped as a Student t's with `df`, whose 95% interval ends where this
    one does. If `zero_score` is on that side, it is bent to pass through that.
    """

    knots: Array
    zero_score: Array  # the Normal score of P(value <= 0), or NaN
    df: Array
    logged: bool = static(default=False)
    limits: tuple[float, float] | None = static(default=None)  # which no quantile passes

    def _side(self, side: int) -> tuple[Array, ...]:
        """For the lower (-1) or upper tail: the median, a t's width, and then a squared score as
        `start + rate * log1p(((x - median) / width)^2)`.
        """
        xp, middle, df = namespace(self), self.knots[..., len(SCORES) // 2], self.df
        near, edge = (self.knots[..., at] for at in ((ENDS[0], 0) if side < 0 else (ENDS[1], -1)))
        width = _gap(side * (near - middle)) / xp.sqrt(
            xp.expm1(float(SCORES[ENDS[1]]) ** 2 / (df - 0.5))
        )
        last, zero = (xp.log1p(((x - middle) / width) ** 2) for x in (edge, 0))
        known = (side * self.zero_score > LAST) & (side * edge < 0)
        through = (xp.where(known, self.zero_score, 0) ** 2 - LAST**2) / _gap(zero - last)
        rate = xp.where(known, through, df - 0.5)
        return middle, width, LAST**2 - rate * last, rate

    @np.errstate(all="ignore")
    def _quantile(self, q: Any) -> Array:
        xp, dtype = namespace(self, q), self.knots.dtype
        score = xp.asarray(library(q).ndtri(q), dtype)
        position = xp.interp(score, SCORES, np.arange(len(SCORES), dtype=float))
        value = self.knots @ xp.maximum(1 - xp.abs(np.arange(len(SCORES)) - position), 0).astype(
            dtype
        )
        for side in (-1, 1):
            if is_traced(score) or side * score > LAST:
                middle, width, start, rate = self._side(side)
                reach = xp.sqrt(xp.expm1((xp.maximum(score**2, LAST**2) - start) / rate))
                value = xp.where(side * score > LAST, middle + side * width * reach, value)
        value = xp.clip(value, *self.limits) if self.limits else value
        return xp.exp(value) if self.logged else value

    def between_knots(self, scores: Float[Array, "m"]) -> Float[Array, "m"]:
        """One value's quantiles at many Normal scores, with the outer pieces carried on."""
        knots = self.knots.ravel()
        pieces = np.r_[-np.inf, SCORES[1:-1]], np.r_[SCORES[1:-1], np.inf], SCORES[:-1], GAPS
        low, high, start, gap = (a.astype(knots.dtype)[None] for a in pieces)
        passed = (namespace(scores).clip(scores[:, None], low, high) - start) / gap
        value = knots[0] + passed @ jnp.diff(knots)
        value = jnp.clip(value, *self.limits) if self.limits else value
        return jnp.exp(value) if self.logged else value

    @np.errstate(all="ignore")
    def score(self, x: Any) -> Array:
        xp, x = namespace(self, x), as_numbers(x, "x").astype(self.knots.dtype)
        rank = max(x.ndim, self.centre.ndim)
        x, own = lift(x, x.shape, (1,) * rank), lift(self, self.centre.shape, (1,) * rank)
        x, knots = xp.log(xp.maximum(x, 0)) if self.logged else x, own.knots
        passed = xp.clip((x[..., None] - knots[..., :-1]) / _gap(xp.diff(knots)), 0, 1)
        score = passed @ GAPS.astype(knots.dtype) - LAST
        for side, edge in ((-1, knots[..., 0]), (1, knots[..., -1])):
            middle, width, start, rate = own._side(side)
            square = start + rate * xp.log1p(((x - middle) / width) ** 2)
            score = xp.where(
                side * (x - edge) > 0, side * xp.sqrt(xp.maximum(square, LAST**2)), score
            )
        if self.limits:
            score = xp.where(
                x <= self.limits[0], -np.inf, xp.where(x >= self.limits[1], np.inf, score)
            )
            score = xp.where(xp.isnan(own.centre), np.nan, score)
        return score

    def _tail(self, x: Array, upper: bool) -> Array:
        score = self.score(x)
        return library(score).ndtr(-score if upper else score)


def _gap(width: Array) -> Array:
    return namespace(width).maximum(width, np.finfo(width.dtype).tiny ** 0.5)
