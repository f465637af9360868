"""Many small matrices at once, with the matrix axes first, so that arithmetic runs along the rest.

Those other axes broadcast, and every operand has as many of them.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array, column_sums
from bayesjax.numerics.linalg import UNROLLED, cholesky, invert_upper


def identity(size: int, like: Array) -> Array:
    return jnp.eye(size, dtype=like.dtype).reshape(size, size, *[1] * (like.ndim - 2))


def transposed(A: Array) -> Array:
    return A.swapaxes(0, 1)


def times(A: Array, x: Array) -> Array:
    """Matrices by vectors."""
    if len(x) > UNROLLED:
        return jnp.einsum("ab...,b...->a...", A, x)
    return sum((A[:, b] * x[b][None] for b in range(1, len(x))), A[:, 0] * x[0][None])


def product(A: Array, B: Array) -> Array:
    return times(A[:, :, None], B)


def _each(fn: Callable[[Array], Array], A: Array) -> Array:
    return jax.vmap(fn, 2, 2)(A.reshape(*A.shape[:2], -1)).reshape(A.shape)


def upper_rows(A: Array) -> Array:
    """For A = [S B] with S positive definite: [U U^-T B], for the upper-triangular U'U = S."""
    count = len(A)
    if count > UNROLLED:
        U = _each(cholesky, A[:, :count])
        return jnp.concatenate([U, product(transposed(_each(invert_upper, U)), A[:, count:])], 1)
    rows = [A[:0]]
    for i in range(count):
        row = A[:1] * jax.lax.rsqrt(A[:1, :1])
        A = A[1:, 1:] - transposed(row[:, 1 : count - i]) * row[:, 1:]
        rows.append(jnp.pad(row, [(0, 0), (i, 0)] + [(0, 0)] * (A.ndim - 2)))
    return jnp.concatenate(rows)


def pivots(U: Array) -> Array:
    return jnp.moveaxis(jnp.diagonal(U), -1, 0) if len(U) > UNROLLED else _picked(U)


def _picked(U: Array) -> Array:
    return jnp.concatenate([U[:0, 0], *(U[i, i][None] for i in range(len(U)))])


def log_det(U: Array) -> Array:
    """Of the triangular part."""
    return column_sums(jnp.log(pivots(U))) if len(U) else jnp.zeros(U.shape[2:], U.dtype)


def substituted(U: Array, x: Array) -> Array:
    """U^-1 x, for upper-triangular U."""
    if len(x) > UNROLLED:
        return times(_each(invert_upper, U), x)
    found: list[Array] = []
    for i in reversed(range(len(x))):
        found.insert(0, x[i] / U[i, i])
        x = x[:i] - U[:i, i] * found[0][None]
    return jnp.stack(found) if found else x


def inverted(U: Array) -> Array:
    return substituted(U[:, :, None], identity(len(U), U))
