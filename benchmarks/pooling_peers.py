"""Pooled fits beside statsmodels, hierarchical NUTS, and R's lme4 and limma."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesjax as bj
from benchmarks import hierarchical
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.timing import Row, best_time, timed

SD = np.array([1.0, 0.5, 0.3])
# The peers but NUTS assume one noise for all groups, so their estimates differ by this many sds.
AGREEMENT = 0.35

LME4 = """
suppressMessages(library(lme4))
rows <- read.csv("rows.csv")
control <- lmerControl(calc.derivs = FALSE)
time <- system.time({
  model <- lmer(y ~ x1 + x2 + (x1 + x2 | group), rows, control = control)
  each <- coef(model)$group
})
write.csv(cbind(each, seconds = time[["elapsed"]]), "out.csv", row.names = FALSE)
"""
LIMMA = """
library(limma)
fit <- eBayes(lmFit(as.matrix(read.csv("rows.csv")), as.matrix(read.csv("design.csv"))))
out <- data.frame(df = fit$df.prior, variance = fit$s2.prior, sd = sqrt(fit$s2.post))
write.csv(out, "out.csv", row.names = FALSE)
"""
NO_R = "needs Rscript, with lme4 and limma"


def _in_r(script: str, **tables: pd.DataFrame) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
        subprocess.run(["Rscript", "-"], input=script, text=True, cwd=folder, check=True)
        return pd.read_csv(Path(folder, "out.csv"))


def _mixed_lm(group: np.ndarray, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    from statsmodels.regression.mixed_linear_model import MixedLM

    def run() -> np.ndarray:
        result = MixedLM(y, X, group, exog_re=X).fit()
        return result.fe_params + np.array(list(result.random_effects.values()))

    return timed(run)


def _nuts(group: np.ndarray, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    program = hierarchical.sample.lower(group, X, y, int(group.max()) + 1).compile()
    return timed(lambda: np.asarray(program(group, X, y)).mean(0))


def _lme4(group: np.ndarray, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    out = _in_r(LME4, rows=pd.DataFrame({"group": group, "x1": X[:, 1], "x2": X[:, 2], "y": y}))
    return out.to_numpy()[:, :3], float(out["seconds"][0])


def speed(options: Options) -> list[Row]:
    peers = {
        1000: {"statsmodels MixedLM": _mixed_lm, "numpyro NUTS": _nuts},
        10_000: {},
        100_000: {"lme4": _lme4},
    }
    rows: list[Row] = []
    for standard, entrants in peers.items():
        count = options.size(standard, 40)
        groups = hierarchical.simulate(count, "gaussian", 0, SD)
        call = partial(fit, groups.X, groups.y, prior=bj.Pooled())
        post, first = timed(call)
        ours = best_time(call, options.repeats)
        rows.append(
            {"name": "bayesjax", "groups": count, "seconds": ours, "first_call_seconds": first}
        )
        for name, peer in entrants.items():
            if peer is _lme4 and not shutil.which("Rscript"):
                rows.append({"name": name, "skipped": NO_R})
            elif options.wants(name):
                means, seconds = peer(*groups.flat())
                gap = float(np.sqrt(np.mean(((means - post.coef.mean) / post.coef.sd) ** 2)))
                row = {"name": name, "groups": count, "rms_gap_in_sds": gap, "seconds": seconds}
                rows.append(row | {"speedup": seconds / ours, "passed": gap < AGREEMENT})
    return rows


def limma(options: Options) -> list[Row]:
    """Log counts per million on `sex + time`: all genes, then those with a mean CPM above 1."""
    if not shutil.which("Rscript"):
        return [{"name": "limma", "skipped": NO_R}]
    samples = pd.read_csv(options.reference / "real" / "rnaseq_samples.csv")
    counts = pd.read_csv(options.reference / "real" / "rnaseq_counts.csv")[samples["sample"]]
    log_cpm = np.log2((counts + 0.5) / (counts.sum() + 1) * 1e6)
    design = pd.get_dummies(samples[["sex", "time"]], drop_first=True).astype(float)
    design.insert(0, "Intercept", 1.0)
    rows = []
    for name, genes in {
        "all genes": log_cpm,
        "expressed": log_cpm[log_cpm.mean(axis=1) > 0],
    }.items():
        post = fit(design.to_numpy(), genes.to_numpy(), prior=bj.Pooled(coef=False))
        theirs = _in_r(LIMMA, rows=genes, design=design)
        # limma's moderated variance is the scale of a scaled inverse chi-squared, not its mean.
        df = post.prior.df + len(design) - design.shape[1]
        moderated = np.sqrt((post.sigma.mean**2 + post.sigma.sd**2) * (df - 2) / df)
        ratios = np.quantile(moderated / theirs["sd"], [0.01, 0.5, 0.99]).tolist()
        row = {"name": name, "genes": len(genes), "df": float(post.prior.df)}
        row |= {"limma_df": float(theirs["df"][0]), "variance": float(post.prior.scale**2)}
        row["limma_variance"] = float(theirs["variance"][0])
        rows.append(
            row | dict(zip(("sd_ratio_1", "sd_ratio_50", "sd_ratio_99"), ratios, strict=True))
        )
    return rows
