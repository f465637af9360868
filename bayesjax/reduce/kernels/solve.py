"""Least squares from triangular factors, for the problems that are clearly well posed."""

import math

import numpy as np

from bayesjax.engine.compile import helper, kernel
from bayesjax.engine.vectors import LANES, load, repeat, root, store
from bayesjax.reduce.kernels import lanes


@kernel
def solve_flat(out: tuple, stands: np.ndarray, given: tuple, limits: tuple) -> None:
    """Fill `out` with the fields of `Solved`. Squared lengths must lie within `limits`."""
    p, k = given[1].shape[1:]
    matrices = lanes.matrices(k + 1, k + 1), lanes.matrices(k, k), lanes.matrices(k + 1, p)
    _solve(out, stands, given, limits, (matrices, lanes.matrices(5, k + 3), np.full(k + 1, p)))


@helper
def _solve(out: tuple, stands: np.ndarray, given: tuple, limits: tuple, space: tuple) -> None:
    mix, kept, lengths, unit, identified, rank, log_det, condition, extreme = out[0]
    coef, rss, total, terms, finite = out[1]
    x, px, tolerance, y, py = given
    (L, inverse, block), (scales, squares, norms, solved, sums), reach = space
    p, k = px.shape[1:]
    for first in range(0, len(stands), LANES):
        number = min(LANES, len(stands) - first)
        reach[:k] = 0
        for s in range(number):
            g = first + s
            a, b = min(g, len(x) - 1), min(g, len(y) - 1)
            for i in range(k):
                sign = math.copysign(1.0, x[a, i, i])
                L[k, i, s] = sign * y[b, i]
                for j in range(i, k):
                    L[j, i, s] = sign * x[a, i, j]
            L[k, k, s] = abs(y[b, k])
            a, b = min(g, len(px) - 1), min(g, len(py) - 1)
            for i in range(p):
                block[k, i, s] = py[b, i]
                for j in range(k):
                    block[j, i, s] = px[a, i, j]
                    if i >= reach[j] and px[a, i, j] != 0:
                        reach[j] = i + 1
        if p:
            for j in range(1, k):
                reach[j] = max(reach[j], reach[j - 1])
            lanes.reflect(L, block, reach)
        row = (k + 1) * LANES
        for j in range(k + 1):
            store(norms, j * LANES, lanes.dot(L, j * row, L, j * row, j + 1))
            store(scales, j * LANES, repeat(1.0) / load(L, j * (row + LANES)))
        lanes.invert(L, scales, inverse, squares)
        size = load(norms, k * LANES)
        for i in range(k):
            value = lanes.dot(inverse, i * (k + 1) * LANES, L, k * row + i * LANES, k - i)
            store(solved, i * LANES, value)
            size += load(norms, i * LANES) * value * value
        store(sums, 0, root(size))
        store(sums, LANES, root(lanes.dot(norms, 0, squares, 0, k)))
        for i in range(0, k * LANES, LANES):
            store(squares, i, root(load(squares, i)))
        for s in range(number):
            g = first + s
            sound = tolerance[min(g, len(tolerance) - 1)] * sums[1, s] < 0.5
            # One logarithm serves as many pivots as cannot overflow together.
            product, logs = 1.0, 0.0
            fits = norms[k, s] < limits[2]
            for i in range(k):
                sound &= limits[0] < norms[i, s] < limits[1]
                unit[g, i], identified[g, i] = squares[i, s], True
                coef[g, i] = solved[i, s] if fits else 0.0
                product *= L[i, i, s]
                if not 1e-100 < product < 1e100:
                    product, logs = 1.0, logs + math.log(product)
            stands[g], finite[g], extreme[g] = sound, fits, False
            rank[g], log_det[g], condition[g] = k, logs + math.log(product), sums[1, s]
            rss[g], total[g], terms[g] = (
                (L[k, k, s] ** 2, norms[k, s], sums[0, s]) if fits else (0.0, 0.0, 0.0)
            )
            for i in range(mix.shape[1]):
                kept[g, i], lengths[g, i] = True, math.sqrt(norms[i, s])
                for j in range(k):
                    mix[g, i, j] = inverse[i, j, s]


@kernel
def add_row(out: tuple, stands: np.ndarray, old: tuple, given: tuple, max_leverage: float) -> None:
    """The twin of `running._with_row`, on the arrays that it lists."""
    _add_row(out, stands, (old, given, max_leverage), np.zeros((3, given[0].shape[1])))


@helper
def _add_row(out: tuple, stands: np.ndarray, given: tuple, space: np.ndarray) -> None:
    (mix, lengths, unit, coef, scalars), (old, (x, y), max_leverage) = out, given
    k, (along, keep, take) = x.shape[1], space
    for g in range(len(stands)):
        root, squares, means, before = old[0][g], old[1][g], old[2][g], old[3][g]
        error, total = np.float64(y[g]), 1.0
        for j in range(k):
            along[j] = 0
        for i in range(k):
            value = np.float64(x[g, i])
            error -= value * means[i]
            for j in range(k):
                along[j] += value * root[i, j]
        for j in range(k):
            more = total + along[j] ** 2
            keep[j], take[j], total = total / more, along[j] / total, more
        for j in range(k):
            keep[j] = math.sqrt(keep[j])
        condition = terms = 0.0
        for i in range(k):
            gain = variance = 0.0
            for j in range(i):
                mix[g, i, j] = 0
            for j in range(np.uintp(i), np.uintp(k)):
                value = (root[i, j] - gain * take[j]) * keep[j]
                gain += root[i, j] * along[j]
                mix[g, i, j] = value
                variance += value * value
            square = np.float64(squares[i]) ** 2 + np.float64(x[g, i]) ** 2
            mean = means[i] + gain * error / total
            lengths[g, i], unit[g, i], coef[g, i] = math.sqrt(square), math.sqrt(variance), mean
            condition, terms = condition + square * variance, terms + square * mean * mean
        size = before[2] + np.float64(y[g]) ** 2
        scalars[g, 0], scalars[g, 1] = before[0] + math.log(total) / 2, before[1] + error**2 / total
        scalars[g, 2], scalars[g, 3] = size, math.sqrt(condition)
        scalars[g, 4], stands[g] = math.sqrt(terms + size), total < max_leverage
