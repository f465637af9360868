"""The wait for a first answer, in units of the time that importing JAX and pandas takes."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.first_call import JOBS
from benchmarks.options import Options
from benchmarks.timing import Row, best_time, timed

ROOT = Path(__file__).resolve().parents[1]


@contextmanager
def _empty_caches() -> Iterator[tuple[Callable[..., str], Path]]:
    """A way to run Python, which keeps its bytecode as an installed package does; and a folder."""
    with tempfile.TemporaryDirectory() as folder:
        unset = "PYTHONDONTWRITEBYTECODE", "JAX_COMPILATION_CACHE_DIR"
        env = {name: value for name, value in os.environ.items() if name not in unset}
        env |= {"BAYESJAX_CACHE": folder, "NUMBA_CACHE_DIR": folder}

        def python(*words: object) -> str:
            command = [sys.executable, *map(str, words)]
            return subprocess.check_output(command, env=env, cwd=ROOT, text=True)

        yield python, Path(folder)


def _job(name: str, options: Options) -> Row:
    with _empty_caches() as (python, _):
        run = partial(python, "-m", "benchmarks.first_call", name, options.reference)
        (first, _), (second, again) = (json.loads(run()) for _ in range(2))
    row = {"name": name, "empty": first.pop("seconds"), "second": second["seconds"]}
    return row | first | {"again": again["seconds"], "programs_again": again["programs"]}


def _command(name: str, *words: object) -> Row:
    with _empty_caches() as (python, folder):
        run = partial(python, "-m", "bayesjax", *words, "--report", folder / "page.html")
        return {"name": name, "empty": timed(run)[1], "second": timed(run)[1]}


def startup(options: Options) -> list[Row]:
    """Seconds with `empty` caches and on a `second` run; then `again` with 10% more data."""
    with _empty_caches() as (python, _):
        python("-c", "import bayesjax as bj; [getattr(bj, name) for name in bj.__all__]")
        unit = best_time(partial(python, "-c", "import jax, pandas"), options.repeats)
    rows = [_job(name, options) for name in JOBS] + [_command("bayesjax demo", "demo")]
    for row in rows:
        row |= {f"{when}_units": row[when] / unit for when in ("empty", "second")}
    return [{"name": "import jax, pandas", "seconds": unit}, *rows]
