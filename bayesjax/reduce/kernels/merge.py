"""Folding more rows into triangular factors."""

import numpy as np

from bayesjax.engine.compile import helper, kernel
from bayesjax.reduce.kernels import blocks


@helper
def _fold_into(R: np.ndarray, x: np.ndarray, y: np.ndarray, space: tuple) -> None:
    """Rows of zeros, which a short group's factor has, are skipped."""
    (block, along), k, length = space, x.shape[1], 0
    for i in range(len(x)):
        block[length, k], filled = y[i], y[i] != 0
        for j in range(k):
            block[length, j] = x[i, j]
            filled |= x[i, j] != 0
        length += filled
    blocks.reflect(block, length, k + 1, R, along)


@kernel
def fold_flat(out: tuple, given: tuple) -> None:
    """The twin of `merging._fold`. Rounding to float32 leaves a remainder, which is kept."""
    rows, k = given[3].shape[1:]
    R = blocks.padded(k + 1, k + 1)
    _fold(out, given, R, (blocks.padded(rows, k + 1), np.zeros(R.shape[1])))


@helper
def _fold(out: tuple, given: tuple, R: np.ndarray, space: tuple) -> None:
    (new_x, new_y, new_low), (x, y, low, more_x, more_y, shrink) = out, given
    k = x.shape[2]
    for g in range(len(new_x)):
        a, b, c = min(g, len(x) - 1), min(g, len(y) - 1), min(g, len(low) - 1)
        scale = 1 + np.float64(shrink[min(g, len(shrink) - 1)])
        for i in range(k + 1):
            for j in range(k):
                R[i, j] = scale * x[a, i, j]
            R[i, k] = scale * y[b, i]
            for j in range(low.shape[2]):
                R[i, j] += scale * low[c, i, j]
        _fold_into(R, more_x[min(g, len(more_x) - 1)], more_y[min(g, len(more_y) - 1)], space)
        for i in range(k + 1):
            for j in range(k):
                new_x[g, i, j] = R[i, j] if j >= i else 0.0
            new_y[g, i] = R[i, k]
            if low.shape[2]:
                for j in range(k):
                    new_low[g, i, j] = R[i, j] - new_x[g, i, j] if j >= i else 0.0
                new_low[g, i, k] = R[i, k] - new_y[g, i]


@kernel
def merge_factors(into: tuple, where: np.ndarray, new: tuple) -> None:
    """Fold each of the `new` factors into the one at `where`. Both hold a `Factor`'s fields."""
    x, y, constant, n, count, log_weight, valid = into
    k = x.shape[2]
    R = blocks.padded(k + 1, k + 1)
    space = blocks.padded(k + 1, k + 1), np.zeros(R.shape[1])
    for g, at in enumerate(where):
        valid[at] &= new[6][g]
        if new[4][g] == 0:
            continue
        for i in range(k + 1):
            R[i, k] = y[at, i]
            for j in range(k):
                R[i, j] = x[at, i, j]
        _fold_into(R, new[0][g], new[1][g], space)
        for i in range(k + 1):
            y[at, i] = R[i, k]
            for j in range(i, k):
                x[at, i, j] = R[i, j]
        for j in range(k):
            same = count[at] == 0 or constant[at, j] == new[2][g, j]
            constant[at, j] = new[2][g, j] if same else np.inf
        n[at] += new[3][g]
        count[at] += new[4][g]
        log_weight[at] += new[5][g]
