"""SVI, SVGD and Laplace against the truth: each must be right, or say that it is not."""

from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy.special import expit

import bayesjax as bj
from benchmarks import problems, reference
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.timing import Row

CLOSE = 0.1  # for a mean, in posterior sds, and for an sd, as a share of it
CLOSE_ON_POSTERIORDB = 0.15
LONG_NUTS = bj.NUTS(num_draws=2000, keep=0)
LOGISTIC = {"family": "bernoulli", "prior": bj.Independent(dist.Normal(0.0, 2.5))}
DEFAULTS = {"svi": bj.SVI, "svgd": bj.SVGD}


def errors(mean: np.ndarray, sd: np.ndarray, truth: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's worst coefficient: its mean in the truth's sds, and its sd as a share."""
    true_mean, true_sd = truth.coef.mean[: len(mean)], truth.coef.sd[: len(mean)]
    return (abs(mean - true_mean) / true_sd).max(-1), abs(sd / true_sd - 1).max(-1)


def closeness(mean: np.ndarray, sd: np.ndarray, truth: Any) -> Row:
    off, wide = errors(mean, sd, truth)
    return {
        "share_close": float(np.mean((off <= CLOSE) & (wide <= CLOSE))),
        "mean_error_99": float(np.quantile(off, 0.99)),
        "sd_error_99": float(np.quantile(wide, 0.99)),
    }


def workloads(options: Options) -> list[Row]:
    rng = np.random.default_rng(0)
    wide = problems.design(rng, (options.count(100), 1000, 32), 0.7)
    odds = np.einsum("pnk,pk->pn", wide, rng.normal(0, 0.25, (len(wide), 32)))
    linear = problems.linear(options.count(1000), 1000, 8, 0.7)
    conjugate = {"prior": bj.Conjugate(0, 0.1, 1, 1)}
    cases = {
        "gaussian": (linear, conjugate, {}),
        "gaussian, poor start": (linear, conjugate, {"init_shift": 2.0, "init_scale": 1 / 3}),
        "logistic": (problems.logistic(options.count(500), 100, 8, 0.7), LOGISTIC, {}),
        "logistic, k=32": ((wide, rng.binomial(1, expit(odds))), LOGISTIC, {}),
    }
    rows = []
    for case, (data, model, start) in cases.items():
        truth = fit(*data, **model, method=None if model is conjugate else LONG_NUTS)
        for name, method in DEFAULTS.items():
            post = fit(*data, **model, method=method(**start))
            lower, upper = post.coef.interval()
            row = {"name": f"{name} {case}", "problems": len(post)}
            row |= closeness(post.coef.mean, post.coef.sd, truth)
            row["interval_mass"] = float(np.mean(truth.coef.cdf(upper) - truth.coef.cdf(lower)))
            row["flagged"] = float(1 - post.ok.mean())
            row["passed"] = row["share_close"] >= 0.99 and row["flagged"] <= 0.02
            if model is conjugate and name == "svi":
                gap = truth.log_evidence - post.diagnostics.elbo
                row["largest_elbo_gap"] = float(gap.max())
                row["passed"] &= bool(np.all((gap < 0.1) & (gap > -5 * post.diagnostics.elbo_se)))
            rows.append(row)
    return rows


def posteriordb(options: Options) -> list[Row]:
    rows = []
    names = reference.posteriordb_names(options.reference)
    known = [
        reference.posteriordb(options.reference, n) for n in names[: options.count(len(names))]
    ]
    for name, method in DEFAULTS.items():
        worst, ok = [], []
        for problem in known:
            post = fit(problem.X, problem.y, **problem.model, method=method())
            parts = [part for part in (post.coef, post.sigma) if part is not None]
            mean, sd = np.hstack([p.mean for p in parts]), np.hstack([p.sd for p in parts])
            worst.append(
                max((abs(mean - problem.mean) / problem.sd).max(), abs(sd / problem.sd - 1).max())
            )
            ok.append(bool(post.ok))
        close = np.array(worst) <= CLOSE_ON_POSTERIORDB
        row = {"name": name, "problems": len(known), "close": int(close.sum()), "ok": sum(ok)}
        passed = (~close).sum() <= 2 and not np.any(ok & ~close)
        rows.append(row | {"worst_error": float(max(worst)), "passed": bool(passed)})
    return rows
