"""Many responses against one design's orthonormal basis."""

import math
from typing import Any

import numpy as np

from bayesjax.engine.compile import helper, kernel, reordering

# |y|^2 - |z|^2 is taken as the residual only while it keeps this share of |y|^2, and so 12 digits.
MIN_RESIDUAL_SHARE = 1e-3
# Basis vectors handled in one pass over a response; the basis is padded to a multiple of it.
PANEL = 8


@helper
def _less(value: float, shift: float) -> float:
    """Apart, so that the sums that use it cannot be rearranged to subtract the shift last."""
    return value - shift


@reordering
def _project(
    Y: np.ndarray, weights: np.ndarray, basis: np.ndarray, ones: float, out: np.ndarray
) -> None:
    """Fill each row of `out` with a response's column of R; NaN if the response is not finite.

    The rows of `basis` are the orthonormal vectors times sqrt(w). `ones` is the first coordinate
    of a response of all ones where that lies along the first of them, so that responses can be
    centred, and otherwise 0.
    """
    n, k = Y.shape[1], out.shape[1] - 1
    z = np.empty(len(basis))
    for r in range(len(Y)):
        shift, total = Y[r, 0] if ones else 0.0, 0.0
        for j in range(0, len(basis), PANEL):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = total = 0.0
            for i in range(n):
                y = _less(Y[r, i], shift)
                s0, s1 = s0 + basis[j, i] * y, s1 + basis[j + 1, i] * y
                s2, s3 = s2 + basis[j + 2, i] * y, s3 + basis[j + 3, i] * y
                s4, s5 = s4 + basis[j + 4, i] * y, s5 + basis[j + 5, i] * y
                s6, s7 = s6 + basis[j + 6, i] * y, s7 + basis[j + 7, i] * y
                total += weights[i] * y * y
            for lane, value in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                z[j + lane] = value
        rss = total
        for j in range(k):
            out[r, j] = z[j]
            rss -= z[j] * z[j]
        if not rss > MIN_RESIDUAL_SHARE * total:
            rss = 0.0
            for i in range(n):
                fitted = 0.0
                for j in range(k):
                    fitted += z[j] * basis[j, i]
                rss += weights[i] * (_less(Y[r, i], shift) - fitted / weights[i]) ** 2
        out[r, k] = math.sqrt(rss)
        out[r, 0] += shift * ones


@kernel
def project(*given: Any) -> None:
    _project(*given)
