"""Least squares from triangular factors, for the problems that are clearly well posed."""

import math

import numpy as np

from bayesjax.kernels.compile import ordered_kernel

# Far inside the limits at which any status is set, so that the reference decides all near cases.
MAX_CONDITION = 1e8
SMALLEST, LARGEST = 1e-200, 1e200


@ordered_kernel
def _invert(x: np.ndarray, root: np.ndarray, squares: np.ndarray, unit: np.ndarray) -> bool:
    """Fill the inverse of x, its squared column lengths and the inverse's row lengths."""
    k = x.shape[1]
    condition, in_range = 0.0, True
    for j in range(k):
        scale = 1 / x[j, j]
        root[j, j] = scale
        length = x[j, j] * x[j, j]
        for i in range(j):
            total = 0.0
            for m in range(np.uintp(i), np.uintp(j)):
                total -= root[i, m] * x[m, j]
            root[i, j] = total * scale
            length += x[i, j] * x[i, j]
        squares[j] = length
        in_range &= SMALLEST < length < LARGEST
    for i in range(k):
        total = 0.0
        for j in range(np.uintp(i), np.uintp(k)):
            total += root[i, j] * root[i, j]
        unit[i] = math.sqrt(total)
        condition += squares[i] * total
    return in_range and condition < MAX_CONDITION**2


@ordered_kernel
def solve_flat(x: np.ndarray, y: np.ndarray, df: np.ndarray, out: tuple) -> None:
    """Fill `out` with coefficients, their scale per unit of noise, s, and whether all is clear.

    `x` and `df` hold one entry for each problem, or one for all.
    """
    coef, unit, scale, clear = out
    k = x.shape[2]
    root, squares = np.zeros((k, k)), np.zeros(k)
    sound = False
    for g in range(len(y)):
        if g < len(x):
            sound = _invert(x[g], root, squares, unit[g])
        rss = terms = y[g, k] * y[g, k]
        for i in range(k):
            total = 0.0
            for j in range(np.uintp(i), np.uintp(k)):
                total += root[i, j] * y[g, j]
            coef[g, i] = total
            terms += squares[i] * total * total + y[g, i] * y[g, i]
        free = df[min(g, len(df) - 1)]
        scale[g] = math.sqrt(rss / free)
        clear[g] = sound and free > 0 and SMALLEST < terms < min(rss * MAX_CONDITION**2, LARGEST)
