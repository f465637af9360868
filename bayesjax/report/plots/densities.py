"""A marginal's density on a grid, whatever route it came from."""

from typing import Any

import numpy as np
from scipy.stats import gaussian_kde

from bayesjax.report.named import gather, joined
from bayesjax.results.approximate import SamplePosterior

POINTS = 161


def span(post: Any, j: int, tail: float = 0.001) -> np.ndarray:
    """The central range of one problem's parameter."""
    return gather(post, lambda marginal: marginal.quantile([tail, 1 - tail]))[:, j]


def from_cdf(cdf: Any, grid: np.ndarray) -> np.ndarray:
    return np.gradient(cdf(grid), grid, edge_order=2).clip(0)


def density(post: Any, j: int, grid: np.ndarray) -> np.ndarray:
    """Of one problem's parameter. Draws are smoothed, and narrowed first to keep their variance."""
    if isinstance(post, SamplePosterior) and post.approximation.table is None:
        draws = joined(post.draws)[..., j].ravel()
        if not np.ptp(draws) > 0:
            return np.full_like(grid, np.nan)
        factor = len(draws) ** -0.2
        narrowed = draws.mean() + (draws - draws.mean()) / np.hypot(1, factor)
        return gaussian_kde(narrowed, factor)(grid)
    if j == post.k:
        return from_cdf(getattr(post, post.family.extra).cdf, grid)
    return from_cdf(lambda x: post.coef.cdf(x[:, None])[:, j], grid)
