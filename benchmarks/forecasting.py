"""Fits over time beside rolling least squares, and predicting from a large file."""

import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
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
from benchmarks import problems
from benchmarks.machine import with_peak_memory
from benchmarks.options import Options
from benchmarks.timing import AGREEMENT, Row, best_time, timed


def _loop(X: np.ndarray, y: np.ndarray, window: int) -> tuple[np.ndarray, float]:
    from statsmodels.regression.rolling import RollingOLS

    def each() -> np.ndarray:
        fits = (RollingOLS(*one, window).fit() for one in zip(y, X, strict=True))
        return np.array([(fit.params, fit.bse) for fit in fits])

    return timed(each)


def _table(X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    series, time = np.indices(y.shape).reshape(2, -1)
    columns = {f"x{j}": X[..., j].ravel() for j in range(1, X.shape[-1])}
    return pd.DataFrame({"series": series, "time": time, "y": y.ravel()} | columns)


def _polars(table: pd.DataFrame, window: int, options: Options) -> float:
    """It gives coefficients, and no errors."""
    import polars
    import polars_ols  # noqa: F401

    frame, terms = polars.from_pandas(table), [name for name in table if name[0] == "x"]
    settings = {"window_size": window, "mode": "coefficients", "add_intercept": True}
    query = polars.col("y").least_squares.rolling_ols(*terms, **settings).over("series")
    return best_time(lambda: frame.select(query), options.repeats)


def _ours(name: str, call: Any, options: Options) -> tuple[tuple, Row]:
    def whole() -> tuple:
        with warnings.catch_warnings(action="ignore", category=bj.StatusWarning):
            coef = call().coef
        return coef.mean, coef.sd

    (found, first), peak = with_peak_memory(lambda: timed(whole))
    row = {"name": name, "seconds": best_time(whole, options.repeats), "first_call_seconds": first}
    return found, row | {"peak_mb": peak}


def _race(count: int, n: int, k: int, window: int, options: Options) -> list[Row]:
    X, y = problems.linear(count, n, k, 0.3)
    name, table = f"{count:,} series of {n:,}, k = {k}, window {window}", _table(X, y)
    (mean, sd), own = _ours(name, lambda: bj.fit(X, y, window=window), options)
    formula = "y ~ " + " + ".join(table.columns[3:])

    def on_table() -> Any:
        return bj.fit_table(formula, table, "series", time="time", window=window).posterior

    rows, few = [own, _ours("as a table", on_table, options)[1]], options.sample(100, count)
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        shares = [np.array_split(a[:few], cores()) for a in (X, y)]
        found, times = zip(*pool.map(_loop, *shares, [window] * cores()), strict=True)
    (params, errors), df = np.concatenate(found).swapaxes(0, 1), window - k
    gaps = np.abs([mean[:few] - params, sd[:few] * ((df - 2) / df) ** 0.5 - errors]) / errors
    peer = {"name": "statsmodels", "seconds": max(times) * count / few}
    rows.append(peer | {"passed": bool(np.nanmax(gaps) < AGREEMENT)})
    if find_spec("polars_ols"):
        rows.append({"name": "polars-ols", "seconds": _polars(table, window, options)})
    return [own, *(row | {"speedup": row["seconds"] / own["seconds"]} for row in rows[1:])]


def rolling(options: Options) -> list[Row]:
    count = options.count(1000)
    rows, (X, y) = _race(count, 2500, 4, 250, options), problems.linear(count, 2500, 4, 0.3)
    for span in ({"window": 25}, {"window": 1250}, {"half_life": 100}):
        rows.append(_ours(str(span), lambda span=span: bj.fit(X, y, **span), options)[1])
    return rows + _race(options.count(4000), 300, 8, 60, options)


def streamed(options: Options) -> list[Row]:
    """The whole `bayesjax predict` process, from Parquet to Parquet."""
    rng, rows, size = np.random.default_rng(0), [], options.size(1_000_000, 5000)

    def part() -> pa.Table:
        columns = {name: rng.normal(size=size) for name in ("x1", "x2", "y")}
        return pa.table(columns | {"g": rng.integers(0, 1000, size)})

    with tempfile.TemporaryDirectory() as folder:
        bj.fit_table("y ~ x1 + x2", part(), by="g").save(saved := Path(folder, "f.bjx"))
        for parts in (8, 32):
            with parquet.ParquetWriter(data := Path(folder, "d.parquet"), part().schema) as writer:
                for _ in range(parts):
                    writer.write_table(part())
            words = ["predict", saved, data, "--keep", "g", "--out", Path(folder, "o.parquet")]
            peak, seconds = timed(
                lambda words=words: _peak_of([sys.executable, "-m", "bayesjax", *words])
            )
            rows.append(
                {
                    "name": f"{parts * size:,} rows",
                    "seconds": seconds,
                    "whole_process_peak_mb": peak,
                }
            )
    return rows


def _peak_of(command: list[Any]) -> float:
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
                process.wait(0.02)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return peak / 1e6
