"""One problem's prior, in the single form that the routes work with."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from bayesjax.numerics.arrays import Array, Scalar, Vector, column_sums
from bayesjax.numerics.blocks import MAPS, Block, Values
from bayesjax.numerics.deferred import dist
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.numerics.status import Status, verdict, worst

SHAPE_DRAWS = 128


def scalar(value: Array) -> Array:
    """A distribution cut down to one problem still broadcasts to its old batch shape."""
    return jnp.ravel(value)[0]


def log_prob(d: Any, value: Array) -> Array:
    density = scalar(d.log_prob(value)).astype(value.dtype)
    return jnp.where(scalar(d.support(value)), density, -jnp.inf)


def block_log_density(d: Any, block: Block, u: Vector) -> Scalar:
    """Of the unconstrained values, where each element has the distribution `d`. None is flat."""
    forward, _, log_jacobian = MAPS[block.constraint]
    if d is None:
        return jnp.asarray(log_jacobian(u), u.dtype)
    orders = math.lgamma(block.size + 1) if block.constraint == "ordered" else 0
    return jax.vmap(lambda x: log_prob(d, x))(forward(u)).sum() + log_jacobian(u) + orders


def normal_shape(d: Any) -> tuple[Array, Array]:
    if hasattr(d, "loc") and hasattr(d, "scale") and d.support is dist.constraints.real:
        return scalar(d.loc), 1 / scalar(d.scale)
    # Any distribution can be drawn from, though it may have no moments.
    draws = jax.lax.stop_gradient(d).sample(jax.random.key(0), (SHAPE_DRAWS,))
    low, middle, high = jnp.quantile(draws.reshape(SHAPE_DRAWS, -1)[:, 0], np.r_[0.16, 0.5, 0.84])
    return middle, 2 / (high - low)


@struct
class ScaledInverseChi:
    """sigma, where sigma^2 ~ Scaled-Inv-chi^2(df, scale^2); shaped like a NumPyro distribution."""

    df: Array
    scale: Array

    @property
    def support(self) -> Any:
        return dist.constraints.positive

    def expected_log_prob(self, log_sigma: Array, precision: Array) -> Array:
        """Linear in log sigma and 1 / sigma^2, so it also takes their expectations."""
        half, rate = self.df / 2, self.df * self.scale**2 / 2
        constant = math.log(2) + half * jnp.log(rate) - gammaln(half)
        return constant - (self.df + 1) * log_sigma - rate * precision

    def log_prob(self, sigma: Array) -> Array:
        return self.expected_log_prob(jnp.log(sigma), sigma**-2)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> Array:
        return self.scale * jnp.sqrt(self.df / jax.random.chisquare(key, self.df, shape))


@struct
class Bend:
    """A map of some mixed values, for a posterior that is far from Normal without it."""

    bent: Array  # which it moves

    def __call__(self, mixed: Vector, own: Values) -> tuple[Vector, Vector, Scalar]:
        """The values that the rows see, those that `stacks` see, and the log Jacobian to these."""
        raise NotImplementedError

    def tuned(self, mixed: Vector, sd: Vector, precision: Vector) -> tuple[Self, Vector]:
        """Given a rough fit, with each value's sd and its precision given the others.

        Also give the values from which to start.
        """
        raise NotImplementedError

    def reported(self, coef: Vector) -> Vector:
        return coef

    def drawn(self, seen: Vector, own: Values) -> Vector:
        """The values that the rows see, from those that `stacks` see."""
        return seen

    def spreads(self, blocks: dict[str, Any]) -> Array:
        """`(draws, k)`: what multiplies each value's sd, in draws from the prior."""
        return jnp.ones((1, len(self.bent)))


