"""Simulation-based calibration (Talts et al., arXiv 1804.06788).

When parameters come from the prior and data from them, the true value's rank among posterior
draws is uniform. The log likelihood is ranked too, since a route that ignored the data and
returned the prior would pass on the parameters alone.
"""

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
DRAWS, BINS = 99, 10
LEAST_P = 1e-4  # a full run makes about 60 tests
LEAST_OK = 0.99


def calibration(options: Options) -> list[Row]:
    count = options.count(1000)
    return [calibrate(route, family, count) for family in FAMILIES for route in options.routes]


def calibrate(route: str, family: str, count: int) -> Row:
    rng = np.random.default_rng(0)
    X = problems.design(rng, (count, max(ROWS), K), correlation=0.5)
    used = np.arange(max(ROWS)) < rng.choice(ROWS, (count, 1))
    offset = np.where(rng.random((count, 1)) < 1 / 3, RARE_OFFSET, 0.0) * np.ones(max(ROWS))
    trials = rng.integers(1, 20, used.shape)
    coef, extra = rng.standard_normal((count, 1, K)), rng.lognormal(0.5, 0.5, (count, 1))

    def given(coef: np.ndarray, extra: np.ndarray) -> object:
        """The responses' distribution, (problems, draws, rows)."""
        return response(family, coef @ X.mT + offset[:, None], extra[..., None], trials[:, None])

    def log_likelihood(coef: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.sum(log_density(given(coef, extra), y), axis=-1, where=used[:, None])

    y = given(coef, extra).rvs(random_state=rng).reshape(count, 1, -1)
    name = EXTRA.get(family)
    prior = bj.Independent(
        dist.Normal(0.0, 1.0), **{name: dist.LogNormal(0.5, 0.5)} if name else {}
    )
    columns = {
        "weights": used,
        "offset": offset,
        "trials": trials if family == "binomial" else None,
    }
    post = fit_by(route, X, y[:, 0], prior=prior, family=family, **columns)

    draws = post.sample(1, DRAWS)
    extras = getattr(draws, name) if name else extra
    below = [*np.moveaxis(draws.coef < coef, -1, 0), *([extras < extra] if name else [])]
    below.append(log_likelihood(draws.coef, extras) < log_likelihood(coef, extra))
    least_p = min(uniformity(each.sum(axis=1)) for each in below)
    share_ok = float(post.ok.mean())
    return {
        "name": f"{route} {family}",
        "problems": count,
        "share_ok": share_ok,
        "least_p_value": least_p,
        "passed": share_ok >= LEAST_OK and least_p >= LEAST_P,
    }


def uniformity(ranks: np.ndarray) -> float:
    """The chi-squared p-value for ranks from 0 to `DRAWS` being uniform."""
    return float(stats.chisquare(np.bincount(ranks * BINS // (DRAWS + 1), minlength=BINS)).pvalue)
