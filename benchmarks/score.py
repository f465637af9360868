"""The samplers' score, computed apart from every sampler's own diagnostics."""

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy.special import ndtri
from scipy.stats import rankdata


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    """Rank-normalised split ESS of draws (chain, draw, parameter). A frozen parameter has 0."""
    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    total = split.shape[0] * half
    ranks = rankdata(split.reshape(total, -1), axis=0).reshape(split.shape)
    ess = effective_sample_size(ndtri((ranks - 0.375) / (total + 0.25)), bias=True)
    ceiling = total * np.log10(total)  # Stan's, for chains so antithetic that the sum turns over
    return np.where(ess < 0, ceiling, np.minimum(np.nan_to_num(ess), ceiling))


def least_ess(draws: np.ndarray) -> float:
    """One problem's least bulk ESS, over its parameters and their squared deviations."""
    squares = (draws - draws.mean(axis=(0, 1))) ** 2
    return float(bulk_ess(np.concatenate([draws, squares], axis=-1)).min())
