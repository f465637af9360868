"""A log density in coordinates that can be moved: all that an approximate route needs to know."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp

from bayesjax.engine.tiles import power_of_two_within
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import replace, struct

# Values that one gradient of a tile should touch, and the most problems in one.
TILE_VALUES = 2**14
MAX_TILE = 32


@struct
class Affine:
    """z -> base + z @ basis. With z on the left, chains and rows both stay contiguous."""

    base: Array
    basis: Array

    def __call__(self, z: Array) -> Array:
        return self.base + z @ self.basis

    def after(self, inner: "Affine") -> "Affine":
        return Affine(self(inner.base), inner.basis @ self.basis)

    def inverse_basis(self) -> Array:
        """For a lower-triangular basis, as a whitened target's frame has."""
        return invert_upper(self.basis.T).T

    def shift(self, sds: float) -> Array:
        """The z that moves every output by so many of the sds that a standard Normal z gives it."""
        if sds == 0:
            return jnp.zeros_like(self.base)
        return sds * jnp.linalg.norm(self.basis, axis=0) @ self.inverse_basis()

    @staticmethod
    def identity(size: int, dtype: Any) -> "Affine":
        return Affine(jnp.zeros(size, dtype), jnp.eye(size, dtype=dtype))


@struct
class Target:
    """One problem's posterior over z, where the unconstrained parameters are `frame(z)`."""

    frame: Affine
    log_constant: Array  # makes `log_density` the joint density of the data and z

    @property
    def size(self) -> int:
        return self.frame.base.shape[-1]

    @property
    def cost(self) -> int:
        """About how many values one gradient reads, for each problem."""
        rank = self.log_constant.ndim
        return sum(math.prod(leaf.shape[rank:]) for leaf in jax.tree.leaves(self))

    def given(self, shared: Any) -> Self:
        """The target with the arrays that all problems share, which are kept out of the batch."""
        return self

    def log_density(self, z: Array) -> Array:
        raise NotImplementedError

    def report(self, z: Array) -> Array:
        """The values that users see, on their own scales, as one vector."""
        raise NotImplementedError

    def leniency(self) -> Array:
        """For each parameter, how many times the usual error an approximation is allowed."""
        return jnp.ones_like(self.frame.base)

    def moved(self, change: Affine, log_det: Array) -> Self:
        """The same posterior over new coordinates w, with z = change(w)."""
        maps = {name: a.after(change) for name, a in vars(self).items() if isinstance(a, Affine)}
        return replace(self, log_constant=self.log_constant + log_det, **maps)


@struct
class Start:
    """A target whitened by its mode and curvature, so that it is near a standard normal."""

    target: Target
    at_mode: Array  # False if there was no single mode, and the whitening is only a guess
    status: Array
    facts: Any  # what the result needs to know about the problem, whatever the route
    single: Array = None  # whether float32 is precise enough for the log density


def tile_for(cost: int) -> int:
    """How many problems share a loop on a CPU. It depends on their shape, never on their number."""
    return min(power_of_two_within(2 * TILE_VALUES // max(cost, 1)), MAX_TILE)
