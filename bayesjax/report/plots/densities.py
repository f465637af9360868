"""A marginal's density on a grid, whatever route it came from."""

from typing import Any

import numpy as np
from scipy.stats import gaussian_kde

from bayesjax.numerics.blocks import places

POINTS = 161


def span(post: Any, j: int, tail: float = 0.001) -> np.ndarray:
    """The central range of one problem's parameter."""
    return post.gathered(lambda marginal: marginal.quantile([tail, 1 - tail]))[:, j]


def from_cdf(cdf: Any, grid: np.ndarray) -> np.ndarray:
    return np.gradient(cdf(grid), grid, edge_order=2).clip(0)


def density(post: Any, j: int, grid: np.ndarray) -> np.ndarray:
    """Of one problem's parameter. Draws are smoothed, and narrowed first to keep their variance."""
    if post.form.num_draws and post.form.kept_draws is None:
        draws = post.joined(post.draws)[..., j].ravel()
        if not np.ptp(draws) > 0:
            return np.full_like(grid, np.nan)
        factor = len(draws) ** -0.2
        narrowed = draws.mean() + (draws - draws.mean()) / np.hypot(1, factor)
        return gaussian_kde(narrowed, factor)(grid)
    block, part = next(each for each in places(post.layout).items() if j < each[1].stop)
    cdf, axes = post.blocks[block.name].cdf, (1,) * len(block.shape)
    return from_cdf(
        lambda x: cdf(x.reshape(-1, *axes)).reshape(len(x), -1)[:, j - part.start], grid
    )
