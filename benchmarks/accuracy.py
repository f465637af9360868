"""Each route, at its defaults, against posteriors whose answer is known."""

from typing import Any

import numpy as np
from scipy import stats

import bayesjax as bj
from benchmarks import problems, reference
from benchmarks.options import Options
from benchmarks.routes import fit_by
from benchmarks.timing import Row

TOLERANCE = 0.1  # for a mean, in posterior sds, and for an sd, as a share of it
ERRORS = 4.0  # or this many Monte Carlo standard errors, where that is wider
REFERENCE_DRAWS = 10_000
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
LIGHT_TAILS_DF = 12  # with fewer degrees of freedom an sd's own error is too wild to judge it by
K = 4
ROWS = (K + 5, 15, 30, 100, 1000)


def posteriordb(options: Options) -> list[Row]:
    names = reference.posteriordb_names(options.reference)
    return [
        against_reference(route, name, reference.posteriordb(options.reference, name))
        for name in names[: options.count(len(names))]
        for route in options.routes
    ]


def conjugate(options: Options) -> list[Row]:
    return [row for route in options.routes for row in against_exact(route, options.count(20))]


def against_reference(route: str, name: str, problem: reference.Posterior) -> Row:
    post = fit_by(route, problem.X, problem.y, **problem.model)
    ess = 1 / (1 / _ess(post) + 1 / REFERENCE_DRAWS)
    errors = _moment_errors(post, problem.mean, problem.sd)
    right = all(np.all(error <= _allowed(ess)) for error in errors.values())
    row = {"name": f"{route} {name}", "status": bj.Status(int(post.status)).label}
    row |= {key: float(error.max()) for key, error in errors.items()}
    return row | {"passed": bool(right and post.ok)}


def against_exact(route: str, each: int) -> list[Row]:
    """A row for each n, over `each` problems. All are one padded batch, which compiles once."""
    X, y = problems.linear(each * len(ROWS), n=max(ROWS), k=K, correlation=0.7)
    n = np.repeat(ROWS, each)
    model = {"prior": bj.Conjugate(0, 0.1, 1, 1), "weights": np.arange(max(ROWS)) < n[:, None]}
    exact, post = bj.fit(X, y, **model), fit_by(route, X, y, **model)

    ess = _ess(post)
    errors = _moment_errors(post, _joined(exact, "mean"), _joined(exact, "sd"))
    light = (exact.params.df >= LIGHT_TAILS_DF)[:, None]
    right = (errors["mean_error"] <= _allowed(ess)) & (
        (errors["sd_error"] <= _allowed(ess)) | ~light
    )
    for level in LEVELS:
        # The exact probability below the route's quantile, which any tail leaves well behaved.
        coef, sigma = exact.coef.cdf(post.coef.quantile(level)), post.sigma.quantile(level)
        gap = abs(np.column_stack([coef, exact.sigma.cdf(sigma)]) - level)
        shifted = TOLERANCE * stats.norm.pdf(stats.norm.ppf(level))
        right &= gap <= np.maximum(shifted, ERRORS * np.sqrt(level * (1 - level) / ess))
        errors["probability_error"] = np.maximum(errors.get("probability_error", 0), gap)

    return [
        {
            "name": f"{route} n={rows}",
            "problems": each,
            "share_ok": float(post.ok[n == rows].mean()),
        }
        | {key: float(error[n == rows].max()) for key, error in errors.items()}
        | {"passed": bool(right[n == rows].all() and post.ok[n == rows].all())}
        for rows in ROWS
    ]


def _joined(post: Any, moment: str) -> np.ndarray:
    """A moment of the coefficients, and then of sigma if there is one."""
    coef = getattr(post.coef, moment)
    if post.sigma is None:
        return coef
    return np.concatenate([coef, np.asarray(getattr(post.sigma, moment))[..., None]], axis=-1)


def _moment_errors(post: Any, mean: np.ndarray, sd: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "mean_error": abs(_joined(post, "mean") - mean) / sd,
        "sd_error": abs(_joined(post, "sd") / sd - 1),
    }


def _ess(post: Any) -> np.ndarray:
    """Each problem's least ESS, with an axis for the parameters. Infinite if not sampled."""
    if not hasattr(post.diagnostics, "ess_bulk"):
        return np.full((*post.shape, 1), np.inf)
    ess = np.minimum(post.diagnostics.ess_bulk, post.diagnostics.ess_tail)
    return ess.reshape(*post.shape, -1).min(axis=-1, keepdims=True)


def _allowed(ess: np.ndarray) -> np.ndarray:
    return np.maximum(TOLERANCE, ERRORS / np.sqrt(ess))
