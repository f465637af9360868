"""Least squares on a few rows, finding what they identify.

A column is dropped when it lies within rounding of the span of the earlier ones. The test is
made on columns scaled to unit length, so units do not matter, and a combination of coefficients
is reported only if it is the same for every solution, so column order does not either.
"""

from functools import partial

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import invert_upper, qr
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

    def identifies(self, A: Array) -> Array:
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
    return jnp.finfo(dtype).eps * (8 * k**0.5 + 2 * jnp.sqrt(n.astype(dtype)))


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


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def least_squares(X: Array, y: Array, tolerance: Array, triangular: bool) -> Solution:
    """Minimise |y - X b| for `X` with at least as many rows as columns."""
    k = X.shape[1]
    Q, U = (jnp.eye(len(X), k, dtype=X.dtype), X[:k]) if triangular else qr(X)
    root = invert_upper(U)
    lengths = jnp.linalg.norm(X, axis=0)
    independent = jnp.all(tolerance * jnp.linalg.norm(lengths[:, None] * root, axis=0) < 1)
    Q, root, null = _sweep(X, lengths, tolerance, ~independent, (Q, root))
    z = y @ Q
    diagonal = jnp.abs(jnp.diagonal(root))
    return Solution(
        coef=root @ z,
        root=root,
        rss=jnp.sum((y - Q @ z) ** 2),
        log_det=-jnp.log(jnp.where(diagonal > 0, diagonal, 1)).sum(),
        null=null,
        slack=tolerance * jnp.linalg.norm(lengths[:, None] * null, axis=0),
        lengths=lengths,
    )


@least_squares.defjvp
def _least_squares_jvp(triangular: bool, primals: tuple, tangents: tuple) -> tuple:
    # Polynomial in the solution, so finite even for a problem that is flagged.
    (X, y, tolerance), (dX, dy, _) = primals, tangents
    with jax.default_matmul_precision("highest"):
        out = least_squares(X, y, tolerance, triangular)
        Q, residual, moved = X @ out.root, y - X @ out.coef, dy - dX @ out.coef
        turn = Q.T @ dX @ out.root
        return out, Solution(
            coef=out.root @ (moved @ Q + residual @ dX @ out.root),
            root=-out.root @ (jnp.triu(turn) + jnp.tril(turn, -1).T),
            rss=2 * residual @ moved,
            log_det=jnp.trace(turn),
            null=jnp.zeros_like(out.null),
            slack=jnp.zeros_like(out.slack),
            lengths=jnp.zeros_like(out.lengths),
        )
