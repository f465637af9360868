"""Coefficients whose prior has bounds, such as an elasticity that must be negative."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array, Scalar, Vector
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.deferred import dist
from bayesjax.numerics.pytree import replace, struct
from bayesjax.priors.density import Bend, Density, scalar


def _is_real(d: Any) -> bool:
    return type(d.support) is type(dist.constraints.real)


def _moves_bounds(d: Any) -> bool:
    """NumPyro calls the support of, say, a negated HalfNormal all the real numbers."""
    return type(d) is dist.TransformedDistribution and _is_real(d) and is_bounded(d.base_dist)


def is_bounded(d: Any) -> bool:
    return not _is_real(d) or _moves_bounds(d)


def _ends(d: Any) -> Array:
    if not _moves_bounds(d):
        ends = (
            getattr(d.support, *end)
            for end in (("lower_bound", -jnp.inf), ("upper_bound", jnp.inf))
        )
        return jnp.stack([scalar(jnp.asarray(end, float)) for end in ends])
    found = _ends(d.base_dist)
    for transform in d.transforms:
        found = jax.vmap(lambda end, move=transform: scalar(move(end)))(found)  # type: ignore[misc]
    return jnp.sort(found)


@struct
class Bounds(Bend):
    """A clip that is rounded off over one sd.

    Far inside the bounds it changes nothing, so a Normal posterior stays one. Against a bound it
    is an exponential, as a log transform would be.
    """

    low: Array
    high: Array
    sd: Array = None

    @staticmethod
    def of(density: Density) -> "Bounds":
        ends = jnp.outer(jnp.ones_like(density.centre), jnp.array([-jnp.inf, jnp.inf]))
        for d, columns in density.kinds:
            ends = ends.at[columns].set(jax.vmap(_ends)(d).astype(ends.dtype))
        return Bounds(jnp.isfinite(ends).any(1), *ends.astype(density.centre.dtype).T)

    def __call__(self, mixed: Vector, own: Values) -> tuple[Vector, Vector, Scalar]:
        has_low, has_high = jnp.isfinite(self.low), jnp.isfinite(self.high)
        low, high = jnp.where(has_low, self.low, 0), jnp.where(has_high, self.high, 0)
        above, below = (mixed - low) / self.sd, (high - mixed) / self.sd
        under, over = has_low & (above < 0), has_high & (below < 0)

        def rounding(inside: Array, beyond: Array, exists: Array) -> Array:
            near = jnp.where(exists, jnp.where(beyond, inside, -inside), 0)
            return jnp.where(exists, self.sd * jnp.log1p(jnp.exp(near)), 0)

        moved = jnp.where(under, low, jnp.where(over, high, mixed))
        moved += rounding(above, under, has_low) - rounding(below, over, has_high)
        # Its slope is logistic(above) logistic(below) (1 - exp(-(high - low) / sd)).
        width = jnp.where(has_low & has_high, (high - low) / self.sd, 1)
        log_slope = jnp.where(has_low & has_high, jnp.log(-jnp.expm1(-width)), 0)
        log_slope += jnp.where(has_low, jax.nn.log_sigmoid(above), 0)
        log_slope += jnp.where(has_high, jax.nn.log_sigmoid(below), 0)
        return moved, moved, log_slope.sum()

    def tuned(self, mixed: Vector, sd: Vector, precision: Vector) -> tuple[Self, Vector]:
        return replace(self, sd=sd), self.reported(mixed)

    def reported(self, coef: Vector) -> Vector:
        return jnp.clip(coef, self.low, self.high)
