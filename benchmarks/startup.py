"""A repeated command, against importing the libraries that it needs."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.options import Options
from benchmarks.timing import Row, best_time, timed

LIBRARIES = "import jax, numpyro, optax, scipy.special, pandas, pyarrow, duckdb, typer"


def startup(options: Options) -> list[Row]:
    data = options.reference / "real" / "gapminder.csv"
    commands = {
        "importing the libraries": ["-c", LIBRARIES],
        "bayesjax --help": ["-m", "bayesjax", "--help"],
        "gapminder fit": ["-m", "bayesjax", "fit", data, "-f", "lifeExp ~ year", "--by", "country"],
    }
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as cache:
        settings = {"env": os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, "check": True}
        for name, words in commands.items():
            call = partial(
                subprocess.run, [sys.executable, *words], capture_output=True, **settings
            )
            first, seconds = timed(call)[1], best_time(call, options.repeats)
            rows.append({"name": name, "seconds": seconds, "first_call_seconds": first})
            rows[-1]["over_importing"] = seconds / rows[0]["seconds"]
    return rows
