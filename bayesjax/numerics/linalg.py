"""Dense factorisations of one small matrix that are safe and quick under `vmap`.

On a CPU, jaxlib splits a batched LAPACK call over its thread pool and waits for the pieces. When as
many such calls run at once as there are cores, each waits for a free thread for ever. So there
these functions go through a batch one matrix at a time. On an accelerator a library call can be a
loop over the matrices, so small ones are written out, and fuse.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from bayesjax.numerics import written_out as small
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.householder import increments, thin_qr
from bayesjax.numerics.lowering import Call, Like, WholeBatch

# Up to this size, written-out substitution beats a LAPACK call for each problem on a CPU too.
UNROLLED = 12


def _factorisation(
    library: Callable[[Array], Any],
    shapes: Callable[[int, int], Any],
    written_out: Callable[[Array], Any] | None = None,
    unrolled: Callable[[Array], Any] | None = None,
) -> WholeBatch:
    """`shapes(m, k)` lists the results' shapes, or gives the only one."""

    def run(call: Call, A: Array) -> Any:
        if written_out and not call.on_cpu and A.shape[-1] <= small.MAX_SIZE:
            return call.each(written_out, A)
        if unrolled and call.on_cpu and A.shape[-1] <= UNROLLED:
            return call.each(unrolled, A)
        return (call.in_turn if call.on_cpu else call.each)(library, A)

    def results(A: Like) -> Any:
        found = shapes(*A.shape)
        if isinstance(found, list):
            return tuple(Like(shape, A.dtype) for shape in found)
        return Like(found, A.dtype)

    return WholeBatch(run, results)


def _substitute(U: Array) -> Array:
    k = len(U)
    identity = jnp.eye(k, dtype=U.dtype)
    rows: dict[int, Array] = {}
    for i in reversed(range(k)):
        rows[i] = (identity[i] - sum(U[i, j] * row for j, row in rows.items())) / U[i, i]
    return jnp.stack([rows[i] for i in range(k)])


def _by_elements(fn: Callable[[small.Triangle, int], small.Triangle], A: Array) -> Array:
    return small.packed(small.matrix(fn(small.elements(A), len(A)), *A.shape))[0]


def _triangle(A: Array) -> Array:
    return increments(jnp.zeros((A.shape[1],) * 2, A.dtype), A)


# These four have no derivative. The first three need at least as many rows as columns.
qr = _factorisation(lambda A: tuple(jnp.linalg.qr(A)), lambda m, k: [(m, k), (k, k)], thin_qr)
qr_triangle = _factorisation(partial(jnp.linalg.qr, mode="r"), lambda m, k: (k, k), _triangle)
svd = _factorisation(
    lambda A: tuple(jnp.linalg.svd(A, full_matrices=False)), lambda m, k: [(m, k), (k,), (k, k)]
)
eigh = _factorisation(lambda A: tuple(jnp.linalg.eigh(A)), lambda m, k: [(k,), (k, k)])
_cholesky = _factorisation(
    lambda A: jnp.linalg.cholesky(A).T, lambda m, k: (k, k), partial(_by_elements, small.cholesky)
)
_invert_upper = _factorisation(
    lambda U: solve_triangular(U, jnp.eye(len(U), dtype=U.dtype)),
    lambda m, k: (k, k),
    partial(_by_elements, small.inverse),
    _substitute,
)


def precisely(a: Array, *others: Array) -> Array:
    """A product of matrices at full precision, in the reverse pass too, on any accelerator."""
    for b in others:
        a = jnp.matmul(a, b, precision="highest")
    return a


@jax.custom_jvp
def invert_upper(U: Float[Array, "k k"]) -> Float[Array, "k k"]:
    return _invert_upper(U)


@invert_upper.defjvp
def _invert_upper_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = invert_upper(*primals)
    return inverse, -precisely(inverse, tangents[0], inverse)


@jax.custom_jvp
def cholesky(A: Float[Array, "k k"]) -> Float[Array, "k k"]:
    """The upper-triangular U with U'U = A. It holds NaN if A is not positive definite."""
    return _cholesky(A)


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    U = cholesky(*primals)
    inverse = invert_upper(U)
    change = precisely(inverse.T, tangents[0] + tangents[0].T, inverse) / 2
    return U, precisely(jnp.triu(change) - jnp.diag(jnp.diagonal(change)) / 2, U)


def lower_root(A: Float[Array, "k k"]) -> Float[Array, "k k"]:
    """The lower-triangular B with B'B = A."""
    return jnp.flip(cholesky(jnp.flip(A)))
