"""Rows to triangular factors, reading each group's rows where they lie.

A group first goes through its Gram matrix, centred on its first row when the first column is all
ones. The result stands only if an estimate of its error, which covers the response's column and so
the residual, is within the tolerance. Otherwise the group is read again, by reflections.
"""

import math

import numpy as np

from bayesjax.engine.compile import helper, kernel, reordering
from bayesjax.engine.vectors import (
    LANES,
    add_lanes,
    load,
    load_first,
    peek,
    prefetch,
    repeat,
    store,
    unless_zero,
)
from bayesjax.reduce.kernels import blocks, lanes

EPS = float(np.finfo(np.float64).eps)
# A block stays in the first level of cache.
BLOCK_VALUES, MIN_BLOCK, MAX_BLOCK = 2**12, 32, 256


@helper
def _take_all(data: tuple, first: int, length: int, work: tuple) -> bool:
    """List the rows at some positions, and say whether their weights and responses are sound.

    These loops have no branches, so they vectorise.
    """
    X, y, weights, offset, order = data
    kept, roots, responses = work
    k, faults = X.shape[1], 0
    if len(order):
        for i in range(length):
            row = peek(order, first + i)
            kept[i], responses[i] = row * k, peek(y, row)
            responses[i] -= peek(offset, row) if len(offset) else 0.0
            roots[i] = peek(weights, row) if len(weights) else 1.0
    else:
        for i in range(length):
            kept[i], responses[i] = (first + i) * k, peek(y, first + i)
        for i in range(length if len(offset) else 0):
            responses[i] -= peek(offset, first + i)
        for i in range(length if len(weights) else 0):
            roots[i] = peek(weights, first + i)
    for i in range(length if len(weights) else 0):
        faults += not (0 < roots[i] < math.inf)
        roots[i] = math.sqrt(roots[i])
    for i in range(length):
        faults += not abs(responses[i]) < math.inf
    return faults == 0


@helper
def _drop_unusable(data: tuple, length: int, thorough: bool, work: tuple) -> tuple[int, bool]:
    """Give the count of the listed rows that are left, and whether the problem is still valid.

    Unless `thorough`, the predictors of a row with a sound response are taken to be finite.
    """
    X, y, weights, offset, _ = data
    kept, roots, responses = work
    k, left, valid = X.shape[1], np.uintp(0), True
    for i in range(length):
        at = kept[i]
        sound = abs(responses[i]) < math.inf and 0 < roots[i] < math.inf
        missing = False
        if not sound:
            row = at // k
            weight = peek(weights, row) if len(weights) else 1.0
            missing = weight == 0 or math.isnan(weight) or math.isnan(peek(y, row))
            missing |= len(offset) > 0 and math.isnan(peek(offset, row))
        if not missing and (thorough or not sound):
            for j in range(at, at + k):
                missing |= math.isnan(peek(X, j))
                sound &= abs(peek(X, j)) < math.inf
        valid &= sound or missing
        if sound:
            kept[left], roots[left], responses[left] = at, roots[i], responses[i]
            left += np.uintp(1)
    return np.intp(left), valid  # type: ignore[return-value]


@reordering
def _log_product(values: np.ndarray, length: int) -> float:
    """By one logarithm: the exponents are added, and the mantissas multiplied."""
    exponents, product = 0, 1.0
    for i in range(length):
        bits = np.float64(values[i]).view(np.int64)
        exponents += int(bits >> 52) - 1023
        product *= np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64)
    return math.log(product) + exponents * math.log(2)


@helper
def _pack(X: np.ndarray, length: int, space: tuple, shift: np.ndarray) -> float:
    """Copy the listed rows, shifted and weighted. Give the sum of the response's squares.

    Each column's `level` becomes infinite once a value differs from it.
    """
    (kept, roots, responses), block, _, _, level = space
    k, width, squares = X.shape[1], block.shape[1], repeat(0.0)
    for j in range(0, k, LANES):
        centre, first, differs = load(shift, j), load(level, j), repeat(0.0)
        for i in range(length):
            values = load_first(X, peek(kept, i) + j, k - j)
            differs += unless_zero(values - first, repeat(1.0))
            store(block, i * width + j, (values - centre) * repeat(peek(roots, i)))
        store(level, j, first + unless_zero(differs, repeat(math.inf)))
    for i in range(0, length, LANES):
        values = (load(responses, i) - repeat(shift[k])) * load_first(roots, i, length - i)
        values = unless_zero(load_first(roots, i, length - i), values)
        store(responses, i, values)
        squares += values * values
    for i in range(length):
        block[i, np.uintp(k)] = responses[i]
    return add_lanes(squares)


@helper
def _read(data: tuple, span: tuple, stable: bool, space: tuple, shift: np.ndarray) -> tuple:
    """Sum a group's rows into a Gram matrix or, if `stable`, fold them into a factor."""
    X, (start, stop), (work, block, total, along, level) = data[0], span, space
    kept, k, step = work[0], X.shape[1], len(work[0])
    thorough, centred = stable, True
    while True:
        for at in range(0, (k + 1) * total.shape[1], LANES):
            store(total, at, repeat(0.0))
        n, log_weight, valid, squares, first = 0, 0.0, True, 0.0, start
        while first < stop:
            last = min(first + step, stop)
            for ahead in range(last, 2 * last - first, 8):
                prefetch(data[1], ahead)
            length = last - first
            if not _take_all(data, first, length, work) or thorough:
                length, sound = _drop_unusable(data, length, thorough, work)
                valid &= sound
            if length and not n:
                centred &= peek(X, kept[0]) == 1
                for j in range(k):
                    level[j] = peek(X, kept[0] + j)
                    shift[j] = level[j] if centred and j else 0.0
                shift[k] = work[2][0] if centred else 0.0
            n += length
            log_weight += 2 * _log_product(work[1], length) if len(data[2]) else 0.0
            squares += _pack(X, length, space, shift)
            if stable:
                blocks.reflect(block, length, k + 1, total, along)
            else:
                blocks.add_gram(block, length, k, total, (X, last * k, (2 * last - first) * k))
            first = last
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
    k = data[0].shape[1]
    size, step = k + 1, min(max(BLOCK_VALUES // (k + LANES), MIN_BLOCK), MAX_BLOCK)
    work = np.zeros(step, np.intp), np.ones(step), np.zeros(step + LANES)
    total, level = blocks.padded(size, size), np.zeros(k + LANES)
    space = work, blocks.padded(step, size), total, np.zeros(total.shape[1]), level
    shifts = blocks.padded(LANES, size)
    L, inverse = lanes.matrices(size, size), lanes.matrices(size, size)
    diagonal, scales, squares = np.zeros((3, size, LANES))
    _factor(data, starts, tolerance, out, space, (shifts, L, inverse, diagonal, scales, squares))


@helper
def _factor(
    data: tuple, starts: np.ndarray, tolerance: float, out: tuple, space: tuple, own: tuple
) -> None:
    x, z, constant, ns, counts, log_weights, valids = out
    shifts, L, inverse, diagonal, scales, squares = own
    total, level, step = space[2], space[4], len(space[0][0])
    k, size = len(L) - 1, len(L)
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
