"""Two ways from blocks of rows to a triangular factor: the Gram matrix, and reflections.

A block holds its rows transposed, `(columns, rows)`, so that every inner loop is contiguous.
"""

import math

import numpy as np

from bayesjax.kernels.compile import kernel

# The Gram loop keeps PANEL x PANEL sums in registers; blocks are padded to a multiple of it.
PANEL = 3


@kernel
def add_gram(block: np.ndarray, length: int, gram: np.ndarray) -> None:
    """Add block @ block.T to the upper triangle of `gram`."""
    for a in range(0, len(block), PANEL):
        for b in range(a, len(block), PANEL):
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for i in range(length):
                u0, u1, u2 = block[a, i], block[a + 1, i], block[a + 2, i]
                v0, v1, v2 = block[b, i], block[b + 1, i], block[b + 2, i]
                s00, s01, s02 = s00 + u0 * v0, s01 + u0 * v1, s02 + u0 * v2
                s10, s11, s12 = s10 + u1 * v0, s11 + u1 * v1, s12 + u1 * v2
                s20, s21, s22 = s20 + u2 * v0, s21 + u2 * v1, s22 + u2 * v2
            for row, (s0, s1, s2) in enumerate(((s00, s01, s02), (s10, s11, s12), (s20, s21, s22))):
                gram[a + row, b] += s0
                gram[a + row, b + 1] += s1
                gram[a + row, b + 2] += s2


@kernel
def cholesky(gram: np.ndarray, R: np.ndarray, inverse: np.ndarray) -> float:
    """Factorise `gram` into `R`; return the trace of its inverse once scaled to a unit diagonal.

    That trace bounds how much the factor magnifies the rounding in `gram`. It is infinite where
    the factorisation fails. A column of zeros is exact, and is skipped.
    """
    size = len(R)
    trace = 0.0
    for j in range(size):
        pivot = gram[j, j]
        for i in range(j):
            total = gram[i, j]
            for m in range(i):
                total -= R[m, i] * R[m, j]
            R[i, j] = total * inverse[i, i]
            pivot -= R[i, j] * R[i, j]
        if not pivot > 0 and gram[j, j] != 0:
            return math.inf
        R[j, j] = math.sqrt(max(pivot, 0.0))
        scale = 1 / R[j, j] if pivot > 0 else 0.0
        inverse[j, j] = scale
        trace += gram[j, j] * scale * scale
        for i in range(j):
            total = 0.0
            for m in range(i, j):
                total -= inverse[i, m] * R[m, j]
            inverse[i, j] = total * scale
            trace += gram[i, i] * inverse[i, j] * inverse[i, j]
    return trace


@kernel
def reflect(block: np.ndarray, length: int, R: np.ndarray) -> None:
    """Fold the block's rows into `R` by Householder reflections, overwriting the block."""
    for j in range(len(R)):
        below = 0.0
        for i in range(length):
            below += block[j, i] * block[j, i]
        if below == 0:
            continue
        norm = math.copysign(math.sqrt(R[j, j] * R[j, j] + below), R[j, j])
        head = R[j, j] + norm
        for column in range(j + 1, len(R)):
            along = head * R[j, column]
            for i in range(length):
                along += block[j, i] * block[column, i]
            along /= norm * head
            R[j, column] -= along * head
            for i in range(length):
                block[column, i] -= along * block[j, i]
        R[j, j] = -norm


@kernel
def merge_factors(into: tuple, where: np.ndarray, new: tuple) -> None:
    """Fold each of the `new` factors into the one at `where`. Both hold a `Factor`'s fields."""
    x, y, constant, n, count, log_weight, valid = into
    k = x.shape[2]
    R, block = np.zeros((k + 1, k + 1)), np.zeros((k + 1, k + 1))
    for g, at in enumerate(where):
        valid[at] &= new[6][g]
        if new[4][g] == 0:
            continue
        length = 0
        for i in range(k + 1):
            R[i, k], block[k, length] = y[at, i], new[1][g, i]
            filled = new[1][g, i] != 0
            for j in range(k):
                R[i, j], block[j, length] = x[at, i, j], new[0][g, i, j]
                filled |= new[0][g, i, j] != 0
            length += filled
        reflect(block, length, R)
        for i in range(k + 1):
            y[at, i] = R[i, k]
            for j in range(k):
                x[at, i, j] = R[i, j]
        for j in range(k):
            same = count[at] == 0 or constant[at, j] == new[2][g, j]
            constant[at, j] = new[2][g, j] if same else np.nan
        n[at] += new[3][g]
        count[at] += new[4][g]
        log_weight[at] += new[5][g]
