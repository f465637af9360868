"""A prior that takes its shape from the design."""

from typing import Any, Self

import jax.numpy as jnp

from bayesjax.numerics.arrays import Array
from bayesjax.priors.base import Prior, one_positive
from bayesjax.priors.rows import ConjugatePrior, PriorRows
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import intercept_mask


class Zellner(ConjugatePrior):
    """The g-prior: slopes ~ N(0, g sigma^2 (Xc'WXc)^-1) for the centred columns Xc.

    It is flat on log sigma and on the intercept, the first non-zero constant column. `g` is `(...)`
    and is each problem's number of rows by default. Evidences compare models with an intercept.
    """

    g: Any = None

    def __post_init__(self) -> None:
        if self.g is not None:
            object.__setattr__(self, "g", one_positive(self.g, "g"))

    def same_as(self, other: Self, factor: Factor) -> Array:
        return Prior.same_as(self, other, factor)

    def strength(self, factor: Factor) -> tuple[Array, Array]:
        """g, or 1 in its place, and whether it is valid."""
        if self.g is None:
            return jnp.where(factor.count > 0, factor.count, 1), jnp.array(True)
        valid = jnp.isfinite(self.g) & (self.g > 0)
        return jnp.where(valid, self.g, 1), valid

    def rows(self, factor: Factor) -> PriorRows:
        g, valid = self.strength(factor)
        is_intercept = intercept_mask(factor.constant)
        ones = jnp.sum(factor.x, axis=1, where=is_intercept[None])
        means = ones @ factor.x / jnp.where(is_intercept.any(), ones @ ones, 1)
        centred = jnp.where(is_intercept[None], 0, factor.x - jnp.outer(ones, means))
        df = -is_intercept.sum().astype(g.dtype)
        zeros = jnp.zeros(len(ones), g.dtype)
        return PriorRows(centred / jnp.sqrt(g), zeros, df, zeros[0], zeros[0], valid)

    def log_penalty(self, factor: Factor, rank: Array) -> Array:
        # An intercept's flat prior leaves 1 / sqrt(sum w).
        is_intercept = intercept_mask(factor.constant)
        level = jnp.where(is_intercept, factor.constant, 1)
        total = (
            jnp.sum((factor.x / level[None]) ** 2, where=is_intercept[None]) + ~is_intercept.any()
        )
        slopes = rank - is_intercept.sum().astype(rank.dtype)
        return slopes / 2 * jnp.log1p(self.strength(factor)[0]) + jnp.log(total) / 2
