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
from bayesjax.numerics.special import safe_sqrt

QUANTILE_STEPS = 4


def count_packed(k: int) -> int:
    return k * (k + 1) * (k + 2) // 6


@cache
def _triples(k: int) -> np.ndarray:
    """`(3, count)`: each i <= j <= l, in lexical order."""
    return np.array(list(combinations_with_replacement(range(k), 3)), np.int32).T


def packed(slices: Float[Array, "k pairs"]) -> Float[Array, "count"]:
    """Each distinct element once, from a tensor whose last two axes are an upper triangle."""
    k, (i, j, last) = len(slices), _triples(len(slices))
    return slices.ravel()[i * slices.shape[1] + j * k - j * (j + 1) // 2 + last]


def unpacked(values: Float[Array, "count"], k: int) -> Float[Array, "k k k"]:
    places = np.zeros((k, k, k), np.int32)
    places[*_triples(k)] = np.arange(len(values))
    return values[places[*np.sort(np.indices((k, k, k)), axis=0)]]


def along(T: Float[Array, "k k k"], rows: Float[Array, "m k"]) -> Float[Array, "m k"]:
    """T(r, r, .) for each row r."""
    k = len(T)
    return jnp.sum((rows @ T.reshape(k, k * k)).reshape(-1, k, k) * rows[:, None], axis=2)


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


def skewed_draws(T: Float[Array, "k k k"], z: Float[Array, "m k"]) -> Float[Array, "m k"]:
    """From standard Normal draws: the same mean and covariance, and nearly the cumulants `T`."""
    k, flat = len(T), T.reshape(len(T), -1)
    bent = z + (along(T, z) - jnp.trace(T, axis1=1, axis2=2)[None]) / 6
    return bent @ invert_upper(cholesky(jnp.eye(k, dtype=T.dtype) + flat @ flat.T / 18))
