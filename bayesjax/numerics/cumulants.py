"""Distributions known by three cumulants: a symmetric tensor of third ones, and their quantiles."""

from functools import cache
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Float

from bayesjax.numerics.arrays import Array, column_sums
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import lengths, safe_sqrt

# A whole tensor has k^3 / 6 values. In more dimensions than this, it is kept as k cubes.
MAX_WHOLE = 64
QUANTILE_STEPS = 4


def count_packed(k: int) -> int:
    return k * (k + 1) * (k + 2) // 6 if k <= MAX_WHOLE else k


@cache
def _triples(k: int) -> np.ndarray:
    """`(3, count)`: each i <= j <= l, in lexical order."""
    return np.array(list(combinations_with_replacement(range(k), 3)), np.int32).T


def packed(slices: Float[Array, "k pairs"]) -> Float[Array, "count"]:
    """Each distinct element once, from a tensor whose last two axes are an upper triangle."""
    k, (i, j, last) = len(slices), _triples(len(slices))
    return slices.ravel()[i * slices.shape[1] + j * k - j * (j + 1) // 2 + last]


@struct
class Whole:
    T: Array

    def along(self, rows: Float[Array, "m k"]) -> Float[Array, "m k"]:
        """T(r, r, .) for each row r."""
        k = len(self.T)
        return jnp.sum((rows @ self.T.reshape(k, k * k)).reshape(-1, k, k) * rows[:, None], axis=2)

    def contracted(self) -> tuple[Array, Array]:
        """Over its last two axes: with each other, and with those of a copy."""
        flat = self.T.reshape(len(self.T), -1)
        return jnp.trace(self.T, axis1=1, axis2=2), flat @ flat.T


@struct
class Cubes:
    """The sum of weight * d (x) d (x) d over some directions d, each of length 1 or 0."""

    weights: Array
    directions: Array

    def along(self, rows: Float[Array, "m k"]) -> Float[Array, "m k"]:
        return (rows @ self.directions.T) ** 2 * self.weights[None] @ self.directions

    def contracted(self) -> tuple[Array, Array]:
        weighted, cosines = (
            self.weights[:, None] * self.directions,
            self.directions @ self.directions.T,
        )
        return weighted.sum(0), weighted.T @ cosines**2 @ weighted

    def matched(self, basis: Float[Array, "k k"]) -> Float[Array, "k"]:
        """Weights for the columns of `basis`, that give each of those the skewness it has here."""
        own, ridge = unit_rows(basis.T), jnp.finfo(basis.dtype).eps ** 0.5
        root = invert_upper(
            cholesky((own @ own.T) ** 3 + ridge * jnp.eye(len(own), dtype=own.dtype))
        )
        return root @ (skewness_of(self, own) @ root)


def unit_rows(rows: Float[Array, "m k"]) -> Float[Array, "m k"]:
    return rows / jnp.where((size := lengths(rows)) > 0, size, 1)[:, None]


def unpacked(values: Float[Array, "count"], basis: Float[Array, "k k"]) -> Whole | Cubes:
    """From `packed` values, or from the weights that are `matched` to a basis."""
    k, values = len(basis), values.astype(basis.dtype)
    if k > MAX_WHOLE:
        return Cubes(values, unit_rows(basis.T))
    places = np.zeros((k, k, k), np.int32)
    places[*_triples(k)] = np.arange(len(values))
    return Whole(values[places[*np.sort(np.indices((k, k, k)), axis=0)]])


def skewness_of(T: Whole | Cubes, units: Float[Array, "m k"]) -> Float[Array, "m"]:
    return jnp.sum(T.along(units) * units, axis=1)


def standard_quantiles(skewness: Array, scores: Array) -> Array:
    """Of a shifted gamma with mean 0, sd 1 and this skewness, at some Normal scores.

    By Wilson and Hilferty's cube, expanded so that it holds at a skewness of 0. They broadcast.
    """
    t = scores - skewness / 6
    return t + skewness / 6 * t * t * (1 + skewness / 18 * t)


def mixed(shares: Array, mean: Array, sd: Array, skewness: Array, scores: np.ndarray) -> tuple:
    """The means and sds of mixtures of shifted gammas, whose parts lie along a first axis; and in
    those units their float32 quantiles at some Normal scores, by Newton's method on that scale.
    """
    wanted = scores.astype(np.float32)[None]
    if len(shares) == 1:
        return mean[0], sd[0], standard_quantiles(skewness.T.astype(np.float32), wanted)
    centre = shares @ mean
    unit = safe_sqrt(shares @ ((mean - centre[None]) ** 2 + sd**2))
    scale = jnp.where(unit > 0, unit, 1)[None]
    parts = (
        shares[:, None],
        (mean - centre[None]) / scale,
        jnp.where(sd > 0, sd / scale, 1),
        skewness,
    )
    shares, mean, sd, skewness = (a.astype(np.float32)[..., None] for a in parts)

    def step(state: tuple, _: None) -> tuple[tuple, None]:
        x, low, high = state
        standard = (x[None] - mean) / sd
        root = jnp.cbrt(1 + skewness * standard / 2)
        own = 3 * standard / (root**2 + root + 1) + skewness / 6
        score = ndtri(jnp.clip(column_sums(shares * ndtr(own)), 1e-6, 1 - 1e-6))
        slopes = jnp.exp((score[None] ** 2 - own**2) / 2) / (sd * root**2 + 1e-6)
        new = x + (wanted - score) / (column_sums(shares * slopes) + 1e-6)
        low, high = jnp.where(score < wanted, x, low), jnp.where(score < wanted, high, x)
        return (jnp.where((low <= new) & (new <= high), new, (low + high) / 2), low, high), None

    each = mean + sd * standard_quantiles(skewness, wanted[None])
    start = column_sums(shares * each), each.min(0), each.max(0)
    return centre, unit, jax.lax.scan(step, start, length=QUANTILE_STEPS)[0][0]


def skewed_draws(T: Whole | Cubes, z: Float[Array, "m k"]) -> Float[Array, "m k"]:
    """From standard Normal draws: the same mean and covariance, and nearly the cumulants `T`."""
    (trace, square), identity = T.contracted(), jnp.eye(z.shape[1], dtype=z.dtype)
    return (z + (T.along(z) - trace[None]) / 6) @ invert_upper(cholesky(identity + square / 18))
