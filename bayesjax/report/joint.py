"""Distances between joint distributions, which marginals can hide."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist, pdist

from bayesjax.numerics.directions import whitened_errors

# From a route's draws and the reference's, both `(problems, draws, parameters)`.
Stein = Callable[[np.ndarray, np.ndarray], np.ndarray]
# A direction with less of the variance than this is fixed by the others, as in a simplex.
LEAST_VARIANCE = 1e-10


def whitening(draws: np.ndarray) -> np.ndarray:
    """`(parameters, rank)`: what gives one problem's draws a unit covariance."""
    sd = draws.std(0)
    sd = np.where(sd > 0, sd, np.inf)
    standard = (draws - draws.mean(0)) / sd
    variances, axes = np.linalg.eigh(standard.T @ standard / len(draws))
    kept = variances > LEAST_VARIANCE
    return axes[:, kept] / np.sqrt(variances[kept]) / sd[:, None]


def joint_errors(draws: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`whitened_errors` for one problem; 0 if it has no draws, or only one direction."""
    # Draws among weighted points repeat, and are then worth no more than those points.
    own, reference = (a[: len(np.unique(a, axis=0))] for a in (draws, reference))
    if not np.isfinite(own).all() or (to := whitening(reference)).shape[1] < 2:
        return np.zeros(2)
    return whitened_errors(*((a - reference.mean(0)) @ to for a in (own, reference)))


def _within(x: np.ndarray) -> float:
    return 2 * pdist(x).sum() / len(x) ** 2


class JointDistances:
    """From the reference's draws, in coordinates where those have a unit covariance.

    The energy distance is the root of 2 E|X - Y| - E|X - X'| - E|Y - Y'|, over the two sets.
    """

    def __init__(self, anchors: np.ndarray, stein: Stein | None) -> None:
        self.anchors, self.stein, self.maps = anchors, stein, list(map(whitening, anchors))
        self.white = [each @ to for each, to in zip(anchors, self.maps, strict=True)]
        self.within = list(map(_within, self.white))

    def _energy(self, problem: int, draws: np.ndarray) -> float:
        if not np.isfinite(draws).all():
            return np.nan
        x = draws @ self.maps[problem]
        square = 2 * cdist(x, self.white[problem]).mean() - _within(x) - self.within[problem]
        return max(square, 0) ** 0.5

    def of(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        found = {"energy": np.array([self._energy(*each) for each in enumerate(draws)])}
        return found if self.stein is None else found | {"ksd": self.stein(draws, self.anchors)}