@struct
class Density:
    """The mixed values, `mixing @ coef - centre`, are independent.

    Each of `stacks` is a NumPyro distribution over its `columns` of them, and the rest are flat.
    `blocks` has the distribution of a block, or None for flat; a family's others take its default.
    A `mixing` that is wider than the coefficients covers the unconstrained blocks too.
    """

    stacks: tuple[Any, ...]
    mixing: Array
    centre: Array
    log_det: Array  # of `mixing`
    status: Array
    blocks: dict[str, Any]
    columns: tuple[tuple[int, ...], ...] = static()
    bend: Bend | None = None
    guess: Array = None  # of every unconstrained parameter, for a wide `mixing`

    @staticmethod
    def normal(mixing: Array, centre: Array, log_det: Array = None, **blocks: Any) -> "Density":
        """With standard Normal mixed values. Without `log_det`, `mixing` must be triangular."""
        unit = dist.Normal(jnp.zeros_like(centre), jnp.ones_like(centre), validate_args=False)
        log_det = jnp.log(jnp.abs(jnp.diagonal(mixing))).sum() if log_det is None else log_det
        every = (tuple(range(len(centre))),)
        return Density((unit,), mixing, centre, log_det, jnp.int32(0), blocks, every)

    @staticmethod
    def apart(
        k: int, dtype: Any, stacks: tuple = (), columns: tuple = (), **blocks: Any
    ) -> "Density":
        """Of the coefficients themselves."""
        identity, zeros = jnp.eye(k, dtype=dtype), jnp.zeros(k, dtype)
        return Density(stacks, identity, zeros, zeros.sum(), jnp.int32(0), blocks, columns)

    def flagged(self, invalid: Array) -> "Density":
        return replace(self, status=worst(self.status, verdict({Status.INVALID_PRIOR: invalid})))

    @property
    def kinds(self) -> list[tuple[Any, np.ndarray]]:
        return [(d, np.array(c)) for d, c in zip(self.stacks, self.columns, strict=True)]

    @property
    def flat(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.centre)), [j for own in self.columns for j in own])

    @property
    def is_normal(self) -> bool:
        return self.bend is None and all(type(d) is dist.Normal for d in self.stacks)

    def log_prob(self, mixed: Vector) -> Scalar:
        total = jnp.zeros((), mixed.dtype)
        for d, columns in self.kinds:
            values = mixed if len(columns) == len(mixed) else mixed[columns]
            total += column_sums(jax.vmap(lambda one, x: scalar(one.log_prob(x)))(d, values))
        return total

    def normal_shape(self) -> tuple[Array, Array, Array]:
        """Each mixed value's centre and 1 / scale, and whether they are valid.

        They are exact for a Normal, 0 where flat, and harmless where not valid.
        """
        loc = tightness = jnp.zeros_like(self.centre)
        for d, columns in self.kinds:
            centre, inverse = jax.vmap(normal_shape)(d)
            loc = loc.at[columns].set(centre.astype(loc.dtype))
            tightness = tightness.at[columns].set(inverse.astype(loc.dtype))
        sound = jnp.isfinite(loc + tightness) & ((tightness > 0) | self.flat)
        return jnp.where(sound, loc, 0), jnp.where(sound, tightness, 1), sound.all()

    def rows(self) -> tuple[Array, Array, Array]:
        """The Normal shape as -|P coef - p|^2 / 2, with the log determinant of P where not flat."""
        loc, tightness, _ = self.normal_shape()
        log_det = self.log_det + jnp.log(jnp.where(self.flat, 1, tightness)).sum()
        return tightness[:, None] * self.mixing, tightness * (loc + self.centre), log_det


@struct
class Scales:
    """One problem's units: `mixing @ coef - centre` are its standardised coefficients.

    A slope is then per sd of its column, and an intercept is at the columns' means and from its
    typical value. Both are in the unit of their linear predictor.
    """

    mixing: Array
    centre: Array
    log_det: Array
    status: Array  # whether the rows give units at all
    intercepts: Array  # marks them
    n: Array

    @staticmethod
    def plain(k: int, dtype: Any) -> "Scales":
        """For a prior that takes nothing from the rows."""
        zeros = jnp.zeros(k, dtype)
        return Scales(jnp.diag(zeros + 1), zeros, zeros[0], jnp.int32(0), zeros > 0, zeros[0])

    def normal(self, width: Array, **blocks: Any) -> Density:
        """Each standardised coefficient is Normal(0, width), for a number or `(k,)`."""
        width = jnp.broadcast_to(jnp.asarray(width, self.centre.dtype), self.centre.shape)
        sound = jnp.isfinite(width) & (width > 0)
        width = jnp.where(sound, width, 1)
        log_det = self.log_det - jnp.log(width).sum()
        found = Density.normal(self.mixing / width[:, None], self.centre / width, log_det, **blocks)
        return replace(found, status=self.status).flagged(~sound.all())
