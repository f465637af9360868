"""`rank`: its false sign rate, beside R's ashr, and on real counts beside PyDESeq2."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayesjax as bj
from bayesjax.engine.machine import cores
from bayesjax.results import shrinkage
from benchmarks.default_route import gene_counts, pydeseq2
from benchmarks.in_r import has_package, in_r
from benchmarks.options import Options
from benchmarks.timing import Row, best_time, timed

RATE, BATCHES, SHUFFLES = 0.05, 20, 100
ASHR = """
rows <- read.csv("rows.csv"); widths <- read.csv("widths.csv")$width
fit <- function(...) ashr::ash(rows$loc, rows$scale, "uniform", df = rows$df[1], ...)$result
same <- fit(mixsd = widths)
usual <- fit()
out <- data.frame(same$PosteriorMean, same$PosteriorSD, same$lfsr, usual_lfsr = usual$lfsr)
write.csv(out, "out.csv", row.names = FALSE)
"""


def _simulated(samples: int, real: float, count: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """Every other batch has one noise for all its responses."""
    rng, x = np.random.default_rng([seed, samples]), np.arange(samples) % 2
    effects = 1.5 * rng.standard_t(5, count) * (np.arange(count) < real * count)
    y = rng.normal(np.outer(x, effects), rng.lognormal(0, 0.5 * (seed % 2), count))
    return pd.DataFrame(y).add_prefix("g").assign(x=x), pd.Series(effects).add_prefix("g")


def _rate(name: str, lists: list[tuple[int, int]]) -> Row:
    """The mean share of false signs in a list, where an empty one has none."""
    false, listed = np.transpose(lists)
    shares = false / np.maximum(listed, 1)
    row = {"name": name, "lists": len(lists), "mean_length": float(listed.mean())}
    row |= {"rate": float(shares.mean()), "se": float(shares.std(ddof=1) / len(lists) ** 0.5)}
    return row | {"passed": row["rate"] <= RATE}


def simulations(options: Options) -> list[Row]:
    def one(*settings: Any) -> tuple[int, int]:
        table, effects = _simulated(*settings)
        listed = bj.fit_table(". ~ x", table).rank("x").query(f"s_value <= {RATE}")
        wrong = np.sign(effects[listed.response].to_numpy()) != np.sign(listed.shrunk_mean)
        return wrong.sum(), len(listed)

    count, seeds = options.count(5000), range(100, 100 + options.size(BATCHES))
    return [
        _rate(f"{n} samples, {real:.0%} real", [one(n, real, count, seed) for seed in seeds])
        for n in (6, 22)
        for real in (0, 0.1, 0.5)
    ]


def ashr(options: Options) -> list[Row]:
    """On the same moderated estimates: with our uniforms, and with its own."""
    if not has_package("ashr"):
        return [{"name": "ashr", "skipped": "needs Rscript, with ashr"}]
    rows = []
    for samples, real in ((6, 0.5), (22, 0.1)):
        fit = bj.fit_table(". ~ x", _simulated(samples, real, options.count(5000), 1)[0])
        every = np.arange(len(fit))
        own = fit.likelihoods("x", fit.marginal("x"))
        each = shrinkage.inflated(own.each.moderated(every, own.noise), every)
        each = replace(each, df=np.full(len(fit), np.median(each.df)))  # ashr takes only one
        widths = pd.DataFrame({"width": shrinkage.half_widths(each, every)})
        theirs = in_r(ASHR, rows=pd.DataFrame(vars(each)), widths=widths).to_numpy(copy=True)
        ours = shrinkage.shrunk(each, every).T
        gaps = np.abs(ours - theirs[:, :3]).max(0)
        s_values, usual = (np.sort(a).cumsum() / (every + 1) for a in (ours[:, 2], theirs[:, 3]))
        row = dict(zip(("mean_gap", "sd_gap", "lfsr_gap"), gaps.tolist(), strict=True))
        row |= {
            "listed": int(np.sum(s_values <= RATE)),
            "by_its_own": int(np.sum(usual <= RATE)),
        }
        rows.append({"name": f"{samples} samples"} | row | {"passed": bool(gaps.max() < 0.01)})
    return rows


def _counts_fit(formula: str, table: pd.DataFrame) -> bj.TableFit:
    with warnings.catch_warnings(action="ignore", category=bj.StatusWarning):
        return bj.fit_table(formula, table, family="negative_binomial", prior=bj.Pooled(coef=False))


def shuffled(options: Options) -> list[Row]:
    """The samples' sexes in random order, beside the real ones, so that every sign is false."""
    counts, samples = gene_counts(options)
    counts = counts.loc[:, counts.mean() >= 1]
    logs, rng = np.log(counts + 0.5).sub(samples["size"], axis=0), np.random.default_rng(2)

    def length(fit: Any, genes: pd.DataFrame, more: str = "") -> tuple[int, int]:
        table = pd.concat(
            [samples.assign(label=rng.permutation(samples.sex == "Male") * 1), genes], axis=1
        )
        table = table if more else table.drop(columns="size")
        found = fit(f". ~ label + sex + time{more}", table).rank("label")
        return (int(np.sum(found.s_value <= RATE)),) * 2

    times = options.size(SHUFFLES)
    some = partial(length, _counts_fit, counts.iloc[:, ::8], " + offset(size)")
    return [
        _rate(
            "log counts of every fourth gene",
            [length(bj.fit_table, logs.iloc[:, ::4]) for _ in range(times)],
        ),
        _rate("counts of every eighth gene", [some() for _ in range(max(times // 5, 2))]),
    ]


EDGER = """
counts <- as.matrix(read.csv("counts.csv"))
design <- model.matrix(~ sex + time, read.csv("samples.csv"))
tested <- function() {
    genes <- edgeR::estimateDisp(edgeR::DGEList(counts), design)
    tests <- edgeR::glmQLFTest(edgeR::glmQLFit(genes, design), 2)
    edgeR::topTags(tests, Inf, sort.by = "none")$table
}
found <- tested()
found$seconds <- system.time(tested())[["elapsed"]]
write.csv(found, "out.csv")
"""


def rnaseq(options: Options) -> list[Row]:
    counts, samples = gene_counts(options)
    table = pd.concat([samples, counts], axis=1)

    def ours() -> pd.DataFrame:
        return _counts_fit(". ~ sex + time + offset(size)", table).rank("sex[T.Male]")

    ranked, first = timed(ours)
    listed = set(ranked.response[ranked.s_value <= RATE])
    own = {"name": "bayesjax", "seconds": best_time(ours, 1), "first_call_seconds": first}
    own |= {"share_ok": float(np.mean(ranked.status == "ok")), "listed": len(listed)}
    own["first"] = list(ranked.response[:8])
    peers = {}
    if has_package("edgeR"):
        found = in_r(EDGER, counts=counts.T, samples=samples)
        # It runs on one core.
        peers["edger"] = found.seconds[0] / cores(), found.F.to_numpy(), found.FDR.to_numpy()
    if options.deseq_python:
        peer = pydeseq2(options, counts.shape[1], "list")
        peers["pydeseq2"] = float(peer["seconds"]), np.abs(peer["stat"]), peer["padj"]
    rows = [own]
    for name, (seconds, strength, adjusted) in peers.items():
        order, theirs = counts.columns[np.argsort(-strength)], set(counts.columns[adjusted <= RATE])
        row = {"name": name, "seconds": seconds, "listed": len(theirs)}
        row |= {"in_both": len(listed & theirs), "first": list(order[:8])}
        row["of_the_first_50"] = len(set(order[:50]) & set(ranked.response[:50]))
        rows.append(row | {"speedup": seconds / own["seconds"]})
    return rows
