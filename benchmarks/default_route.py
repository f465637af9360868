"""The default route outside the Gaussian family, as a whole call, beside what it replaces."""

import subprocess
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import parquet

import bayesjax as bj
from bayesjax.engine.machine import cores
from benchmarks import problems, sampler_peers
from benchmarks.approximations import LOGISTIC, closeness
from benchmarks.machine import with_peak_memory
from benchmarks.options import Options
from benchmarks.peer_processes import run_jax_peer
from benchmarks.routes import fit
from benchmarks.timing import Row, best_time, timed

JUDGED = 300  # problems that have a long run to be judged against
LONG_RUN = bj.HMC(num_draws=10_000, keep=0)
# NUTS's warm-up and draws in one chain, which is its cheapest way to a number of draws.
BUDGETS = ((150, 500), (150, 750), (150, 1000), (200, 1400), (300, 2000), (500, 3000))
EXPRESSED = 10  # the least mean count
MAX_PEAK_MB = 4000


def _point_estimates(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    import statsmodels.api as sm

    def loop() -> np.ndarray:
        family = sm.families.Binomial()
        return np.array([sm.GLM(*one, family).fit().params for one in zip(y, X, strict=True)])

    with warnings.catch_warnings(action="ignore"):
        return loop(), best_time(loop, 2)


def _race(X: np.ndarray, y: np.ndarray, model: dict[str, Any], options: Options) -> list[Row]:
    truth, rows = fit(X[:JUDGED], y[:JUDGED], **model, method=LONG_RUN, key=1), []
    for name, method, count in (("default", None, len(X)), ("mcmc", bj.MCMC(), len(X) // 5 + 1)):
        call = partial(fit, X[:count], y[:count], **model, method=method)
        post, first = timed(call)
        row = {"name": f"bayesjax {name}", "problems": count, "first_call_seconds": first}
        row |= closeness(post.coef.mean[:JUDGED], post.coef.sd[:JUDGED], truth)
        row |= {"share_ok": float(post.ok.mean()), "seconds": best_time(call, options.repeats)}
        rows.append(row | {"kb_a_problem": _kilobytes(post)})
    if options.wants("statsmodels"):
        few = options.sample(2000, len(X))
        with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
            shares = (np.array_split(a[:few], cores()) for a in (X, y))
            estimates, times = zip(*pool.map(_point_estimates, *shares), strict=True)
        gaps = abs(np.concatenate(estimates)[:JUDGED] - truth.coef.mean) / truth.coef.sd
        row = {"name": "statsmodels", "problems": few, "median_gap_in_sds": float(np.median(gaps))}
        rows.append(row | {"seconds": max(times)})
    for budget in BUDGETS if options.wants("numpyro") else ():
        peer, few = partial(sampler_peers.numpyro_vmap, budget=budget), len(truth)
        draws, timings = run_jax_peer(peer, "logistic", X[:few], y[:few], 1, 2)
        row = closeness(draws[:, 0].mean(1), draws[:, 0].std(1), truth)
        if row["share_close"] >= 0.99:
            rows.append({"name": "numpyro vmap", "problems": few, "budget": budget} | row | timings)
            break
    for row in rows[1:]:
        row["speedup"] = row["seconds"] / row["problems"] * len(X) / rows[0]["seconds"]
    return [rows[0] | {"passed": rows[0]["share_close"] >= 0.99}, *rows[1:]]


def _kilobytes(post: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        post.save(file := Path(folder, "fit.bjx"))
        return file.stat().st_size / len(post) / 1000


def logistic(options: Options) -> list[Row]:
    return _race(*problems.logistic(options.count(10_000), 100, 8, 0.7), LOGISTIC, options)


def shapes(options: Options) -> list[Row]:
    """Away from the shape of `logistic`, beside `MCMC()` alone."""
    rows = []
    for family, n, k, count in (
        ("bernoulli", 30, 3, 4000),
        ("bernoulli", 1000, 16, 500),
        ("poisson", 60, 5, 4000),
        ("gamma", 200, 4, 2000),
        ("student_t", 50, 4, 2000),
    ):
        X, eta = problems.linear(options.count(count), n, k, 0.3)
        rng = np.random.default_rng(1)
        y = {
            "bernoulli": eta > 0,
            "poisson": rng.poisson(np.exp(eta / 3)),
            "gamma": np.exp(eta / 2),
        }
        call = partial(fit, X, y.get(family, eta), family=family)
        post, row = call(), {"name": f"{family}, n = {n}, k = {k}", "problems": len(X)}
        row |= {
            "share_first_stage": float(
                np.mean(post.diagnostics.stage == post.diagnostics.stage.min())
            )
        }
        row |= {"share_ok": float(post.ok.mean()), "seconds": best_time(call, 2)}
        call(method=bj.MCMC())
        rows.append(
            row | {"speedup": best_time(partial(call, method=bj.MCMC()), 1) / row["seconds"]}
        )
    return rows


def gene_counts(options: Options) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A column for each gene; and each sample's sex, time and log library `size`."""
    counts, samples = (
        pd.read_csv(options.reference / "real" / f"rnaseq_{name}.csv", index_col=0)
        for name in ("counts", "samples")
    )
    counts = counts[: options.count(len(counts))]
    return counts.T, samples[["sex", "time"]].assign(
        size=np.log(counts.sum() / counts.sum().mean())
    )


def pydeseq2(options: Options, genes: int, work: str) -> dict[str, np.ndarray]:
    """`work` is "tests", or "list" for its filtered and adjusted p-values too."""
    with tempfile.TemporaryDirectory() as name:
        script, out = Path(__file__).with_name("deseq_peer.py"), Path(name, "out.npz")
        given = script, options.reference / "real", str(genes), out, work
        subprocess.run([str(options.deseq_python), "-P", *given], check=True)
        with np.load(out) as peer:
            return dict(peer)


def rnaseq(options: Options) -> list[Row]:
    """From the counts in memory to the summary of every gene."""
    counts, design = gene_counts(options)
    table, counts = pd.concat([design, counts], axis=1), counts.T

    def call() -> pd.DataFrame:
        with warnings.catch_warnings(action="ignore"):
            model = {"family": "negative_binomial", "offset": "size"}
            return bj.fit_table(". ~ sex + time", table, **model).summary()

    summary, first = timed(call)
    male = summary[summary.term.str.startswith("sex")].set_index("response").loc[counts.index]
    ok, expressed = male.status == "ok", counts.mean(axis=1) >= EXPRESSED
    ours = {"name": "bayesjax", "problems": len(counts), "first_call_seconds": first}
    ours |= {"seconds": best_time(call, options.repeats), "share_ok": float(ok.mean())}
    ours |= {f"share_stage_{n}": float(np.mean(male.stage == n)) for n in range(4)}
    ours |= {
        "share_ok_expressed": float(ok[expressed].mean()),
        "passed": bool(ok[expressed].mean() >= 0.99),
    }
    ours["unranked"] = int(np.sum(~np.isfinite(male.z_positive[ok])))
    if not options.deseq_python:
        return [ours, {"name": "pydeseq2", "skipped": "give --deseq-python"}]
    peer = pydeseq2(options, len(counts), "tests")
    gap, seconds = (abs(peer["coef"] - male["mean"]) / male.sd)[expressed], float(peer["seconds"])
    row = {"name": "pydeseq2", "median_gap_in_sds": float(gap.median()), "seconds": seconds}
    return [ours, row | {"speedup": seconds / ours["seconds"]}]


def _write(folder: Path, count: int, files: int) -> None:
    """Every file has rows of every group, which is the hardest order."""
    rng, each = np.random.default_rng(0), 100 // files
    coef = rng.normal(0, 0.5, (count, 8))
    for number in range(files):
        X = problems.design(rng, (count, each, 8), 0.7).astype(np.float32)
        noise = rng.logistic(size=(count, each))
        columns = {"y": (np.einsum("pnk,pk->pn", X, coef) > noise).ravel()}
        columns |= {f"x{j}": X[..., j].ravel() for j in range(1, 8)}
        table = pa.table(columns | {"group": np.repeat(np.arange(count, dtype=np.int32), each)})
        parquet.write_table(table, folder / f"{number:03}.parquet", use_dictionary=False)


def _from_parquet(folder: str) -> Row:
    before, formula = (
        psutil.Process().memory_info().rss / 1e6,
        "y ~ " + " + ".join(f"x{j}" for j in range(1, 8)),
    )
    with warnings.catch_warnings(action="ignore"):
        call = partial(bj.fit_table, formula, folder, by="group", **LOGISTIC)
        (found, seconds), rise = with_peak_memory(lambda: timed(call))
    row = {"name": "bayesjax", "rows": found.rows.read, "problems": len(found), "seconds": seconds}
    row |= {"share_ok": float(found.posterior.ok.mean()), "whole_process_peak_mb": before + rise}
    seconds, rise = with_peak_memory(lambda: timed(found.summary)[1])
    row |= {"summary_seconds": seconds, "summary_rise_mb": rise}
    return row | {"passed": row["whole_process_peak_mb"] < MAX_PEAK_MB}


def million(options: Options) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        _write(Path(name), options.count(1_000_000), files=50)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return [pool.submit(_from_parquet, name).result()]
