"""Many responses against one design's orthonormal basis."""

import math

import numpy as np

from bayesjax.kernels.compile import kernel, ordered_kernel

# |y|^2 - |z|^2 is taken as the residual only while it keeps this share of |y|^2, and so 12 digits.
MIN_RESIDUAL_SHARE = 1e-3
# Basis vectors handled in one pass over a response; the basis is padded to a multiple of it.
PANEL = 4


@kernel
def _coordinates(y: np.ndarray, basis: np.ndarray, z: np.ndarray) -> float:
    """Fill `z` with `basis @ y`, and return the length of what is left. Overwrites `y`."""
    total = explained = 0.0
    for j in range(0, len(basis), PANEL):
        s0 = s1 = s2 = s3 = total = 0.0
        for i in range(len(y)):
            s0, s1 = s0 + basis[j, i] * y[i], s1 + basis[j + 1, i] * y[i]
            s2, s3 = s2 + basis[j + 2, i] * y[i], s3 + basis[j + 3, i] * y[i]
            total += y[i] * y[i]
        z[j], z[j + 1], z[j + 2], z[j + 3] = s0, s1, s2, s3
        explained += s0 * s0 + s1 * s1 + s2 * s2 + s3 * s3
    rss = total - explained
    if not rss > MIN_RESIDUAL_SHARE * total:
        for j in range(len(basis)):
            along = z[j]
            for i in range(len(y)):
                y[i] -= along * basis[j, i]
        rss = 0.0
        for i in range(len(y)):
            rss += y[i] * y[i]
    return math.sqrt(rss)


@ordered_kernel
def project(
    Y: np.ndarray, root: np.ndarray, basis: np.ndarray, ones: float, out: np.ndarray
) -> None:
    """Fill each row of `out` with a response's column of R; NaN if the response is not finite.

    `root` is sqrt(w). `ones` is the first coordinate of a response of all ones where that lies
    along the first basis vector, so that responses can be centred, and otherwise 0.
    """
    k = out.shape[1] - 1
    y, z = np.empty(Y.shape[1]), np.empty(len(basis))
    for r in range(len(Y)):
        shift = Y[r, 0] if ones else 0.0
        for i in range(len(y)):
            y[i] = (Y[r, i] - shift) * root[i]
        out[r, k] = _coordinates(y, basis, z)
        for j in range(k):
            out[r, j] = z[j]
        out[r, 0] += shift * ones
