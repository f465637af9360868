"""Effective draws a second, warm-up included, of our samplers and their peers."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import numpyro.distributions as dist

import bayesjax as bj
from bayesjax.results.convergence import measure
from benchmarks import problems, sampler_peers
from benchmarks.machine import with_peak_memory
from benchmarks.options import Options
from benchmarks.peer_processes import run_jax_peer, run_pymc
from benchmarks.routes import fit_by
from benchmarks.score import least_ess
from benchmarks.timing import Row, best_time, timed

BASELINE = "numpyro vmap"
SCORED = 200  # the median ESS is over at most this many problems
AGREEMENT = 6.0  # in Monte Carlo standard errors, for the largest of thousands of gaps

# Each peer's library, and how many problems it runs unless told.
PEERS = {
    BASELINE: (sampler_peers.numpyro_vmap, "numpyro", 100),
    "blackjax vmap": (sampler_peers.blackjax_vmap, "blackjax", 100),
    "numpyro jitted loop": (sampler_peers.numpyro_jitted_loop, "numpyro", 20),
    "numpyro loop": (sampler_peers.numpyro_loop, "numpyro", 4),
}
PYMC_PROBLEMS = 10


def logistic(options: Options) -> list[Row]:
    X, y = problems.logistic(options.count(1000), n=100, k=8, correlation=0.7)
    prior = bj.Independent(dist.Normal(0.0, 2.5))
    return _compare("logistic", X, y, {"family": "bernoulli", "prior": prior}, options)


def gaussian(options: Options) -> list[Row]:
    X, y = problems.linear(options.count(1000), n=1000, k=8, correlation=0.7)
    return _compare("gaussian", X, y, {"prior": bj.Conjugate(0, 0.1, 1, 1)}, options)


def chains_of(post: Any) -> np.ndarray:
    """Draws as (problems, chain, draw, parameter), sigma last."""
    draws = post.draws
    if draws.sigma is None:
        return draws.coef
    return np.concatenate([draws.coef, draws.sigma[..., None]], axis=-1)


def _compare(
    workload: str, X: np.ndarray, y: np.ndarray, model: dict[str, Any], options: Options
) -> list[Row]:
    rows: list[Row] = []
    scored: list[tuple[np.ndarray, np.ndarray]] = []

    def enter(name: str, draws: np.ndarray, timings: Row) -> None:
        count, draws = len(draws), draws[:SCORED].astype(float)
        ess = np.array([least_ess(problem) for problem in draws])
        scored.append((draws, ess))
        gap = _gap(*scored[0], draws, ess)
        if not gap <= AGREEMENT:
            raise RuntimeError(f"{name} differs from {rows[0]['name']} by {gap:.3g} errors")
        median = float(np.median(ess))
        row = {"name": name, "problems": count, "gap_in_errors": gap, "median_least_ess": median}
        rows.append(row | timings | {"ess_per_second": median * count / timings["seconds"]})

    for route in options.routes:
        call = partial(fit_by, route, X, y, **model)
        (post, first), peak = with_peak_memory(lambda call=call: timed(call))
        draws, whole = chains_of(post), best_time(call, options.repeats)
        # The peers compute no diagnostics, so one pass of ours is timed apart and taken off.
        checks = best_time(partial(measure, draws, post.shape), options.repeats)
        timings = {"seconds": whole - checks, "diagnostics_seconds": checks}
        enter(f"bayesjax {route}", draws, timings | {"first_call_seconds": first, "peak_mb": peak})
        rows[-1] |= {"share_ok": float(post.ok.mean()), "whole_call_seconds": whole}

    chains = scored[0][0].shape[1]
    for name, (peer, library, standard) in PEERS.items():
        few = options.sample(standard, len(X))
        if options.wants(name) and not find_spec(library):
            rows.append({"name": name, "skipped": f"{library} is not installed"})
        elif options.wants(name):
            enter(name, *run_jax_peer(peer, workload, X[:few], y[:few], chains, options.repeats))
    if options.wants("pymc") and not options.pymc_python:
        rows.append({"name": "pymc nutpie", "skipped": "give --pymc-python"})
    elif options.wants("pymc"):
        few = options.sample(PYMC_PROBLEMS, len(X))
        enter("pymc nutpie", *run_pymc(options.pymc_python, workload, X[:few], y[:few], chains))

    rates = {row["name"]: row for row in rows if "ess_per_second" in row}
    if BASELINE in rates:
        for row in rates.values():
            row["over_numpyro_vmap"] = row["ess_per_second"] / rates[BASELINE]["ess_per_second"]
            if "whole_call_seconds" in row:
                share = row["seconds"] / row["whole_call_seconds"]
                row["whole_call_over_numpyro_vmap"] = share * row["over_numpyro_vmap"]
    return rows


def _gap(a: np.ndarray, a_ess: np.ndarray, b: np.ndarray, b_ess: np.ndarray) -> float:
    """The largest gap between two samplers' means or sds, in Monte Carlo standard errors."""
    count = min(len(a), len(b))
    a, b = (draws[:count].reshape(count, -1, draws.shape[-1]) for draws in (a, b))
    error = a.std(axis=1) * np.sqrt(1 / a_ess[:count] + 1 / b_ess[:count])[:, None]
    gaps = np.maximum(abs(a.mean(axis=1) - b.mean(axis=1)), abs(a.std(axis=1) - b.std(axis=1)))
    return float(np.max(gaps / error))
