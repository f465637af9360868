"""Multilevel and pooled fits, to the summary, beside lme4, glmmTMB and NumPyro."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import bayesjax as bj
from bayesjax.engine.machine import cores
from benchmarks import hierarchical
from benchmarks import multilevel_reference as reference
from benchmarks.in_r import has_package, in_r
from benchmarks.machine import with_peak_memory
from benchmarks.options import Options
from benchmarks.timing import Row, best_time, timed

# The peers give point estimates, which differ from posterior means by up to this, in rms sds.
AGREEMENT = 0.35
# Each way of fitting a response is timed on all of them, and the quickest counts.
LOOP = """
suppressMessages(library({package}))
rows <- read.csv("rows.csv"); responses <- read.csv("responses.csv"); rows$y <- responses[[1]]
fresh <- function(y) {{ rows$y <- y; {call} }}
first <- suppressMessages(fresh(rows$y))
slope <- function(way) function(y) unlist(fixef(suppressWarnings(suppressMessages(way(y)))))[[2]]
runs <- lapply(list({ways}), function(way) {{
  time <- system.time(found <- parallel::mclapply(responses, slope(way), mc.cores = {cores}))
  data.frame(slope = unlist(found), seconds = time[["elapsed"]])
}})
write.csv(runs[[which.min(sapply(runs, function(run) run$seconds[1]))]], "out.csv")
"""
REFIT = "function(y) refit(first, y)"
PEERS = {
    "gaussian": (
        "lme4",
        "lmer(y ~ x + (1 + x | g), rows, control = lmerControl(calc.derivs = FALSE))",
        REFIT,
    ),
    "bernoulli": (
        "lme4",
        "glmer(y ~ x + (1 | g), rows, binomial, control = glmerControl(calc.derivs = FALSE))",
        f"fresh, {REFIT}",
    ),
    "negative_binomial": (
        "glmmTMB",
        "glmmTMB(y ~ x + (1 | g), rows, nbinom2, se = FALSE)",
        "fresh",
    ),
}
LMER = """
suppressMessages(library(lme4))
rows <- read.csv("rows.csv")
control <- lmerControl(calc.derivs = FALSE)
fit <- function() suppressMessages(lmer(y ~ x1 + x2 + (x1 + x2 | g), rows, control = control))
seconds <- min(sapply(1:{repeats}, function(i) system.time(model <<- fit())[["elapsed"]]))
write.csv(cbind(coef(model)$g, seconds = seconds), "out.csv", row.names = FALSE)
"""


def ours(call: Callable[[], Any], options: Options, name: str = "bayesjax") -> tuple[Any, Row]:
    """`call` gives a table's fit, and is timed with its summary."""

    def whole() -> Any:
        with warnings.catch_warnings(action="ignore", category=bj.StatusWarning):
            (fit := call()).summary()
        return fit

    (fit, first), peak = with_peak_memory(lambda: timed(whole))
    post, row = fit.posterior, {"name": name, "seconds": best_time(whole, options.repeats)}
    row |= {"first_call_seconds": first, "peak_mb": peak, "share_ok": float(post.ok.mean())}
    if "stage" in post.method.columns:
        row["stages"] = np.bincount(post.diagnostics.stage, minlength=4)[1:].tolist()
    return fit, row


def _peer(name: str, own: Row, seconds: float, gaps: np.ndarray) -> Row:
    gap = float(np.sqrt(np.mean(gaps**2)))
    row = {"name": name, "seconds": seconds, "speedup": seconds / own["seconds"]}
    return row | {"rms_gap_in_sds": gap, "passed": gap < AGREEMENT}


