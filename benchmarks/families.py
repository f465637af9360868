"""Each family's distribution of a response, by SciPy."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit

FAMILIES = ("gaussian", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial")
EXTRA = {"gaussian": "sigma", "student_t": "sigma", "negative_binomial": "dispersion"}
STUDENT_DF = 4


def response(family: str, eta: np.ndarray, extra: Any = None, trials: Any = None) -> Any:
    """Given the linear predictor, and sigma or the dispersion where the family has one."""
    return {
        "gaussian": lambda: stats.norm(eta, extra),
        "student_t": lambda: stats.t(STUDENT_DF, eta, extra),
        "bernoulli": lambda: stats.bernoulli(expit(eta)),
        "binomial": lambda: stats.binom(trials, expit(eta)),
        "poisson": lambda: stats.poisson(np.exp(eta)),
        "negative_binomial": lambda: stats.nbinom(extra, extra / (extra + np.exp(eta))),
    }[family]()


def log_density(distribution: Any, y: np.ndarray) -> np.ndarray:
    return distribution.logpmf(y) if hasattr(distribution, "logpmf") else distribution.logpdf(y)
