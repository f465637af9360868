"""Fixed sets of points that stand for a standard Normal."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from bayesjax.numerics.arrays import Array

ROUNDS, DIRECTIONS = 100, 256


@cache
def normal_points(count: int, size: int) -> np.ndarray:
    """Evenly spread, mirrored points whose mean and covariance are those of a standard Normal."""
    from scipy.stats import qmc

    cube = qmc.Sobol(size, seed=0).random_base2((count // 2 - 1).bit_length())[: count // 2]
    half = ndtri(cube * (1 - 1e-9) + 5e-10)
    points = np.concatenate([half, -half, np.zeros((count % 2, size))])
    if count < 4 * size:
        return points / points.std(0)
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / count)).T


@cache
def shuffled_points(count: int, size: int) -> np.ndarray:
    """`normal_points` in a random order, to pair with other draws."""
    return np.random.default_rng(0).permutation(normal_points(count, size))


@cache
def even_cloud(count: int, size: int) -> np.ndarray:
    """Points that are near Normal along every direction, by the sliced Wasserstein distance.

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


@cache
def sobol_digits(count: int, size: int) -> np.ndarray:
    """`(size, count)`: the first Sobol points, unscrambled, each with its first digit in bit 0."""
    from scipy.stats import qmc

    cube = qmc.Sobol(size, scramble=False).random_base2((count - 1).bit_length())[:count]
    return reversed_bits((cube.T * 2**32).astype(np.uint32))


def reversed_bits(words: Array) -> Array:
    for step, mask in enumerate((0x55555555, 0x33333333, 0x0F0F0F0F, 0x00FF00FF, 0x0000FFFF)):
        width, low = np.uint32(2**step), np.uint32(mask)
        words = ((words >> width) & low) | ((words & low) << width)
    return words