def _responses(
    family: str, count: int, levels: int, each: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each response has spreads of its own."""
    rng, g = np.random.default_rng(1), np.repeat(np.arange(levels), each)
    x = np.tile(np.linspace(-1.5, 1.5, each), levels)
    effects = rng.normal(size=(2, levels, count)) * rng.uniform(0.5, 1.5, (2, 1, count))
    eta = 0.3 + 0.5 * x[:, None] + effects[0, g]
    if family == "gaussian":
        y = rng.normal(eta + 0.6 * x[:, None] * effects[1, g])
    elif family == "bernoulli":
        y = rng.binomial(1, expit(eta))
    else:
        y = rng.negative_binomial(5, 5 / (5 + np.exp(eta + 1.5)))
    return pd.DataFrame({"g": g, "x": x}), pd.DataFrame(y).add_prefix("y")


def _many(
    family: str, count: int, levels: int, each: int, sample: int, options: Options
) -> list[Row]:
    rows, responses = _responses(family, count := options.count(count), levels, each)
    formula = ". ~ x + (1 + x | g)" if family == "gaussian" else ". ~ x + (1 | g)"
    table = pd.concat([rows, responses], axis=1)
    fit, own = ours(
        lambda: bj.fit_table(formula, table, family=family),
        options,
        f"{family}, {levels} levels of {each}",
    )
    package, call, ways = PEERS[family]
    if not (options.wants(package) and has_package(package)):
        return [own, {"name": package, "skipped": f"needs Rscript, with {package}"}]
    script = LOOP.format(package=package, call=call, ways=ways, cores=cores())
    out = in_r(script, rows=rows, responses=responses.iloc[:, : options.sample(sample, count)])
    mean, sd = (a[: len(out), 1] for a in (fit.posterior.coef.mean, fit.posterior.coef.sd))
    return [own, _peer(package, own, out.seconds[0] * count / len(out), (out.slope - mean) / sd)]


def many(options: Options) -> list[Row]:
    return _many("gaussian", 20_000, 18, 10, 1000, options)


def many_glms(options: Options) -> list[Row]:
    families = "bernoulli", "negative_binomial"
    return [row for family in families for row in _many(family, 2000, 30, 10, 100, options)]


def other_shapes(options: Options) -> list[Row]:
    """Away from the shapes that the engine was tuned on."""
    return _many("gaussian", 2000, 50, 6, 400, options) + _many(
        "bernoulli", 500, 12, 50, 100, options
    )


def _beside_lmer(
    table: pd.DataFrame, own: Row, mean: np.ndarray, sd: np.ndarray, repeats: int
) -> list[Row]:
    if not has_package("lme4"):
        return [own, {"name": "lmer", "skipped": "needs Rscript, with lme4"}]
    out = in_r(LMER.format(repeats=repeats), rows=table)
    return [own, _peer("lmer", own, out.seconds[0], (out.to_numpy()[:, :3] - mean) / sd)]


def _table(g: np.ndarray, X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"g": g, "x1": X[:, 1], "x2": X[:, 2], "y": y})


def large(options: Options) -> list[Row]:
    """One model of 100,000 levels with 1 to 30 rows, and the same groups under `Pooled`."""
    table = _table(
        *hierarchical.simulate(
            options.size(100_000, 40), "gaussian", 0, np.array([1, 0.5, 0.3])
        ).flat()
    )
    fit, own = ours(lambda: bj.fit_table("y ~ x1 + x2 + (x1 + x2 | g)", table), options)
    effects, own["effects_seconds"] = timed(fit.posterior[0].effects)
    rows = _beside_lmer(table, own, fit.posterior.coef.mean + effects.mean, effects.sd, 1)
    pooled = ours(
        lambda: bj.fit_table("y ~ x1 + x2", table, by="g", prior=bj.Pooled()), options, "Pooled()"
    )
    return [*rows, pooled[1]]


def pooled(options: Options) -> list[Row]:
    rng, g = np.random.default_rng(0), np.repeat(np.arange(100), 50)
    X = np.column_stack([np.ones(len(g)), rng.normal(size=(len(g), 2))])
    table = _table(g, X, rng.normal(np.sum(X * rng.normal(1, [1, 0.5, 0.3], (100, 3))[g], axis=1)))
    fit, own = ours(lambda: bj.fit_table("y ~ x1 + x2", table, by="g", prior=bj.Pooled()), options)
    return _beside_lmer(table, own, fit.posterior.coef.mean, fit.posterior.coef.sd, 5)


def election(options: Options) -> list[Row]:
    """NUTS runs a chain of 1,000 + 1,000 steps on each core, so the time is that of one."""
    data = pd.read_csv(options.reference / "real" / "election88.csv")
    formula = "y ~ black + female + v_prev_full + (1 | state) + (1 | age) + (1 | edu)"
    fit, own = ours(lambda: bj.fit_table(formula, data, family="bernoulli"), options)
    model, post = reference.election88(options.reference), fit.posterior[0]
    given = jax.random.key(0), model.y
    program = reference.sampler(model, 1000, accept=0.8).lower(*given).compile()
    chain, seconds = timed(lambda: np.asarray(program(*given))[:, : post.size])
    gaps = (chain.mean(0) - post.gathered(lambda each: each.mean)) / chain.std(0)
    return [own, _peer("NumPyro's NUTS", own, seconds, gaps)]
