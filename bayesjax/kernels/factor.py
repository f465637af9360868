"""Rows to triangular factors, reading each group's rows where they lie.

A group first goes through its Gram matrix, centred on its first row when the first column is all
ones. The result stands only if a bound on its error, which covers the response's column and so
the residual, is below `GRAM_TOLERANCE`. Otherwise the group is read again, by reflections.
"""

import math

import numpy as np

from bayesjax.kernels.compile import kernel, ordered_kernel
from bayesjax.kernels.triangle import PANEL, add_gram, cholesky, reflect

# The largest relative error accepted in R'R, measured in any direction.
GRAM_TOLERANCE = 1e-11
EPS = float(np.finfo(np.float64).eps)
# Rows in a block: not a power of two, so that its columns do not collide in the cache.
BLOCK = 136


@ordered_kernel
def _load(
    data: tuple, first: int, last: int, shift: np.ndarray, block: np.ndarray, kept: np.ndarray
) -> tuple[int, float, bool]:
    """Copy the usable rows at positions first to last; give their count, sum of log w, validity."""
    X, y, weights, offset, order = data
    k = X.shape[1]
    length, log_weight, valid = 0, 0.0, True
    for position in range(first, last):
        row = np.uintp(order[position] if len(order) else position)
        at = np.uintp(length)
        weight = weights[row] if len(weights) else 1.0
        known = offset[row] if len(offset) else 0.0
        total = block[k, at] = (y[row] - known) - shift[k]
        for j in range(k):
            value = X[row, j] - shift[j]
            block[j, at] = value
            total += value
        if not (math.isfinite(total) and 0 < weight < math.inf):
            missing = weight == 0 or math.isnan(weight) or math.isnan(y[row]) or math.isnan(known)
            for j in range(k):
                missing |= math.isnan(X[row, j])
            valid &= missing
            continue
        if weight != 1:
            log_weight += math.log(weight)
            root = math.sqrt(weight)
            for j in range(k + 1):
                block[j, at] *= root
        kept[at] = row
        length += 1
    return length, log_weight, valid


@ordered_kernel
def factor_groups(data: tuple, starts: np.ndarray, out: tuple) -> None:
    """Fill `out` with the fields of each group's `Factor`.

    `data` is (X, y, weights, offset, order), where an empty array means absent. Group g owns the
    rows `order[starts[g]:starts[g + 1]]`.
    """
    X = data[0]
    x, z, constant, counts, log_weights, valids = out
    k = X.shape[1]
    padded = -(-(k + 1) // PANEL) * PANEL
    block, gram = np.zeros((padded, BLOCK)), np.zeros((padded, padded))
    R, inverse = np.zeros((k + 1, k + 1)), np.zeros((k + 1, k + 1))
    shift, level, kept = np.zeros(k + 1), np.zeros(k), np.zeros(BLOCK, np.uintp)
    for g in range(len(starts) - 1):
        start, stop = starts[g], starts[g + 1]
        shift[:] = 0
        level[:] = np.nan
        length, valid = 0, True
        while start < stop and length == 0:
            length, _, sound = _load(data, start, start + 1, shift, block, kept)
            valid &= sound
            start += 1 - length
        if length:
            row = kept[0]
            for j in range(k):
                level[j] = X[row, j]
            if level[0] == 1:
                for j in range(1, k):
                    shift[j] = level[j]
                shift[k] = data[1][row] - (data[3][row] if len(data[3]) else 0.0)

        stable = stop - start <= k
        while True:
            gram[:] = 0
            R[:] = 0
            n, log_weight = 0, 0.0
            for first in range(start, stop, BLOCK):
                last = min(first + BLOCK, stop)
                length, logs, sound = _load(data, first, last, shift, block, kept)
                n, log_weight, valid = n + length, log_weight + logs, valid and sound
                for j in range(k):
                    if not math.isnan(level[j]):
                        for i in range(length):
                            if X[kept[i], j] != level[j]:
                                level[j] = np.nan
                                break
                if stable:
                    reflect(block, length, R)
                else:
                    add_gram(block, length, gram)
            if level[0] != 1 and shift.any():
                shift[:] = 0
                continue
            error = EPS * (2 + math.sqrt((stop - start) / BLOCK))
            if stable or error * cholesky(gram, R, inverse) < GRAM_TOLERANCE:
                break
            stable = True

        for j in range(1, k + 1):
            R[0, j] += R[0, 0] * shift[j]
        for i in range(k + 1):
            z[g, i] = R[i, k]
            for j in range(k):
                x[g, i, j] = R[i, j]
        for j in range(k):
            constant[g, j] = level[j]
        counts[g], log_weights[g], valids[g] = n, log_weight, valid


@kernel
def sort_rows(codes: np.ndarray, count: int, order: np.ndarray) -> np.ndarray:
    """Counting sort: fill `order` with the rows group by group, and return the groups' starts."""
    starts = np.zeros(count + 1, np.int64)
    for code in codes:
        if code >= 0:
            starts[code + 1] += 1
    starts = np.cumsum(starts)
    cursor = starts.copy()
    for row, code in enumerate(codes):
        if code >= 0:
            order[cursor[code]] = row
            cursor[code] += 1
    return starts
