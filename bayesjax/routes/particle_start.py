"""Particles whose spread is close to a standard Normal's along every direction."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from bayesjax.results.approximations import normal_points

ROUNDS, DIRECTIONS = 100, 256


@cache
def even_cloud(count: int, size: int) -> np.ndarray:
    """Descend the sliced Wasserstein distance, from quasi-random points.

    A smooth kernel hardly rearranges its particles, so their quantiles owe much to their start.
    """
    points, random = normal_points(count, size), np.random.default_rng(0)
    if count < 4 * size:
        return points
    scores = ndtri((np.arange(count) + 0.5) / count)
    scores /= scores.std()
    for rate in np.linspace(1, 0.1, ROUNDS) * min(size, DIRECTIONS / 8):
        directions = random.standard_normal((DIRECTIONS, size))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        along = directions @ points.T
        wanted = scores[along.argsort().argsort()]
        points = points + rate / DIRECTIONS * (wanted - along).T @ directions
    points = points - points.mean(0)
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / count)).T
