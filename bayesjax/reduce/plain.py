"""The CPU kernels' twins in NumPy, for input that is done before one could be loaded."""

from itertools import pairwise

import numpy as np

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import square_range
from bayesjax.reduce.rows import Rows, usable

PIECE_ROWS = 2**14  # so that a piece's columns stay in cache


def _lengths(column: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Of the runs that start at `first`, even where their squares are out of range."""
    squares, (low, high) = np.add.reduceat(column**2, first), square_range(column.dtype)
    in_range = (squares > low) & (squares < high)
    if in_range.all() or not np.any(np.logical_or.reduceat(column != 0, first) & ~in_range):
        return np.sqrt(squares)
    return np.where(in_range, np.sqrt(squares), np.abs(np.hypot.reduceat(column, first)))


def _triangles(A: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """R for each run of `A`, `(columns, rows)`, by modified Gram-Schmidt. It overwrites `A`.

    That R is as accurate as one from reflections (Bjorck and Paige, 1992).
    """
    R, first = np.zeros((len(A), len(A), len(sizes))), np.cumsum(sizes) - sizes
    for j in range(len(A)):
        R[j, j] = _lengths(A[j], first)
        if j + 1 < len(A):
            unit = A[j] / np.repeat(np.where(R[j, j] > 0, R[j, j], np.inf), sizes)
            R[j, j + 1 :] = np.add.reduceat(A[j + 1 :] * unit, first, axis=1)
            A[j + 1 :] -= np.repeat(R[j, j + 1 :], sizes, axis=1) * unit
    return R


def _factor_piece(rows: Rows, sizes: np.ndarray, out: tuple) -> None:
    x, y, constant, n, count, log_weight, valid = out
    A, weights = np.empty((rows.k + 1, len(rows.y))), rows.weights
    A[:-1], A[-1] = rows.X.T, rows.y if rows.offset is None else rows.y - rows.offset.astype(float)
    valid[:] = True
    if not (
        np.isfinite(A).all() and (weights is None or np.all((weights > 0) & (weights < np.inf)))
    ):
        columns = [A[:-1].T, *(c for c in (rows.y, rows.offset) if c is not None)]
        used, broken = usable(columns, np.ones(len(A[0])) if weights is None else weights)
        group = np.repeat(np.arange(len(sizes)), sizes)
        valid[group[broken]], sizes = False, np.bincount(group[used], minlength=len(sizes))
        A, weights = A.compress(used, axis=1), weights if weights is None else weights[used]
    n[:], count[:], x[:], y[:], constant[:], log_weight[:] = sizes, sizes, 0, 0, np.inf, 0
    if not len(own := np.flatnonzero(sizes)):
        return
    sizes = sizes[own]
    first = np.cumsum(sizes) - sizes
    head = A[:, first]
    moved = A - np.repeat(head, sizes, axis=1)
    varies = np.logical_or.reduceat(moved[:-1] != 0, first, axis=1)
    constant[own] = np.where(varies, np.inf, head[:-1]).T
    # With a leading intercept the other columns are measured from their first row, which R's own
    # first row then undoes. That keeps the digits of a predictor such as a timestamp.
    centred = ~varies[0] & (head[0] != 0)
    if centred.any():
        np.copyto(A[1:], moved[1:], where=centred.all() or np.repeat(centred, sizes))
    if weights is not None:
        A *= np.sqrt(weights, dtype=float)
        log_weight[own] = np.add.reduceat(np.log(weights, dtype=float), first)
    R = _triangles(A, sizes)
    R[0, 1:] += np.where(centred, R[0, 0] / head[0] * head[1:], 0)
    x[own], y[own] = R[:, :-1].transpose(2, 0, 1), R[:, -1].T


@np.errstate(all="ignore")
def factor_groups(rows: Rows, order: np.ndarray, starts: np.ndarray, out: tuple) -> None:
    """As `triangle.run_kernel`."""
    cuts = np.searchsorted(starts, range(starts[0], starts[-1], PIECE_ROWS))
    edges = np.unique([0, *cuts, len(starts) - 1])
    for first, last in pairwise(edges):
        span = slice(starts[first], starts[last])
        given = (rows.X, rows.y, rows.weights, rows.offset)
        own = (a if a is None else a.take(order[span], 0) if len(order) else a[span] for a in given)
        _factor_piece(
            Rows(*own), np.diff(starts[first : last + 1]), tuple(a[first:last] for a in out)
        )


@np.errstate(all="ignore")
def project(
    Y: np.ndarray, weights: np.ndarray, basis: np.ndarray, ones: float, out: np.ndarray
) -> None:
    """As the kernel of this name."""
    basis, shift = basis[: out.shape[1] - 1], Y[:, 0] if ones else np.zeros(len(Y))
    Y = Y - shift[:, None]
    out[:, :-1] = Y @ basis.T
    out[:, -1] = np.sqrt((Y - out[:, :-1] @ (basis / weights)) ** 2 @ weights)
    out[:, 0] += shift * ones


@np.errstate(all="ignore")
def solve_flat(out: tuple, stands: np.ndarray, given: tuple, limits: tuple) -> None:
    """As the kernel of this name, under a prior with no rows, and with no `Solved` in full."""
    (x, _, tolerance, y, _), (low, high, largest) = given, limits
    k = x.shape[-1]
    U, z = x[:, :k].transpose(1, 2, 0).astype(float, "C"), y.T.astype(float, "C")
    V = np.zeros_like(U)
    for i in reversed(range(k)):
        rest = sum(U[i, j] * V[j] for j in range(i + 1, k))
        V[i] = (np.eye(k)[i, :, None] - rest) / U[i, i]
    # Python's `sum` adds in one order, however many problems there are.
    norms: Array = sum(U**2)
    squares: Array = sum(V.swapaxes(0, 1) ** 2)
    condition, total = np.sqrt(sum(norms * squares)), sum(z**2)
    coef: Array = sum(V[:, j] * z[j] for j in range(k))
    finite = total < largest
    log_det = sum(np.log(np.abs(U[j, j])) for j in range(k))
    response = coef, z[k] ** 2, total, np.sqrt(sum(norms * coef**2) + total)
    design = np.sqrt(squares).T, True, k, log_det, condition, False
    found = *design, *(np.where(finite, a, 0).T for a in response), finite
    for into, values in zip((*out[0][3:], *out[1]), found, strict=True):
        into[:] = values
    stands[:] = np.all((norms > low) & (norms < high), axis=0) & (tolerance * condition < 0.5)
