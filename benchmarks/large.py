"""Tables larger than memory, from Parquet: in one process, and on a Dask cluster."""

import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

import bayesjax as bj
from bayesjax.engine.machine import cores
from benchmarks.machine import with_peak_memory
from benchmarks.options import Options
from benchmarks.timing import Row, timed

FORMULA, FILES = "y ~ x1 + x2 + x3 + x4", 100
MAX_PEAK_MB = 3000


def write(folder: Path, rows: int, groups: int, files: int) -> None:
    """Every file has rows of any group, which is the hardest order."""
    rng = np.random.default_rng(0)
    coef, size = rng.normal(0, 0.5, (groups, 5)).astype(np.float32), rows // files
    for number in range(files):
        group, noise = rng.integers(groups, size=size), rng.standard_normal((5, size), np.float32)
        y = np.einsum("rk,kr->r", coef[group, 1:], noise[1:]) + coef[group, 0] + noise[0]
        columns = {"group": group.astype(np.int32), "y": y}
        columns |= {f"x{j}": noise[j] for j in range(1, 5)}
        parquet.write_table(
            pa.table(columns), folder / f"{number:03}.parquet", use_dictionary=False
        )


def _fit(data: Any, formula: str = FORMULA, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return bj.fit_table(formula, data, by="group", **options)


def _gap(a: Any, b: Any) -> float:
    """The largest difference in a mean, as a share of its size plus its interval's width."""
    lower, upper = a.posterior.coef.interval()
    mean, other = a.posterior.coef.mean, b.posterior.coef.mean
    same_gaps = np.array_equal(np.isnan(mean), np.isnan(other))
    return (
        float(np.nanmax(abs(mean - other) / (abs(mean) + upper - lower))) if same_gaps else np.inf
    )


def _in_a_new_process(files: str, warm_up: str) -> Row:
    _fit(warm_up)
    before = psutil.Process().memory_info().rss / 1e6

    def run() -> Row:
        fit, seconds = timed(lambda: _fit(files))
        row = {"rows": fit.rows.read, "groups": len(fit), "seconds": seconds}
        return row | {"summary_seconds": timed(fit.summary)[1]}

    row, rise = with_peak_memory(run)
    return row | {"whole_process_peak_mb": before + rise, "passed": before + rise < MAX_PEAK_MB}


def streaming(options: Options) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        write(Path(name), options.size(200_000_000, 10_000), options.count(1_000_000), FILES)
        tenth, rows = f"{name}/00?.parquet", []
        for label, files in {"a tenth of the rows": tenth, "all the rows": name}.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                found = pool.submit(_in_a_new_process, files, f"{name}/00[01].parquet").result()
            rows.append({"name": label} | found)
        whole = pa.concat_tables(map(parquet.read_table, sorted(Path(name).glob("00?.parquet"))))
        gap = _gap(_fit(whole), _fit(tenth))
    return [*rows, {"name": "a tenth, against in memory", "gap": gap, "passed": gap < 1e-9}]


def cluster(options: Options) -> list[Row]:
    """`bytes_moved_mb` is all that crossed the loopback interface, results included."""
    from distributed import Client

    cases = {
        "gaussian": (options.size(40_000_000, 10_000), options.count(20_000), {}),
        "logistic": (
            options.size(80_000, 1000),
            options.count(2000),
            {"formula": "I(y > 0) ~ x1 + x2 + x3 + x4", "family": "bernoulli"},
        ),
    }
    rows, settings = [], {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=cores(), **settings) as client:
        for label, (length, groups, model) in cases.items():
            with tempfile.TemporaryDirectory() as name:
                write(Path(name), length, groups, files=20)
                for _ in range(2):  # the first compiles
                    local, alone = timed(lambda: _fit(name, **model))  # noqa: B023
                    sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
                    fit, seconds = timed(lambda: _fit(name, scheduler=client, **model))  # noqa: B023
                moved = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - sent
            row = {"name": label, "rows": length, "groups": groups, "rows_mb": length * 48 / 1e6}
            row |= {"bytes_moved_mb": moved / 1e6, "seconds": seconds, "speedup": alone / seconds}
            rows.append(row | {"gap": (gap := _gap(local, fit)), "passed": gap < 1e-9})
    return rows
