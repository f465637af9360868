"""Dense factorisations of one small matrix that are safe under `vmap`.

On a CPU, jaxlib splits a batched LAPACK call over its thread pool and waits for the pieces. When as
many such calls run at once as there are cores, each waits for a free thread for ever. So there
these functions go through a batch one matrix at a time.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

from bayesjax.numerics.arrays import Array

# Up to this size, written-out substitution beats a LAPACK call for each problem.
UNROLLED = 12


def _unbatched(fn: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """The result has no reverse-mode derivative of its own."""
    sequential = sequential_vmap(fn)

    @wraps(fn)
    def call(A: Array) -> Any:
        return sequential(A) if jax.default_backend() == "cpu" else fn(A)

    return call


qr = _unbatched(lambda A: tuple(jnp.linalg.qr(A)))
qr_triangle = _unbatched(lambda A: jnp.linalg.qr(A, mode="r"))
eigh = _unbatched(lambda A: tuple(jnp.linalg.eigh(A)))
svd = _unbatched(lambda A: tuple(jnp.linalg.svd(A, full_matrices=False)))
_cholesky = _unbatched(partial(jnp.linalg.cholesky, upper=False))
_invert_upper = _unbatched(lambda U: solve_triangular(U, jnp.eye(len(U), dtype=U.dtype)))


@jax.custom_jvp
def invert_upper(U: Array) -> Array:
    k = len(U)
    if k > UNROLLED:
        return _invert_upper(U)
    identity = jnp.eye(k, dtype=U.dtype)
    rows: dict[int, Array] = {}
    for i in reversed(range(k)):
        rows[i] = (identity[i] - sum(U[i, j] * row for j, row in rows.items())) / U[i, i]
    return jnp.stack([rows[i] for i in range(k)])


@invert_upper.defjvp
def _invert_upper_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = invert_upper(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


@jax.custom_jvp
def cholesky(A: Array) -> Array:
    """The upper-triangular U with U'U = A, and NaN if A is not positive definite."""
    return _cholesky(A).T


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    U = cholesky(*primals)
    inverse = invert_upper(U)
    change = inverse.T @ (tangents[0] + tangents[0].T) @ inverse / 2
    return U, (jnp.triu(change) - jnp.diag(jnp.diagonal(change)) / 2) @ U
