"""Simulation-based calibration (Talts et al., arXiv 1804.06788).

When parameters come from the prior and data from them, the true value's rank among posterior
draws is uniform. The log likelihood is ranked too, since a route that ignored the data and
returned the prior would pass on the parameters alone.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy import stats

import bayesjax as bj
from benchmarks import problems
from benchmarks.families import EXTRA, FAMILIES, log_density, response
from benchmarks.options import Options
from benchmarks.routes import fit_by
from benchmarks.timing import Row

K = 3
ROWS = (3, 8, 20, 40)
RARE_OFFSET = -4.0  # a third of the problems have events about once in fifty rows
LOG_EXTRA = (0.5, 0.5)  # the prior mean and sd of log sigma or of the log dispersion
# A share with a small dispersion and a rare offset would round to 0, so beta has neither.
LOG_BETA_DISPERSION = (3.5, 0.5)
SETTINGS = {"ordinal": bj.Ordinal(range(3)), "heteroscedastic": bj.Heteroscedastic(1)}
DRAWS, BINS = 99, 10
LEAST_P = 1e-4  # a full run makes about 50 tests for each route
LEAST_OK = 0.99


@dataclass(frozen=True)
class Simulation:
    """Problems drawn from the prior. Parameters are (problems, draws, ...), with one true draw."""

    family: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    trials: np.ndarray
    coef: np.ndarray
    extra: np.ndarray

    def fit(self, route: str) -> Any:
        name = EXTRA.get(self.family)
        own = (
            dist.Normal(0.0, 1.0)
            if name == "cutpoints"
            else dist.LogNormal(*_log_extra(self.family))
        )
        extra = {name: own} if name else {}
        return fit_by(
            route,
            self.X,
            self.y,
            prior=bj.Independent(dist.Normal(0.0, 1.0), **extra),
            family=SETTINGS.get(self.family, self.family),
            weights=self.weights,
            offset=self.offset,
            trials=self.trials if self.family == "binomial" else None,
        )

    def responses(self, coef: np.ndarray, extra: np.ndarray) -> Any:
        """Their distribution, (problems, draws, rows), at weights of 1."""
        eta = coef @ self.X.mT + self.offset[:, None]
        if self.family == "heteroscedastic":
            log_sigma = coef[..., -1:] * self.X[:, None, :, -1]
            return response(self.family, eta - log_sigma, np.exp(log_sigma))
        return response(self.family, eta, extra[:, :, None], self.trials[:, None])

    def log_likelihood(self, coef: np.ndarray, extra: np.ndarray) -> np.ndarray:
        each = log_density(self.responses(coef, extra), self.y[:, None])
        return np.sum(each, axis=-1, where=self.weights[:, None] > 0)


def _log_extra(family: str) -> tuple[float, float]:
    return LOG_BETA_DISPERSION if family == "beta" else LOG_EXTRA


def calibration(options: Options) -> list[Row]:
    count = options.count(1000)
    return [calibrate(route, family, count) for family in FAMILIES for route in options.routes]


def simulate(family: str, count: int) -> Simulation:
    rng, n = np.random.default_rng(0), max(ROWS)
    simulation = Simulation(
        family,
        X=problems.design(rng, (count, n, K), correlation=0.5),
        y=np.empty((count, n)),
        weights=(np.arange(n) < rng.choice(ROWS, (count, 1))).astype(float),
        offset=np.where(rng.random((count, 1)) < 1 / 3, RARE_OFFSET, np.zeros(n)),
        trials=rng.integers(1, 20, (count, n)),
        coef=rng.standard_normal((count, 1, K)),
        extra=rng.lognormal(*_log_extra(family), (count, 1)),
    )
    if family == "ordinal":  # its cutpoints take the intercept's place
        simulation.X[..., 0] = rng.standard_normal((count, n))
        simulation = replace(simulation, extra=np.sort(rng.standard_normal((count, 1, 2))))
    elif family == "beta":
        simulation = replace(simulation, X=simulation.X / 2, offset=0 * simulation.offset)
    truth = simulation.responses(simulation.coef, simulation.extra)
    simulation.y[:] = truth.rvs((count, 1, n), random_state=rng)[:, 0]
    return simulation


def calibrate(route: str, family: str, count: int) -> Row:
    simulation = simulate(family, count)
    post = simulation.fit(route)
    draws = post.sample(1, DRAWS)
    extra = getattr(draws, EXTRA[family]) if family in EXTRA else None
    least_p, share_ok = least_p_value(simulation, draws.coef, extra), float(post.ok.mean())
    return {
        "name": f"{route} {family}",
        "problems": count,
        "share_ok": share_ok,
        "least_p_value": least_p,
        "passed": share_ok >= LEAST_OK and least_p >= LEAST_P,
    }


def least_p_value(truth: Simulation, coef: np.ndarray, extra: np.ndarray | None) -> float:
    """Of chi-squared tests that each quantity's rank among `DRAWS` draws is uniform."""
    below = list(np.moveaxis(coef < truth.coef, -1, 0))
    if extra is not None:
        below += list(np.moveaxis(np.atleast_3d(extra < truth.extra), -1, 0))
    drawn = truth.log_likelihood(coef, truth.extra if extra is None else extra)
    below.append(drawn < truth.log_likelihood(truth.coef, truth.extra))
    bins = (np.bincount(each.sum(axis=1) * BINS // (DRAWS + 1), minlength=BINS) for each in below)
    return min(float(stats.chisquare(counts).pvalue) for counts in bins)
