"""Distributions known by three cumulants: a symmetric tensor of third ones, and their quantiles."""

from functools import cache
from itertools import combinations_with_replacement

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import cholesky, invert_upper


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


def skewed_draws(T: Float[Array, "k k k"], z: Float[Array, "m k"]) -> Float[Array, "m k"]:
    """From standard Normal draws: the same mean and covariance, and nearly the cumulants `T`."""
    k, flat = len(T), T.reshape(len(T), -1)
    bent = z + (along(T, z) - jnp.trace(T, axis1=1, axis2=2)[None]) / 6
    return bent @ invert_upper(cholesky(jnp.eye(k, dtype=T.dtype) + flat @ flat.T / 18))
