"""Every route on the gallery, budgets on the banana, and SVGD's spread by dimension."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from matplotlib.figure import Figure
from numpyro.infer.autoguide import AutoBNAFNormal

import bayesjax as bj
from bayesjax.report.accuracy import Reference, Scores
from bayesjax.report.plots import style
from bayesjax.report.routes import as_route, quietly
from benchmarks.honesty import WRONG_MEAN, WRONG_SD

SEEDS, BUDGET_SEEDS = 64, 8
ROUTES = (
    *("auto", "importance", "mcmc", "hmc", "nuts"),
    *("laplace", "svi_mean_field", "svi_full_rank", "svgd"),
)
BUDGETS = {
    "importance": [256, 2048, 16_384],
    "nuts": [100, 1000, 10_000],
    "svi_full_rank": [10, 100, 1000],
    "flow": [bj.SVI(guide=AutoBNAFNormal, num_steps=steps) for steps in (400, 4000)],
    "svgd": [10, 100, 1000],
    "laplace": "laplace",
}
DIMENSIONS, KERNELS = (2, 8, 32, 128), ("default", "textbook", "imq")
SPREAD_STEPS = 1000  # so that each kernel has settled at its own spread


def _is_wrong(runs: pd.DataFrame) -> pd.Series:
    """By `honesty`'s limits on means and sds, or if a 95% interval holds under 90%."""
    return (
        (runs.mean_error > WRONG_MEAN)
        | (abs(runs.sd_ratio - 1) > WRONG_SD)
        | (runs.interval_mass < 0.9)
    )


def targets(seeds: int = SEEDS) -> Iterator[dict[str, Any]]:
    """Each seed is a problem of one batch."""
    for name, target in bj.gallery.items():
        truth, copies = Reference(target.truth(), True, 0), {"copy": np.zeros(seeds)}
        call = partial(bj.fit_model, lambda copy, model=target.model: model(), copies)
        for route in ROUTES:
            post = quietly(partial(call, as_route(route)))
            scores = Scores.joined([truth.score(post[[i]]) for i in range(seeds)])
            wrong = post.ok & _is_wrong(pd.DataFrame(scores.by_run()))
            counts = {"runs": seeds, "ok": int(post.ok.sum()), "wrong": int(wrong.sum())}
            yield {"target": name, "route": route} | counts | scores.medians()
        jax.clear_caches()  # each program takes memory maps, of which a process has only so many


def draw_banana(path: Path) -> None:
    found = bj.compare_on("banana", methods=BUDGETS, seeds=BUDGET_SEEDS)
    figure = Figure((11, 9), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=(5, 6))
    for cost, ax in zip(("seconds", "evaluations"), above.subplots(1, 2, sharey=True), strict=True):
        bj.plot_tradeoff(found, cost=cost, measure="energy", ax=ax)
    bj.plot_draws(found, ax=style.grid(below, len(BUDGETS)))
    figure.savefig(path, dpi=90)


def _normal(size: int) -> None:
    numpyro.sample("x", dist.Normal(jnp.zeros(size), 1.0))


def spreads() -> Iterator[dict[str, Any]]:
    """The particles' mean variance, where the truth is 1."""
    for kernel in KERNELS:
        for size in DIMENSIONS:
            method = bj.SVGD(num_particles=128, kernel=kernel, num_steps=SPREAD_STEPS)
            post = quietly(partial(bj.fit_model, _normal, None, method, shared={"size": size}))
            variance = float(np.mean(post.sites["x"].sd ** 2))
            yield {"kernel": kernel, "size": size, "variance": variance, "ok": bool(post.ok[0])}
