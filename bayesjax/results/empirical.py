"""Marginals of the approximate routes: Normal, from draws, or from a table of quantiles."""

from typing import Any

import numpy as np

from bayesjax.engine.elementwise import guarded
from bayesjax.numerics.arrays import Array, is_traced, namespace
from bayesjax.numerics.pytree import static, struct
from bayesjax.numerics.special import library
from bayesjax.results.marginals import Marginal, Summarised

# The probabilities at which thinned chains keep their full length's quantiles.
_LOWER = np.array([0, 0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.035, 0.05, 0.075])
LEVELS = np.concatenate([_LOWER, np.arange(2, 19) / 20, 1 - _LOWER[::-1]])
# A quantile of thinned chains needs about this many of their draws beyond it: 100 in all for 95%.
MIN_TAIL_DRAWS = 2.5


def require_draws(count: int, q: Any) -> None:
    """Refuse a quantile that `count` kept draws are too few for. A traced q is taken as 2.5%."""
    tail = 0.025 if is_traced(q) else float(np.min(np.minimum(q, 1 - np.asarray(q))))
    if (count + 1) * tail < MIN_TAIL_DRAWS:
        raise ValueError(
            f"this fit kept {count} draws, too few for a quantile with {tail:.3g} beyond it; "
            "fit again with a larger keep=, or leave keep out"
        )


def among(count: int, q: Any) -> Any:
    """Where to read q among `count` random draws, whose i-th has i / (count + 1) below it."""
    return namespace(q).clip((q * (count + 1) - 1) / (count - 1), 0, 1)


@struct
class NormalMarginal(Marginal):
    """Normal, or with `logged` the exponential of one."""

    loc: Array
    scale: Array
    logged: bool = static(default=False)

    @property
    def mean(self) -> Array:
        xp = namespace(self)
        if not self.logged:
            return self.loc
        return guarded(lambda m, s: xp.exp(m + s**2 / 2), self.loc, self.scale)

    @property
    def sd(self) -> Array:
        xp = namespace(self)
        if not self.logged:
            return self.scale
        return guarded(lambda m, s: m * xp.sqrt(xp.expm1(s**2)), self.mean, self.scale)

    def _quantile(self, q: Any) -> Array:
        def quantile(q: Array, loc: Array, scale: Array) -> Array:
            value = (loc + scale * library(loc).ndtri(q)).astype(loc.dtype)
            return namespace(loc).exp(value) if self.logged else value

        return guarded(quantile, q, self.loc, self.scale)

    def _tail(self, x: Array, upper: bool) -> Array:
        def tail(x: Array, loc: Array, scale: Array) -> Array:
            xp = namespace(x)
            z = ((xp.log(xp.maximum(x, 0)) if self.logged else x) - loc) / scale
            return library(z).ndtr(-z if upper else z)

        return guarded(tail, x.astype(self.loc.dtype), self.loc, self.scale)


@struct
class SampleMarginal(Summarised):
    """`values` are equally weighted draws, along a last axis."""

    values: Array

    def _quantile(self, q: Any) -> Array:
        return namespace(self, q).quantile(self.values, q, axis=-1).astype(self.values.dtype)

    def _tail(self, x: Array, upper: bool) -> Array:
        xp = namespace(self, x)
        beyond = self.values > x[..., None] if upper else self.values <= x[..., None]
        share = beyond.mean(-1, dtype=self.values.dtype)
        return xp.where(xp.isnan(self.centre) | xp.isnan(x), xp.nan, share)


@struct
class ParticleMarginal(SampleMarginal):
    """Each of a few evenly spread values stands at the middle of its share of the probability."""

    def _quantile(self, q: Any) -> Array:
        count = self.values.shape[-1]
        return super()._quantile(namespace(q).clip((q * count - 0.5) / (count - 1), 0, 1))


@struct
class ThinnedMarginal(SampleMarginal):
    """The moments are those of all the draws, and `values` are the few that were kept."""

    def _quantile(self, q: Any) -> Array:
        require_draws(self.values.shape[-1], q)
        return super()._quantile(among(self.values.shape[-1], q))

    def _tail(self, x: Array, upper: bool) -> Array:
        require_draws(self.values.shape[-1], 0.025)
        return super()._tail(x, upper)


@struct
class TableMarginal(Summarised):
    """`values` are the quantiles at `LEVELS`, and the rest is interpolated."""

    values: Array

    def _quantile(self, q: Any) -> Array:
        xp = namespace(self, q)
        position = xp.interp(q, LEVELS, np.arange(len(LEVELS), dtype=float))
        weights = xp.maximum(1 - xp.abs(np.arange(len(LEVELS)) - position), 0)
        return self.values @ weights.astype(self.values.dtype)

    def _tail(self, x: Array, upper: bool) -> Array:
        xp = namespace(self, x)
        low, width = self.values[..., :-1], xp.diff(self.values)
        passed = xp.clip((x[..., None] - low) / xp.maximum(width, np.finfo(width.dtype).tiny), 0, 1)
        below = passed @ np.diff(LEVELS).astype(width.dtype)
        return xp.clip(1 - below if upper else below, 0, 1)
