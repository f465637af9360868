"""The commonest batch, at close to the speed of memory: few columns, no weights and no gaps.

It is the Gram path of `factor`, with the same bound, but with Cholesky's steps taken for several
problems at once. A problem that misses the bound, or holds a NaN, is left for `factor` to do.
"""

import math

import numpy as np

from bayesjax.kernels.compile import kernel, ordered_kernel
from bayesjax.kernels.factor import EPS, GRAM_TOLERANCE
from bayesjax.kernels.registers import LANES, shifted_gram

SLOTS = 72  # problems along the vector axis
# Past these the sums no longer fit in registers, or a plain running sum loses digits.
MAX_COLUMNS, MAX_ROWS = 12, 2048
# Each number of columns is compiled apart, which a smaller batch would not repay.
MIN_PROBLEMS = 2**12


def suits(count: int, n: int, k: int) -> bool:
    return count >= MIN_PROBLEMS and k <= MAX_COLUMNS and k < n <= MAX_ROWS


def factor_plain(X: np.ndarray, y: np.ndarray, out: tuple) -> np.ndarray:
    """Fill `out` as `factor_groups` does, and say for which problems that succeeded."""
    done = np.empty(len(y), bool)
    _factor(X, y, (0,) * X.shape[2], out, done)
    return done


@kernel
def _cholesky(L: np.ndarray, inverse: np.ndarray, trace: np.ndarray) -> None:
    """As `triangle.cholesky`, in place on lower triangles. A failure makes the trace NaN."""
    size, total, diagonal = len(L), np.empty(SLOTS), np.empty((len(L), SLOTS))
    trace[:] = 0
    for j in range(size):
        for s in range(SLOTS):
            diagonal[j, s] = L[j, j, s]
        for i in range(j + 1):
            for s in range(SLOTS):
                total[s] = L[j, i, s]
            for m in range(i):
                for s in range(SLOTS):
                    total[s] -= L[i, m, s] * L[j, m, s]
            for s in range(SLOTS):
                L[j, i, s] = total[s] * inverse[i, i, s] if i < j else math.sqrt(total[s])
        for s in range(SLOTS):
            inverse[j, j, s] = 1 / L[j, j, s]
            trace[s] += diagonal[j, s] * inverse[j, j, s] ** 2
        for i in range(j):
            total[:] = 0
            for m in range(i, j):
                for s in range(SLOTS):
                    total[s] -= inverse[i, m, s] * L[j, m, s]
            for s in range(SLOTS):
                inverse[i, j, s] = total[s] * inverse[j, j, s]
                trace[s] += diagonal[i, s] * inverse[i, j, s] ** 2


@ordered_kernel
def _factor(X: np.ndarray, y: np.ndarray, columns: tuple, out: tuple, done: np.ndarray) -> None:
    x, z, constant, counts, log_weights, valids = out
    n, k = X.shape[1], len(columns)
    L, inverse = np.ones((k + 1, k + 1, SLOTS)), np.zeros((k + 1, k + 1, SLOTS))
    shifts, trace = np.zeros((SLOTS, k + 1)), np.zeros(SLOTS)
    shift = np.zeros((LANES + 1) * (k + 1))
    limit = GRAM_TOLERANCE / (EPS * (2 + math.sqrt(n) / 2))
    counts[:], log_weights[:], valids[:] = n, 0.0, True
    for first in range(0, len(y), SLOTS):
        size = min(SLOTS, len(y) - first)
        for s in range(size):
            g = first + s
            centred = X[g, 0, 0] == 1
            for j in range(1, k):
                shifts[s, j] = X[g, 0, j] if centred else 0.0
            shifts[s, k] = y[g, 0] if centred else 0.0
            for j in range(k + 1):
                for lane in range(LANES):
                    shift[LANES * j + lane] = shifts[s, j]
                shift[LANES * (k + 1) + j] = shifts[s, j]
            shifted_gram(X[g], y[g], shift, L, s, columns)  # type: ignore[call-arg]
            for j in range(k):
                level, i = X[g, 0, j], 1
                while i < n and X[g, i, j] == level:
                    i += 1
                constant[g, j] = level if i == n else np.nan
            done[g] = not centred or constant[g, 0] == 1
        _cholesky(L, inverse, trace)
        for s in range(size):
            g = first + s
            done[g] &= trace[s] < limit
            for j in range(1, k + 1):
                L[j, 0, s] += L[0, 0, s] * shifts[s, j]
            for i in range(k + 1):
                z[g, i] = L[k, i, s]
                for j in range(k):
                    x[g, i, j] = L[j, i, s] if j >= i else 0.0
