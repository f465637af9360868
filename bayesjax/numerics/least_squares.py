"""Least squares on a few rows, finding what they identify.

A column is dropped when it lies within rounding of the span of the earlier ones. The test is
made on columns scaled to unit length, so units do not matter, and a combination of coefficients
is reported only if it is the same for every solution, so column order does not either.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.numerics.arrays import Array, Scalar, namespace
from bayesjax.numerics.linalg import invert_upper, precisely, qr
from bayesjax.numerics.pytree import struct


@struct
class Solution:
    """Always finite for finite input: dropped columns have coefficient 0 and no part in `root`."""

    coef: Array  # (k,)
    root: Array  # (k, k), upper triangular, with root @ root.T = (X'X)^-1
    rss: Array
    log_det: Array  # half the log determinant of X'X
    null: Array  # (k, k): for each dropped column, a direction that X maps to zero
    slack: Array  # (k,): how far from zero rounding can take X @ null
    lengths: Array  # (k,): of the columns

    @property
    def rank(self) -> Array:
        return jnp.sum(jnp.diagonal(self.root) != 0).astype(self.rss.dtype)

    @property
    def condition(self) -> Array:
        """The condition number of the kept, scaled columns, to within a factor of about k."""
        return jnp.linalg.norm(self.lengths[:, None] * self.root)

    def identifies(self, A: Float[Array, "m k"]) -> Array:
        """Whether each row of `A` is a combination that the rows determine."""
        allowed = jnp.outer(jnp.linalg.norm(A @ self.root, axis=1), self.slack)
        return ~jnp.any(jnp.abs(A @ self.null) > allowed, axis=1)

    @property
    def identified(self) -> Array:
        """`identifies` for each coefficient alone."""
        allowed = jnp.outer(jnp.linalg.norm(self.root, axis=1), self.slack)
        return ~jnp.any(jnp.abs(self.null) > allowed, axis=1)


def rounding(n: Array, k: int, dtype: jnp.dtype) -> Array:
    """The relative error that factorising n rows can leave in a column."""
    return jnp.finfo(dtype).eps * (8 * k**0.5 + 2 * namespace(n).sqrt(n.astype(dtype)))


def square_range(dtype: jnp.dtype) -> tuple[float, float]:
    """Where a sum of squares, and its reciprocal, keep their digits."""
    info = jnp.finfo(dtype)
    return float(info.tiny / info.eps), float(info.eps / info.tiny)


def beyond_squares(A: Array) -> Array:
    """Whether some column is outside `square_range`, and is not all zeros."""
    (low, high), squares = square_range(A.dtype), jnp.sum(A**2, axis=0)
    return jnp.any(((squares < low) & jnp.any(A != 0, axis=0)) | (squares > high))


def _sweep(X: Array, lengths: Array, tolerance: Array, needed: Array, start: tuple) -> tuple:
    """Gram-Schmidt, twice over each column, that skips dependent columns.

    A loop that runs only if `needed`, because under `vmap` a conditional always runs both sides.
    """
    k = X.shape[1]
    index = jnp.arange(k)

    def column(state: tuple) -> tuple:
        j, Q, root, null = state
        Q, root = jnp.where(index[None] < j, Q, 0), jnp.where(index[None] < j, root, 0)
        rest, mix = X[:, j], (index == j).astype(X.dtype)
        for _ in range(2):
            along = rest @ Q
            rest, mix = rest - Q @ along, mix - root @ along
        size = jnp.linalg.norm(rest)
        keep = size > tolerance * jnp.linalg.norm(lengths * mix)
        return (
            j + 1,
            Q.at[:, j].set(jnp.where(keep, rest / size, 0)),
            root.at[:, j].set(jnp.where(keep, mix / size, 0)),
            null.at[:, j].set(jnp.where(keep, 0, mix)),
        )

    initial = (jnp.where(needed, 0, k), *start, jnp.zeros((k, k), X.dtype))
    return jax.lax.while_loop(lambda state: state[0] < k, column, initial)[1:]


def _solution(
    z: Array, rss: Array, root: Array, null: Array, slack: Array, lengths: Array
) -> Solution:
    diagonal = jnp.abs(jnp.diagonal(root))
    log_det = -jnp.log(jnp.where(diagonal > 0, diagonal, 1)).sum()
    return Solution(root @ z, root, rss, log_det, null, slack, lengths)


def with_full_rank(X: Float[Array, "n k"], y: Float[Array, "n"], triangular: bool) -> Solution:
    """`least_squares` where no column is dropped, which the result's `condition` must bear out."""
    k = X.shape[1]
    if triangular:
        U, z, rest = X[:k], y[:k], y[k:]
    else:
        Q, U = qr(X)
        z = y @ Q
        rest = y - Q @ z
    none, lengths = jnp.zeros_like(U), jnp.linalg.norm(X, axis=0)
    return _solution(z, jnp.sum(rest**2), invert_upper(U), none, none[0], lengths)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def least_squares(
    X: Float[Array, "n k"], y: Float[Array, "n"], tolerance: Scalar, triangular: bool
) -> Solution:
    """Minimise |y - X b| for `X` with at least as many rows as columns."""
    k = X.shape[1]
    Q, U = (jnp.eye(len(X), k, dtype=X.dtype), X[:k]) if triangular else qr(X)
    root = invert_upper(U)
    lengths = jnp.linalg.norm(X, axis=0)
    independent = jnp.all(tolerance * jnp.linalg.norm(lengths[:, None] * root, axis=0) < 1)
    Q, root, null = _sweep(X, lengths, tolerance, ~independent, (Q, root))
    z = y @ Q
    slack = tolerance * jnp.linalg.norm(lengths[:, None] * null, axis=0)
    return _solution(z, jnp.sum((y - Q @ z) ** 2), root, null, slack, lengths)


def slopes(
    coef: Float[Array, "k"],
    root: Float[Array, "k k"],
    X: Float[Array, "n k"],
    y: Float[Array, "n"],
    dX: Float[Array, "n k"],
    dy: Float[Array, "n"],
) -> tuple:
    """The tangents of a solution's `coef`, `root`, `rss` and `log_det`.

    They are polynomial in the solution, so finite even for a problem that is flagged.
    """
    Q, residual, moved = precisely(X, root), y - precisely(X, coef), dy - precisely(dX, coef)
    turn = precisely(Q.T, dX, root)
    return (
        precisely(root, precisely(moved, Q) + precisely(residual, dX, root)),
        -precisely(root, jnp.triu(turn) + jnp.tril(turn, -1).T),
        2 * jnp.sum(residual * moved),
        jnp.sum(precisely(Q, root.T) * dX),
    )


@least_squares.defjvp
def _least_squares_jvp(triangular: bool, primals: tuple, tangents: tuple) -> tuple:
    out = least_squares(*primals, triangular)
    still = map(jnp.zeros_like, (out.null, out.slack, out.lengths))
    return out, Solution(*slopes(out.coef, out.root, *primals[:2], *tangents[:2]), *still)
