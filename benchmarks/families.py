"""Each family's distribution of a response, by SciPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit

FAMILIES = (
    *("gaussian", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial"),
    *("gamma", "beta", "ordinal", "heteroscedastic"),
)
EXTRA = {"gaussian": "sigma", "student_t": "sigma", "ordinal": "cutpoints"}
EXTRA |= dict.fromkeys(("negative_binomial", "gamma", "beta"), "dispersion")
STUDENT_DF = 4


@dataclass(frozen=True)
class Levels:
    """The cumulative logit on 0, 1 and so on, with the cutpoints along a last axis."""

    eta: np.ndarray
    cutpoints: np.ndarray

    def logpmf(self, y: np.ndarray) -> np.ndarray:
        below = expit(self.cutpoints - self.eta[..., None])
        shares = np.diff(below, prepend=0, append=1)
        return np.log(np.sum(shares * (y[..., None] == np.arange(shares.shape[-1])), axis=-1))

    def rvs(self, shape: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        latent = self.eta + random_state.logistic(size=shape)
        return np.sum(self.cutpoints < latent[..., None], axis=-1)


def response(family: str, eta: np.ndarray, extra: Any = None, trials: Any = None) -> Any:
    """Given the linear predictor, and any sigma, dispersion or cutpoints."""
    return {
        "gaussian": lambda: stats.norm(eta, extra),
        "student_t": lambda: stats.t(STUDENT_DF, eta, extra),
        "bernoulli": lambda: stats.bernoulli(expit(eta)),
        "binomial": lambda: stats.binom(trials, expit(eta)),
        "poisson": lambda: stats.poisson(np.exp(eta)),
        "negative_binomial": lambda: stats.nbinom(extra, extra / (extra + np.exp(eta))),
        "gamma": lambda: stats.gamma(extra, 0, np.exp(eta) / extra),
        "beta": lambda: stats.beta(extra * expit(eta), extra * expit(-eta)),
        "ordinal": lambda: Levels(eta, extra),
        "heteroscedastic": lambda: stats.norm(eta, extra),
    }[family]()


def log_density(distribution: Any, y: np.ndarray) -> np.ndarray:
    return distribution.logpmf(y) if hasattr(distribution, "logpmf") else distribution.logpdf(y)
