"""Marginal distributions, one for each element of an array, behind one interface.

`quantile`, `cdf` and `sf` broadcast their argument against `mean`. A list of probabilities gives
`quantile` a new first axis, as in `numpy.quantile`.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesjax.engine.elementwise import guarded
from bayesjax.numerics import special
from bayesjax.numerics.arrays import (
    Array,
    as_numbers,
    compact,
    has_jax,
    has_values,
    is_traced,
    namespace,
)
from bayesjax.numerics.pytree import static, struct
from bayesjax.storage.schema import saved_as


def tail_probability(level: Any) -> Any:
    """The probability beyond each end of a central interval."""
    if not is_traced(level) and not (np.ndim(level) == 0 and 0 < level < 1):
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level}")
    return (1 - level) / 2


class Marginal:
    """`mean`, `sd`, `quantile(q)`, `cdf(x)`, `sf(x)`, `score(x)` and `interval(level)`."""

    @property
    def mean(self) -> Array:
        raise NotImplementedError

    @property
    def sd(self) -> Array:
        raise NotImplementedError

    def _quantile(self, q: Any) -> Array:
        raise NotImplementedError

    def _tail(self, x: Array, upper: bool) -> Array:
        raise NotImplementedError

    def quantile(self, q: Any) -> Array:
        q = as_numbers(q, "q")
        if not is_traced(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
            raise ValueError(f"q must lie between 0 and 1, not {q}")
        if q.ndim == 0:
            return self._quantile(q if is_traced(q) else float(q))
        return namespace(self, q).stack([self.quantile(each) for each in q])

    def cdf(self, x: Any) -> Array:
        """P(value <= x)."""
        return self._tail(as_numbers(x, "x"), upper=False)

    def sf(self, x: Any) -> Array:
        """P(value > x), accurate far into the tail."""
        return self._tail(as_numbers(x, "x"), upper=True)

    def score(self, x: Any) -> Array:
        """The Normal score of P(value <= x), which still ranks where that rounds to 0 or 1."""
        below, above = self.cdf(x), self.sf(x)
        ndtri = special.library(below).ndtri
        return namespace(below).where(below < above, ndtri(below), -ndtri(above))

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval, as (lower, upper)."""
        tail = tail_probability(level)
        return self._quantile(tail), self._quantile(1 - tail)

    def bound(self, source: Any, rows: Any) -> "Marginal":
        """Given the posterior and the rows that it is of, if it needs them."""
        return self

    def __repr__(self) -> str:
        if not has_values(self):
            return f"{type(self).__name__}({jax.tree.leaves(self)[0]}, ...)"
        return f"{type(self).__name__}(mean={self.mean}, sd={self.sd})"


class Delegating(Marginal):
    """Answers as its `marginal` does."""

    marginal: Any

    @property
    def mean(self) -> Array:
        return self.marginal.mean

    @property
    def sd(self) -> Array:
        return self.marginal.sd

    def _quantile(self, q: Any) -> Array:
        return self.marginal._quantile(q)

    def _tail(self, x: Array, upper: bool) -> Array:
        return self.marginal._tail(x, upper)

    def score(self, x: Any) -> Array:
        return self.marginal.score(x)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        return self.marginal.interval(level)


@struct
class Joint(Delegating):
    """Marginals of a vector, with its covariance, which is worked out only on request."""

    marginal: Any
    covariance: Callable[[], Array]  # a `jax.tree_util.Partial`, so that this is a pytree

    @property
    def cov(self) -> Array:
        return self.covariance()


@struct
class Single(Marginal):
    """One element of a vector's marginals."""

    vector: Marginal
    index: int = static(default=0)

    @property
    def mean(self) -> Array:
        return self.vector.mean[..., self.index]

    @property
    def sd(self) -> Array:
        return self.vector.sd[..., self.index]

    def _quantile(self, q: Any) -> Array:
        return self.vector._quantile(q)[..., self.index]

    def _tail(self, x: Array, upper: bool) -> Array:
        return self.vector._tail(x[..., None], upper)[..., self.index]

    def score(self, x: Any) -> Array:
        return self.vector.score(as_numbers(x, "x")[..., None])[..., self.index]


class Shifted(Marginal):
    """Of a value plus a constant."""

    def __init__(self, marginal: Marginal, constant: Array) -> None:
        self.marginal, self.constant = marginal, constant

    @property
    def mean(self) -> Array:
        return self.marginal.mean + self.constant

    @property
    def sd(self) -> Array:
        return self.marginal.sd

    def _quantile(self, q: Any) -> Array:
        return self.marginal._quantile(q) + self.constant

    def _tail(self, x: Array, upper: bool) -> Array:
        return self.marginal._tail(x - self.constant, upper)

    def score(self, x: Any) -> Array:
        return self.marginal.score(x - self.constant)


