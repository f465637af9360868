"""`Pooled(coef=False)` beside R's limma."""

import numpy as np
import pandas as pd

import bayesjax as bj
from benchmarks.in_r import has_package, in_r
from benchmarks.multilevel import ours
from benchmarks.options import Options
from benchmarks.timing import Row, best_time, timed

LIMMA = """
library(limma)
genes <- as.matrix(read.csv("rows.csv")); design <- as.matrix(read.csv("design.csv"))
time <- function(i) system.time(fit <<- eBayes(lmFit(genes, design)))[["elapsed"]]
seconds <- min(sapply(1:5, time))
out <- data.frame(df = fit$df.prior, variance = fit$s2.prior, sd = sqrt(fit$s2.post), seconds)
write.csv(out, "out.csv", row.names = FALSE)
"""


def _beside_limma(name: str, genes: pd.DataFrame, samples: pd.DataFrame, options: Options) -> Row:
    design = pd.get_dummies(samples, drop_first=True).astype(float).assign(Intercept=1.0)
    X, Y = design.to_numpy(), genes.to_numpy()

    def on_arrays() -> None:
        post = bj.fit(X, Y, bj.Pooled(coef=False))
        for each in post.blocks.values():
            each.sd, each.interval(), each.sf(0.0)

    table = pd.concat([samples, pd.DataFrame(Y.T).add_prefix("gene")], axis=1)
    fit, row = ours(
        lambda: bj.fit_table(". ~ sex + time", table, prior=bj.Pooled(coef=False)), options, name
    )
    timed(on_arrays)
    row["seconds_on_arrays"] = best_time(on_arrays, options.repeats)
    row["contrast_seconds"] = best_time(lambda: fit.contrast("time[T.Day8] - time[T.Day4]"), 3)
    post, theirs = fit.posterior, in_r(LIMMA, rows=genes, design=design)
    # limma's moderated variance is the scale of a scaled inverse chi-squared, not its mean.
    df = post.prior.df + len(design) - design.shape[1]
    moderated = np.sqrt((post.sigma.mean**2 + post.sigma.sd**2) * (df - 2) / df)
    row |= {"genes": len(genes), "limma_seconds": float(theirs.seconds[0])}
    row |= {"df": float(post.prior.df), "limma_df": float(theirs["df"][0])}
    row |= {"variance": float(post.prior.scale**2), "limma_variance": float(theirs.variance[0])}
    return row | {
        "sd_ratios": np.quantile(moderated / theirs.sd, [0.01, 0.5, 0.99]).round(3).tolist()
    }


def limma(options: Options) -> list[Row]:
    """Log counts per million on `sex + time`: all genes, then those with a mean CPM above 1."""
    if not has_package("limma"):
        return [{"name": "limma", "skipped": "needs Rscript, with limma"}]
    samples = pd.read_csv(options.reference / "real" / "rnaseq_samples.csv")
    counts = pd.read_csv(options.reference / "real" / "rnaseq_counts.csv")[samples["sample"]]
    log_cpm = np.log2((counts + 0.5) / (counts.sum() + 1) * 1e6)
    sets = {"all genes": log_cpm, "expressed": log_cpm[log_cpm.mean(axis=1) > 0]}
    return [_beside_limma(*each, samples[["sex", "time"]], options) for each in sets.items()]
