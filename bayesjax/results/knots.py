"""A marginal as its quantiles at a few Normal scores, which also reaches past every point."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from bayesjax.numerics.arrays import Array, as_numbers, namespace
from bayesjax.numerics.blocks import Block
from bayesjax.numerics.histogram import histograms, quantiles
from bayesjax.numerics.pytree import static, struct
from bayesjax.numerics.special import library
from bayesjax.results.marginals import Summarised

LEVELS = np.array([0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995, 0.999])
SCORES = ndtri(LEVELS)
ENDS = (2, len(SCORES) - 3)  # the knots of the 95% interval


def is_logged(block: Block) -> bool:
    """Whether the block's knots and checks are of its logarithm."""
    return block.constraint == "positive"


def tabulated(x: Float[Array, "p n"], weights: Float[Array, "n"]) -> Float[Array, "p knots"]:
    """Each standardised row's quantiles at `SCORES`."""
    return quantiles(histograms(x, weights)[:, 0], LEVELS)


@struct
class KnotMarginal(Summarised):
    """`knots` are the quantiles at `SCORES`, along a last axis, and the score is linear between.

    Past the last, the log probability falls linearly: through `zero_score` if that is on its side,
    and else as it does between the last knots, which for a log-concave density is too slowly.
    """

    knots: Array
    zero_score: Array  # the Normal score of P(value <= 0), or NaN
    logged: bool = static(default=False)

    def _slopes(self) -> tuple[Array, Array]:
        """Of the squared score beyond the lowest and the highest knot, going outwards."""
        xp, last, slopes = namespace(self), float(SCORES[-1]), []
        for side, end, inner in ((-1, 0, ENDS[0]), (1, -1, ENDS[1])):
            edge = self.knots[..., end]
            own = (last**2 - float(SCORES[ENDS[1]]) ** 2) / _gap(
                side * (edge - self.knots[..., inner])
            )
            known = (side * self.zero_score > last) & (side * edge < 0)
            through = (xp.where(known, self.zero_score, 0) ** 2 - last**2) / _gap(-side * edge)
            slopes.append(xp.where(known, through, own))
        return slopes[0], slopes[1]

    def _quantile(self, q: Any) -> Array:
        xp, dtype = namespace(self, q), self.knots.dtype
        score = xp.asarray(library(q).ndtri(q), dtype)
        position = xp.interp(score, SCORES, np.arange(len(SCORES), dtype=float))
        shares = xp.maximum(1 - xp.abs(np.arange(len(SCORES)) - position), 0).astype(dtype)
        beyond, (below, above) = xp.maximum(score**2 - float(SCORES[-1]) ** 2, 0), self._slopes()
        value = self.knots @ shares + beyond / xp.where(score < 0, -below, above)
        return xp.exp(value) if self.logged else value

    def score(self, x: Any) -> Array:
        xp, knots, x = namespace(self, x), self.knots, as_numbers(x, "x")
        rank = max(x.ndim - self.centre.ndim, 0)
        x = x.astype(knots.dtype)[(None,) * max(self.centre.ndim - x.ndim, 0)]
        knots, (below, above) = knots[(None,) * rank], (a[(None,) * rank] for a in self._slopes())
        with np.errstate(all="ignore"):
            x = xp.log(xp.maximum(x, 0)) if self.logged else x
            passed = xp.clip((x[..., None] - knots[..., :-1]) / _gap(xp.diff(knots)), 0, 1)
            inside = float(SCORES[0]) + passed @ np.diff(SCORES).astype(knots.dtype)
            beyond = xp.maximum(below * (knots[..., 0] - x), above * (x - knots[..., -1]))
            outside = xp.sign(inside) * xp.sqrt(float(SCORES[-1]) ** 2 + xp.maximum(beyond, 0))
        return xp.where(beyond > 0, outside, inside)

    def _tail(self, x: Array, upper: bool) -> Array:
        score = self.score(x)
        return library(score).ndtr(-score if upper else score)


def _gap(width: Array) -> Array:
    return namespace(width).maximum(width, np.finfo(width.dtype).tiny ** 0.5)
