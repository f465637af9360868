"""A log density in coordinates that can be moved: all that an approximate route needs to know."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from bayesjax.engine.tiles import POINT_VALUES, power_of_two_within
from bayesjax.numerics.arrays import Array, cast
from bayesjax.numerics.blocks import Block
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import replace, struct
from bayesjax.storage.schema import saved_as


@saved_as("affine")
@struct
class Affine:
    """z -> base + z @ basis. With z on the left, chains and rows both stay contiguous."""

    base: Array
    basis: Array

    def __call__(self, z: Array) -> Array:
        return self.base + z @ self.basis

    def columns(self, z: Array) -> Array:
        """For each column of `z`. Arithmetic on many points runs fastest along a last axis."""
        return self.base[:, None] + self.basis.T @ z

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
    def dtype(self) -> Any:
        return self.frame.base.dtype

    @property
    def cost(self) -> int:
        """About how many values one gradient reads, for each problem."""
        rank = self.log_constant.ndim
        return sum(math.prod(leaf.shape[rank:]) for leaf in jax.tree.leaves(self))

    @property
    def width(self) -> int:
        """About how many values the log density makes at one point."""
        return self.cost

    @property
    def calls_lapack(self) -> bool:
        """Whether the log density factorises or solves with matrices, by a user's own code."""
        return False

    @property
    def has_own_scales(self) -> bool:
        """Whether the prior has parameters of its own, so that no mode whitens the posterior."""
        return False

    @property
    def is_curved(self) -> bool:
        """Whether `report` is more than each block's own constraint on `frame`."""
        return True

    @property
    def is_transported(self) -> bool:
        """Whether the reports are free of bounds, and yet no map that a result could keep."""
        return False

    @property
    def integrates(self) -> bool:
        """Whether the log density is an estimate that only weights can check; see `expanded`."""
        return False

    @property
    def needs(self) -> float:
        """The share of the usual effective draws that its weights must reach."""
        return 1.0

    @property
    def tail_df(self) -> Array:
        """For each report, of a Student t with tails like its own, if the target knows."""
        return None

    @property
    def is_log_concave(self) -> bool:
        """Whether that is known, so that no mass can lie beyond a valley or down a funnel."""
        return False

    @property
    def is_concave(self) -> bool:
        """Whether the log density is known to be so in z itself, which a constraint can undo."""
        return False

    @property
    def layout(self) -> tuple[Block, ...]:
        """The blocks of `report`."""
        raise NotImplementedError

    def given(self, shared: Any) -> Self:
        """The target with the arrays that all problems share, which are kept out of the batch."""
        return self

    def log_density(self, z: Array) -> Array:
        raise NotImplementedError

    def curvature(self, z: Array) -> tuple[Array, Array]:
        """The gradient of `log_density`, and minus its Hessian."""
        gradient, linear = jax.linearize(jax.grad(self.log_density), z)
        return gradient, -jax.vmap(linear)(jnp.eye(len(z), dtype=z.dtype))

    def log_densities(self, z: Array) -> Array:
        """At each column of `z`."""
        return jax.vmap(self.log_density, 1)(z)

    def in_blocks(self, fn: Callable[[Array], Any], z: Array, copies: int = 1) -> Any:
        """`fn` of the columns of `z`, so many at a time that the memory is bounded."""
        count, block = z.shape[1], power_of_two_within(POINT_VALUES // (copies * self.width))
        if block >= count:
            return fn(z)
        blocks = jnp.pad(z, ((0, 0), (0, -count % block))).reshape(len(z), -1, block)
        found = jax.lax.map(fn, blocks.swapaxes(0, 1))
        return jax.tree.map(
            lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)[..., :count], found
        )

    def at_points(self, z: Array) -> Array:
        """`log_densities` in blocks, with -inf where there is none."""
        values = self.in_blocks(self.log_densities, z)
        return jnp.where(values < jnp.inf, values, -jnp.inf)

    def weighed(self, z: Array, single: bool) -> tuple[Array, Array]:
        """`log_densities`, in float32 if `single`, and `reports`."""
        own = self.in_single() if single else self
        return own.in_blocks(own.log_densities, z.astype(own.dtype)), self.reports(
            z.astype(self.dtype)
        )

    def strays(self) -> Array:
        """For a whitened target: whether its own integrals are too coarse."""
        return jnp.array(False)

    def finer(self) -> Self:
        return self

    def expanded(self) -> Self:
        """With more parameters in place of the integrals, for the routes that follow gradients."""
        return self

    def in_single(self) -> Self:
        """In float32, without the frame, which alone needs more digits."""
        return cast(replace(self, frame=Affine.identity(self.size, jnp.float32)), jnp.float32)

    def report(self, z: Array) -> Array:
        """The values that users see, on their own scales, as one vector."""
        raise NotImplementedError

    def reports(self, z: Array) -> Array:
        """`report` for each column of `z`."""
        return jax.vmap(self.report, 1, 1)(z)

    def leniency(self) -> Array:
        """For each parameter, how many times the usual error an approximation is allowed."""
        return jnp.ones_like(self.frame.base)

    def moved(self, change: Affine, log_det: Array) -> Self:
        """The same posterior over new coordinates w, with z = change(w)."""
        maps = {name: a.after(change) for name, a in vars(self).items() if isinstance(a, Affine)}
        return replace(self, log_constant=self.log_constant + log_det, **maps)

    def or_else(self, keep: Array, other: Self) -> Self:
        """In these coordinates if `keep`, and else in those of `other`, the same posterior."""
        names = ["log_constant", *(n for n, a in vars(self).items() if isinstance(a, Affine))]
        both = ({name: getattr(target, name) for name in names} for target in (self, other))
        return replace(self, **jax.tree.map(lambda a, b: jnp.where(keep, a, b), *both))


@struct
class Rivals:
    """Other modes than the best, one for each search, each on the line that parts it from the best.

    Along that line the best mode is a standard Normal, and the rival Normal(distance, width).
    """

    origin: Array  # the best mode, in the unconstrained parameters
    direction: Array  # (searches, parameters)
    distance: Array
    width: Array
    share: Array  # of the pair's mass, by Laplace's estimate; 0 where a search found no rival

    @property
    def exist(self) -> Array:
        return (self.share > 0).any(-1)

    def holds(self, frame: Affine, z: Array) -> Array:
        """For each rival, whether the point `frame(z)` belongs to it more than to the best mode."""
        along = z @ (frame.basis @ self.direction.T) + self.direction @ (frame.base - self.origin)
        own = jnp.log(self.share / self.width) - ((along - self.distance) / self.width) ** 2 / 2
        return own > jnp.log1p(-self.share) - along**2 / 2


@struct
class Start:
    """A target whitened by its mode and curvature, so that it is near a standard normal."""

    target: Target
    at_mode: Array  # False if no mode was found, and the whitening is only a guess
    status: Array
    summary: Any  # what the result needs to know about the problem, whatever the route
    single: Array = None  # whether float32 is precise enough for the log density
    rivals: Rivals | None = None  # None if the posterior can have one mode only
    probes: Array = None  # the gradients that `around_mode` needs, if a search has them
    guess: Affine | None = None  # a Normal nearer to the posterior than the mode's is

    @property
    def several_modes(self) -> Array:
        return jnp.array(False) if self.rivals is None else self.rivals.exist
