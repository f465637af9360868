"""Householder reflections as plain arithmetic, which fuses under `vmap` and calls no library."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.numerics.arrays import Array


def increments(R: Float[Array, "r k"], rows: Float[Array, "n k"]) -> Float[Array, "r k"]:
    """What to add to the upper-triangular `R` so that R'R gains rows'rows, at O(k^2) a row.

    Each increment is accurate relative to its own size, however much larger `R` is. A long stream
    of updates can therefore be summed without drift.
    """
    index = jnp.arange(R.shape[1])

    def reflect(rows: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        j, old = step
        pivot, column = old[j], rows[:, j]
        along = jnp.sum(column[:, None] * rows, axis=0)
        live = along[j] > 0
        norm = jnp.where(live, jnp.copysign(jnp.sqrt(pivot**2 + along[j]), pivot), 1)
        head = jnp.where(live, norm + pivot, 1)
        growth = along[j] / head
        change = jnp.where(live & (index > j), (along - growth * old) / norm, 0)
        rest = rows - jnp.outer(column, jnp.where(live, (2 * old + change) / head, 0))
        return rest, jnp.where(index == j, growth, change)

    return jax.lax.scan(reflect, rows, (index[: len(R)], R))[1]


def thin_qr(A: Float[Array, "m k"]) -> tuple[Float[Array, "m k"], Float[Array, "k k"]]:
    """Q and R of a matrix with at least as many rows as columns."""
    m, k = A.shape
    row, identity = jnp.arange(m), jnp.eye(m, k, dtype=A.dtype)

    def applied(v: Array, B: Array) -> Array:
        return B - jnp.outer(v, jnp.sum(v[:, None] * B, axis=0))

    def reflect(A: Array, j: Array) -> tuple[Array, Array]:
        x = jnp.where(row >= j, A[:, j], 0)
        norm = jnp.copysign(jnp.linalg.norm(x), x[j])
        size = norm * (norm + x[j])
        v = jnp.where(size > 0, (x + (row == j) * norm) / jnp.sqrt(jnp.where(size > 0, size, 1)), 0)
        return applied(v, A), v

    R, vectors = jax.lax.scan(reflect, A, jnp.arange(k))
    Q = jax.lax.scan(lambda Q, v: (applied(v, Q), None), identity, vectors, reverse=True)[0]
    return Q, jnp.triu(R[:k])
