"""Small triangular matrices of `LANES` problems at once, in arrays `(row, column, lane)`."""

from typing import Any

import numpy as np

from bayesjax.engine.compile import allocating, helper
from bayesjax.engine.vectors import LANES, load, repeat, root, store, unless_zero


@allocating
def aligned_zeros(size: int) -> np.ndarray:
    """A vector that straddles two cache lines costs twice as much."""
    spare = np.zeros(size + 8)
    start = np.intp(-spare.ctypes.data % 64) // 8
    return spare[start : start + size]


@allocating
def matrices(rows: int, columns: int) -> np.ndarray:
    return aligned_zeros(rows * columns * LANES).reshape(rows, columns, LANES)


@helper
def dot(A: np.ndarray, a: int, B: np.ndarray, b: int, count: int) -> Any:
    """Of `count` consecutive vectors, in two sums so that neither waits for the other."""
    even = odd = repeat(0.0)
    for m in range(0, (count - 1) * LANES, 2 * LANES):
        even += load(A, a + m) * load(B, b + m)
        odd += load(A, a + m + LANES) * load(B, b + m + LANES)
    if count % 2:
        even += load(A, a + (count - 1) * LANES) * load(B, b + (count - 1) * LANES)
    return even + odd


@helper
def cholesky(L: np.ndarray, scales: np.ndarray) -> None:
    """In place on lower triangles, with 1 / each pivot in `scales`. A failure gives NaN.

    A column of zeros is exact, and is skipped.
    """
    row = L.shape[1] * LANES
    for j in range(len(L)):
        diagonal = load(L, j * (row + LANES))
        pivot = root(diagonal - dot(L, j * row, L, j * row, j))
        scale = unless_zero(diagonal, repeat(1.0) / pivot)
        store(L, j * (row + LANES), pivot)
        store(scales, j * LANES, scale)
        for i in range(j + 1, len(L)):
            at = i * row + j * LANES
            store(L, at, (load(L, at) - dot(L, i * row, L, j * row, j)) * scale)


@helper
def invert(L: np.ndarray, scales: np.ndarray, inverse: np.ndarray, squares: np.ndarray) -> None:
    """Fill the upper triangles of `inverse` with L^-T, and `squares` with its rows' squares."""
    k, row, own = len(inverse), L.shape[1] * LANES, inverse.shape[1] * LANES
    for j in range(k):
        scale = load(scales, j * LANES)
        store(inverse, j * (own + LANES), scale)
        store(squares, j * LANES, scale * scale)
        for i in range(j):
            total = dot(inverse, i * (own + LANES), L, j * row + i * LANES, j - i)
            value = repeat(0.0) - total * scale
            store(inverse, i * own + j * LANES, value)
            store(squares, i * LANES, load(squares, i * LANES) + value * value)


@helper
def reflect(L: np.ndarray, block: np.ndarray, reach: np.ndarray) -> None:
    """Fold rows, held as `(column, row, lane)`, into R = L'. Column j ends at row `reach[j]`."""
    row, own = L.shape[1] * LANES, block.shape[1] * LANES
    for j in range(len(L)):
        pivot, count = load(L, j * (row + LANES)), reach[j]
        below = dot(block, j * own, block, j * own, count)
        norm = root(pivot * pivot + below)
        head = norm + pivot
        scale = unless_zero(below, repeat(1.0) / (norm * head))
        store(L, j * (row + LANES), norm)
        for column in range(j + 1, len(L)):
            at = column * row + j * LANES
            old = load(L, at)
            along = (head * old + dot(block, j * own, block, column * own, count)) * scale
            store(L, at, old + unless_zero(below, along * head - old - old))
            for i in range(0, count * LANES, LANES):
                rest = load(block, column * own + i) - along * load(block, j * own + i)
                store(block, column * own + i, rest)
