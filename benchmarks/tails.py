"""How good the default route's very small probabilities are, against quadrature."""

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import log_expit, log_ndtr, logsumexp

import bayesjax as bj
from benchmarks import problems
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.timing import Row

FAR = np.log(1e-4)


def log_tail_by_quadrature(family: str, x: np.ndarray, y: np.ndarray, post: object) -> float:
    """log P(slope < 0) under Normal(0, 2.5) priors, for one problem with an intercept."""
    mean, sd = post.coef.mean, post.coef.sd

    def log_mass(slopes: np.ndarray) -> float:
        intercepts = np.linspace(min(mean[0], 0) - 6, max(mean[0], 0) + 6, 1200)
        eta = intercepts[:, None, None] + slopes[None, :, None] * x
        rows = y * eta - np.exp(eta) if family == "poisson" else log_expit((2 * y - 1) * eta)
        prior = stats.norm.logpdf(intercepts, 0, 2.5)[:, None] + stats.norm.logpdf(slopes, 0, 2.5)
        return logsumexp(logsumexp(rows.sum(-1) + prior, 0), b=np.abs(np.gradient(slopes)))

    below = log_mass(-sd[1] * np.geomspace(1e-5, 10, 100))
    return below - log_mass(mean[1] + sd[1] * np.linspace(-8, 8, 100))


def _row(name: str, found: np.ndarray, true: np.ndarray) -> Row:
    """Both are logs of probabilities."""
    far = (true < FAR) & np.isfinite(true)
    ratio = (found - true)[far] / np.log(10)
    row = {"name": name, "far": int(far.sum()), "least_log10": float(true[far].min() / np.log(10))}
    row |= {"median_factor": float(10 ** np.median(abs(ratio)))}
    row |= {"log10_ratio_least": float(ratio.min()), "log10_ratio_most": float(ratio.max())}
    return row | {"rank_correlation": float(stats.spearmanr(found[far], true[far])[0])}


def tails(options: Options) -> list[Row]:
    rng, rows, count = np.random.default_rng(0), [], options.count(60)
    X = problems.design(rng, (count, 60, 2))
    eta = 0.5 + X[..., 1] * rng.uniform(0.5, 4, (count, 1))
    data = {
        "bernoulli": 1.0 * (eta > rng.logistic(size=eta.shape)),
        "poisson": rng.poisson(np.exp(eta / 3)),
    }
    for family, y in data.items():
        post = fit(X, y, bj.Independent(dist.Normal(0.0, 2.5)), family)
        true = np.array(
            [log_tail_by_quadrature(family, X[i, :, 1], y[i], post[i]) for i in range(count)]
        )
        for name, A in {family: [0, 1], f"{family}, as a contrast": [1e-12, 1]}.items():
            rows.append(_row(name, log_ndtr(post.linear(A).score(0.0)), true))
    # Unknown noise on 22 rows gives the heavy tails that a dispersion does, and has a closed form.
    X = problems.design(rng, (10 * count, 22, 4))
    y = X[..., 1] * rng.uniform(1, 10, (len(X), 1)) + rng.standard_normal(X.shape[:2])
    post, exact = fit(X, y, method=bj.Auto()), fit(X, y)
    for name, A in {"gaussian": [0, 1, 0, 0], "gaussian, a contrast": [0, 1, -1, 0]}.items():
        rows.append(
            _row(name, log_ndtr(post.linear(A).score(0.0)), np.log(exact.linear(A).cdf(0.0)))
        )
    return rows
