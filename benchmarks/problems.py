"""Simulated batches of regressions, from fixed seeds."""

import numpy as np
from scipy.special import expit

Batch = tuple[np.ndarray, np.ndarray]  # X (problems, n, k) and y (problems, n)
# (n, k), and how many problems of each are made.
SHAPES = {(20, 2): 200_000, (100, 8): 40_000, (200, 16): 10_000, (1000, 64): 400}


def design(
    rng: np.random.Generator, shape: tuple[int, ...], correlation: float = 0.0, shift: float = 0.0
) -> np.ndarray:
    """An intercept, then equally correlated Normal predictors of sd 1 and mean `shift`."""
    X = rng.standard_normal(shape)
    if correlation:
        X[..., 1:] *= np.sqrt(1 - correlation)
        X[..., 1:] += np.sqrt(correlation) * X[..., :1]
    X += shift
    X[..., 0] = 1.0
    return X


def linear(problems: int, n: int, k: int, correlation: float = 0.0, shift: float = 0.0) -> Batch:
    """Coefficients Normal(0, 0.5) and noise of sd 1."""
    rng = np.random.default_rng(0)
    X = design(rng, (problems, n, k), correlation, shift)
    return X, _predictor(rng, X) + rng.standard_normal((problems, n))


def logistic(problems: int, n: int, k: int, correlation: float = 0.0) -> Batch:
    """Coefficients Normal(0, 0.5) and responses of 0 or 1."""
    rng = np.random.default_rng(0)
    X = design(rng, (problems, n, k), correlation)
    return X, rng.binomial(1, expit(_predictor(rng, X))).astype(float)


def ragged(rows: int, groups: int, k: int) -> dict[str, np.ndarray]:
    """Shuffled columns `group`, `x1`... and `y`, for groups of log-normal size."""
    rng = np.random.default_rng(0)
    share = rng.lognormal(0.0, 1.0, groups)
    sizes = 1 + rng.multinomial(rows - groups, share / share.sum())
    group = rng.permutation(np.repeat(np.arange(groups), sizes))
    coef = rng.normal(0.0, 0.5, (k, groups))
    columns = {"group": group, "y": coef[0, group] + rng.standard_normal(rows)}
    for j in range(1, k):
        columns[f"x{j}"] = x = rng.standard_normal(rows)
        columns["y"] += coef[j, group] * x
    return columns


def _predictor(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    return np.einsum("pnk,pk->pn", X, rng.normal(0.0, 0.5, (len(X), X.shape[-1])))
