"""R-hat and effective sample sizes from one sort of each parameter's draws.

The folded ranks come from merging the sorted draws outwards from their median, and
autocovariances are summed lag by lag, because well-mixed chains need only the first few.
"""

import math

import numpy as np

from bayesjax.engine.compile import helper, kernel, reordering


@reordering
def _centre(x: np.ndarray) -> tuple[float, float]:
    """Centre each half-chain in place; return the mean biased variance and the means' variance."""
    halves, n = x.shape
    squares = total = total_squares = 0.0
    for c in range(halves):
        mean = 0.0
        for i in range(n):
            mean += x[c, i]
        mean /= n
        for i in range(n):
            x[c, i] -= mean
            squares += x[c, i] * x[c, i]
        total, total_squares = total + mean, total_squares + mean * mean
    return squares / x.size, max(total_squares - total * total / halves, 0.0) / (halves - 1)


@reordering
def _autocovariance(x: np.ndarray, lag: int) -> float:
    total = 0.0
    for c in range(len(x)):
        early, late = x[c, : x.shape[1] - lag], x[c, lag:]
        for i in range(len(late)):
            total += early[i] * late[i]
    return total / x.size


@reordering
def _rhat_and_ess(x: np.ndarray, with_ess: bool) -> tuple[float, float]:
    n = x.shape[1]
    variance, between = _centre(x)
    within, total = variance * n / (n - 1), variance + between
    rhat = math.sqrt(between / within + (n - 1) / n)
    if not (with_ess and total > 0):
        return rhat, np.nan
    even = 1.0
    pair = lowest = even + 1 - (within - _autocovariance(x, 1)) / total
    summed, lag = 0.0, 2
    while lag < n - 2 and pair > 0:
        lowest = min(lowest, pair)
        summed += lowest
        even = 1 - (within - _autocovariance(x, lag)) / total
        pair = even + 1 - (within - _autocovariance(x, lag + 1)) / total
        lag += 2
    tau = 2 * summed - 1 + (even if even > 0 or pair >= 0 else 0.0)
    return rhat, x.size / max(tau, 1 / math.log10(x.size))


@helper
def _score(ordered: np.ndarray, order: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    first = 0
    for last in range(1, len(order) + 1):
        if last == len(order) or ordered[last] != ordered[first]:
            for i in range(first, last):
                out[np.uintp(order[i])] = scores[first + last]
            first = last


@helper
def _quantile(ordered: np.ndarray, q: float) -> float:
    position = q * (len(ordered) - 1)
    below = int(position)
    return ordered[below] + (position - below) * (ordered[below + 1] - ordered[below])


@kernel
def measure_sorted(
    series: np.ndarray, orders: np.ndarray, halves: int, scores: np.ndarray, out: np.ndarray
) -> None:
    """Fill each row of `out` with R-hat, bulk ESS and tail ESS. `orders` sorts each series."""
    length = series.shape[1]
    ordered, folded, flat = np.empty(length), np.empty(length), np.empty(length)
    fold_order, work = np.empty_like(orders[0]), flat.reshape(halves, -1)
    for s in range(len(series)):
        x, order = series[s], orders[s]
        for i in range(length):
            ordered[i] = x[np.uintp(order[i])]
        if not 0 < ordered[-1] - ordered[0] < math.inf:
            out[s] = np.nan
            continue
        _score(ordered, order, scores, flat)
        rhat, bulk = _rhat_and_ess(work, True)

        down, up = length // 2 - 1, length // 2
        middle = (ordered[down] + ordered[up]) / 2
        for i in range(length):
            left = middle - ordered[down] if down >= 0 else math.inf
            right = ordered[up] - middle if up < length else math.inf
            go_down = left <= right
            folded[i], fold_order[i] = min(left, right), order[down if go_down else up]
            down, up = down - go_down, up + (not go_down)
        _score(folded, fold_order, scores, flat)
        out[s, 0], out[s, 1] = np.fmax(rhat, _rhat_and_ess(work, False)[0]), bulk

        out[s, 2] = np.nan
        for q in (0.05, 0.95):
            edge = _quantile(ordered, q)
            for i in range(length):
                flat[i] = x[i] <= edge
            out[s, 2] = np.fmin(out[s, 2], _rhat_and_ess(work, True)[1])
