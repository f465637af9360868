"""Rows to triangular factors, reading each group's rows where they lie.

A group first goes through its Gram matrix, centred on its first row when the first column is all
ones. The result stands only if an estimate of its error, which covers the response's column and so
the residual, is within the tolerance. Otherwise the group is read again, by reflections.
"""

import math

import numpy as np

from bayesjax.engine.compile import helper, kernel
from bayesjax.engine.vectors import LANES, load, load_first, peek, prefetch, repeat, store
from bayesjax.reduce.kernels import blocks, lanes

EPS = float(np.finfo(np.float64).eps)
# A block stays in the first level of cache.
BLOCK_VALUES, MIN_BLOCK, MAX_BLOCK = 2**12, 32, 256
# Weights are multiplied together within this range, so that one logarithm serves many rows.
PRODUCT_RANGE = 1e100


@helper
def _select(data: tuple, first: int, last: int, thorough: bool, work: tuple) -> tuple:
    """List the usable rows at some positions. Give their count, sum of log w and validity.

    Unless `thorough`, the predictors of a row with a sound response are taken to be finite.
    """
    X, y, weights, offset, order = data
    kept, roots, responses = work
    k, length, product, log_weight, valid = X.shape[1], 0, 1.0, 0.0, True
    for position in range(first, last):
        row = peek(order, position) if len(order) else position
        weight = np.float64(peek(weights, row)) if len(weights) else 1.0
        known = np.float64(peek(offset, row)) if len(offset) else 0.0
        response = peek(y, row) - known
        sound = abs(response) < math.inf and 0 < weight < math.inf
        if thorough or not sound:
            if weight == 0 or math.isnan(weight) or math.isnan(peek(y, row)) or math.isnan(known):
                continue
            missing = False
            for j in range(row * k, row * k + k):
                missing |= math.isnan(peek(X, j))
                sound &= abs(peek(X, j)) < math.inf
            if not sound:
                valid &= missing
                continue
        at = np.uintp(length)
        kept[at], responses[at] = row * k, response
        if len(weights):
            roots[at], more = math.sqrt(weight), product * weight
            if 1 / PRODUCT_RANGE < more < PRODUCT_RANGE:
                product = more
            else:
                product, log_weight = 1.0, log_weight + math.log(product) + math.log(weight)
        length += 1
    return length, log_weight + (math.log(product) if len(weights) else 0.0), valid


@helper
def _pack(X: np.ndarray, length: int, work: tuple, shift: np.ndarray, block: np.ndarray) -> float:
    """Copy the listed rows, shifted and weighted. Give the sum of the response's squares."""
    kept, roots, responses = work
    k, width, squares = X.shape[1], block.shape[1], 0.0
    for j in range(0, k, LANES):
        centre = load(shift, j)
        for i in range(length):
            values = load_first(X, peek(kept, i) + j, k - j)
            store(block, i * width + j, (values - centre) * repeat(peek(roots, i)))
    level = shift[k]
    for i in range(length):
        value = (peek(responses, i) - level) * peek(roots, i)
        block[np.uintp(i), np.uintp(k)] = value
        squares += value * value
    return squares