@struct
class Summarised(Marginal):
    """Marginals whose moments are already known."""

    centre: Array
    spread: Array

    @property
    def mean(self) -> Array:
        return self.centre

    @property
    def sd(self) -> Array:
        return self.spread


def variance_inflation(df: Array) -> Array:
    """df / (df - 2), and infinite for df <= 2."""
    xp = namespace(df)
    return xp.where(df <= 2, xp.inf, 1 + 2 / xp.where(df <= 2, 1, df - 2))


def inflate(value: Array, df: Array, power: float = 1) -> Array:
    """`value * variance_inflation(df) ** power`, with a finite gradient, and 0 for a value of 0."""
    xp = namespace(value, df)
    heavy = df <= 2
    if not has_jax(value, df) and not heavy.any():
        return value * variance_inflation(df) ** power
    finite = value * variance_inflation(xp.where(heavy, 3, df)) ** power
    return xp.where(heavy & (value > 0), xp.inf, finite)


@saved_as("student")
@struct
class StudentMarginal(Marginal):
    """loc + unit * scale * t(df). `unit` depends on the design alone, so problems can share it."""

    loc: Array
    unit: Array
    scale: Array
    df: Array

    @property
    def mean(self) -> Array:
        """The centre, which is also reported where df <= 1 and the mean does not exist."""
        return self.loc

    @property
    def sd(self) -> Array:
        if has_jax(self) or np.any(self._df <= 2):
            return guarded(
                lambda u, s, df: inflate(u * s, df, 0.5), self.unit, self.scale, self._df
            )
        # Where the problems share their units, NumPy is quicker going along the batch.
        order = "F" if self.unit.strides[:1] == (0,) else "K"
        return np.multiply(self.unit, inflate(self.scale, self._df, 0.5), order=order)  # type: ignore[call-overload]

    @property
    def _df(self) -> Array:
        return compact(self.df, self.df.ndim)

    def _quantile(self, q: Any) -> Array:
        t = guarded(special.t_quantile, q, self._df)
        return guarded(lambda m, u, s, t: m + u * (s * t), self.loc, self.unit, self.scale, t)

    def _tail(self, x: Array, upper: bool) -> Array:
        def tail(x: Array, loc: Array, unit: Array, scale: Array, df: Array) -> Array:
            return special.t_cdf((loc - x if upper else x - loc) / (unit * scale), df)

        return guarded(tail, x.astype(self.loc.dtype), self.loc, self.unit, self.scale, self.df)

    def log_prob(self, x: Any) -> Array:
        def density(x: Array, loc: Array, unit: Array, scale: Array, df: Array) -> Array:
            width = unit * scale
            return special.t_log_pdf((x - loc) / width, df) - namespace(width).log(width)

        x = as_numbers(x, "y").astype(self.loc.dtype)
        return guarded(density, x, self.loc, self.unit, self.scale, self.df)


@struct
class NoiseMarginal(Marginal):
    """sigma, where sigma^2 ~ Scaled-Inv-chi^2(df, scale^2)."""

    scale: Array
    df: Array

    @property
    def mean(self) -> Array:
        def mean(scale: Array, df: Array) -> Array:
            xp = namespace(df)
            safe = xp.where(df <= 1, 2, df)
            ratio = xp.sqrt(safe / (safe - 1)) * xp.exp(-special.log_half_step((safe - 1) / 2))
            return xp.where((df <= 1) & (scale > 0), xp.inf, scale * ratio)

        return guarded(mean, self.scale, self.df)

    @property
    def sd(self) -> Array:
        def sd(scale: Array, df: Array) -> Array:
            xp = namespace(df)
            safe = xp.where(df <= 2, 3, df)
            log_share = xp.log1p(-1 / (safe - 1)) - 2 * special.log_half_step((safe - 1) / 2)
            return inflate(scale * xp.sqrt(-xp.expm1(log_share)), df, 0.5)

        return guarded(sd, self.scale, self.df)

    def _quantile(self, q: Any) -> Array:
        def quantile(q: Array, scale: Array, df: Array) -> Array:
            return scale * (df / 2 / special.gamma_isf(q, df / 2)) ** 0.5

        return guarded(quantile, q, self.scale, self.df)

    def _tail(self, x: Array, upper: bool) -> Array:
        def tail(x: Array, scale: Array, df: Array) -> Array:
            xp = namespace(x, df)
            precision = df / 2 * (scale / xp.where(x <= 0, 1, x)) ** 2
            certain = xp.where(xp.isnan(scale), scale, float(upper))
            return xp.where(x <= 0, certain, special.gamma_tail(precision, df / 2, not upper))

        return guarded(tail, x.astype(self.scale.dtype), self.scale, self.df)
