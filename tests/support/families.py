"""Every family beside SciPy's distribution of its response. A new family is one line here."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats
from scipy.special import expit

import bayesjax as bj


@dataclass
class Levels:
    """The cumulative logit on the levels 1 to 4, with as much of SciPy's interface as tests use."""

    eta: np.ndarray
    cutpoints: list

    def cdf(self, y):
        return np.select(
            [y < 1, y < 2, y < 3, y < 4], [0, *(expit(c - self.eta) for c in self.cutpoints)], 1
        )

    def logpmf(self, y):
        return np.log(self.cdf(y) - self.cdf(y - 1))

    def ppf(self, q):
        return 1 + sum(self.cdf(np.float64(level)) < q for level in (1, 2, 3))


def normal(eta, own):
    return stats.norm(eta, own[0])


def negative_binomial(eta, own):
    return stats.nbinom(own[0], own[0] / (own[0] + np.exp(eta)))


def beta(eta, own):
    return stats.beta(own[0] * expit(eta), own[0] * expit(-eta))


@dataclass
class Case:
    """`own` are the true values of the parameters after the two that make eta."""

    family: object
    response: object  # SciPy's distribution, from eta and those parameters
    own: tuple = ()
    options: dict = field(default_factory=dict)  # of a table's fit, and of the command


# As many rows as `check_family` and a padded group have, so that all share compiled programs.
X = np.random.default_rng(0).normal(size=(128, 3))
COEF, TRIALS = np.array([0.6, -0.4]), 12
CASES = {
    "gaussian": Case("gaussian", normal, (1.5,)),
    "student_t": Case("student_t", lambda eta, own: stats.t(4, eta, own[0]), (1.5,)),
    "bernoulli": Case("bernoulli", lambda eta, _: stats.bernoulli(expit(eta))),
    "binomial": Case(
        "binomial", lambda eta, _: stats.binom(TRIALS, expit(eta)), (), {"trials": "n"}
    ),
    "poisson": Case("poisson", lambda eta, _: stats.poisson(np.exp(eta))),
    "negative_binomial": Case("negative_binomial", negative_binomial, (1.0,)),
    "gamma": Case("gamma", lambda eta, own: stats.gamma(own[0], 0, np.exp(eta) / own[0]), (3.0,)),
    "beta": Case("beta", beta, (8.0,)),
    "ordinal": Case(bj.Ordinal([1, 2, 3, 4]), Levels, (-1.0, 0.2, 1.0)),
    "heteroscedastic": Case(
        bj.Heteroscedastic(1),
        lambda eta, own: stats.norm(eta, np.exp(own[0] * X[:, 2])),
        (0.4,),
        {"sigma": "~ 0 + c"},
    ),
}


def arguments(name):
    """For `bj.fit`, with one problem."""
    case = CASES[name]
    y = case.response(X[:, :2] @ COEF, case.own).ppf(np.random.default_rng(1).random(len(X)))
    trials = {"trials": np.full(len(X), TRIALS)} if "trials" in case.options else {}
    return {
        "X": X[None, :, : 2 + ("sigma" in case.options)],
        "y": y * 1.0,
        "family": case.family,
    } | trials


def responses(name, parameters):
    """SciPy's distribution of every row's response, for each of `(draws, parameters)`."""
    return CASES[name].response(
        parameters[:, :2] @ X[:, :2].T, list(parameters[:, 2:].T[..., None])
    )