@helper
def _read(data: tuple, span: tuple, stable: bool, space: tuple, shift: np.ndarray) -> tuple:
    """Sum a group's rows into a Gram matrix or, if `stable`, fold them into a factor."""
    X, (start, stop), (work, block, total, along, level) = data[0], span, space
    kept, k, step = work[0], X.shape[1], len(work[0])
    thorough, centred = stable, True
    while True:
        for at in range(0, (k + 1) * total.shape[1], LANES):
            store(total, at, repeat(0.0))
        n, log_weight, valid, squares = 0, 0.0, True, 0.0
        for first in range(start, stop, step):
            last = min(first + step, stop)
            for ahead in range(last, 2 * last - first, 8):
                prefetch(data[1], ahead)
            length, logs, sound = _select(data, first, last, thorough, work)
            if length and not n:
                centred &= peek(X, kept[0]) == 1
                for j in range(k):
                    level[j] = peek(X, kept[0] + j)
                    shift[j] = level[j] if centred and j else 0.0
                shift[k] = work[2][0] if centred else 0.0
            n, log_weight, valid = n + length, log_weight + logs, valid and sound
            squares += _pack(X, length, work, shift, block)
            for j in range(k):
                i, value = 0, level[j]
                while i < length and peek(X, peek(kept, i) + j) == value:
                    i += 1
                level[j] = value if i == length else np.inf
            if stable:
                blocks.reflect(block, length, k + 1, total, along)
            else:
                blocks.add_gram(block, length, k, total, (X, last * k, (2 * last - first) * k))
        if not n:
            level[:] = np.inf
            return 0, 0.0, valid
        trace = 0.0
        for j in range(k):
            trace += peek(total, j * total.shape[1] + j)
        if not (thorough or trace < math.inf):
            thorough, centred = True, True
        elif centred and level[0] != 1:
            centred = False
        else:
            if not stable:
                total[k, k] = squares
            return n, log_weight, valid


@kernel
def factor_groups(data: tuple, starts: np.ndarray, tolerance: float, out: tuple) -> None:
    """Fill `out` with the fields of each group's `Factor`.

    `data` is (X, y, weights, offset, order), where an empty array means absent. Group g owns the
    rows `order[starts[g]:starts[g + 1]]`. `tolerance` is the relative error accepted in R'R.
    """
    x, z, constant, ns, counts, log_weights, valids = out
    k = data[0].shape[1]
    size, step = k + 1, min(max(BLOCK_VALUES // (k + LANES), MIN_BLOCK), MAX_BLOCK)
    work = np.zeros(step, np.intp), np.ones(step), np.zeros(step)
    total, level = blocks.padded(size, size), np.zeros(k)
    space = work, blocks.padded(step, size), total, np.zeros(total.shape[1]), level
    shifts = blocks.padded(LANES, size)
    L, inverse = lanes.matrices(size, size), lanes.matrices(size, size)
    diagonal, scales, squares = np.zeros((3, size, LANES))
    for first in range(0, len(starts) - 1, LANES):
        number = min(LANES, len(starts) - 1 - first)
        for s in range(number):
            g = first + s
            if starts[g + 1] - starts[g] <= k:
                continue
            span = starts[g], starts[g + 1]
            ns[g], log_weights[g], valids[g] = _read(data, span, np.bool_(False), space, shifts[s])
            for i in range(size):
                diagonal[i, s] = total[i, i]
                for j in range(i + 1):
                    L[i, j, s] = total[i, j]
            for j in range(k):
                constant[g, j] = level[j]
        lanes.cholesky(L, scales)
        lanes.invert(L, scales, inverse, squares)
        for s in range(number):
            g = first + s
            # The trace of the inverse, at a unit diagonal, is how much rounding can be magnified.
            length, trace = starts[g + 1] - starts[g], 0.0
            for i in range(size):
                trace += diagonal[i, s] * squares[i, s]
            error = EPS * (2 + math.sqrt(min(length, step) + length / step) / 2) * trace
            if length <= k or not error < tolerance:
                span = starts[g], starts[g + 1]
                ns[g], log_weights[g], valids[g] = _read(
                    data, span, np.bool_(True), space, shifts[s]
                )
                for i in range(size):
                    for j in range(i + 1):
                        L[i, j, s] = total[j, i]
                for j in range(k):
                    constant[g, j] = level[j]
            counts[g] = ns[g]
            for j in range(1, size):
                L[j, 0, s] += L[0, 0, s] * shifts[s, j]
            for i in range(size):
                z[g, i] = L[k, i, s]
                for j in range(k):
                    x[g, i, j] = L[j, i, s] if j >= i else 0.0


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
