"""Run workloads beside their peers, print the results and write them as JSON."""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.options import Options
from benchmarks.workloads import WORKLOADS, run


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", choices=WORKLOADS, help=", ".join(WORKLOADS))
    add("--out", type=Path, default=Path("results/benchmarks.json"), help="default: %(default)s")
    add("--scale", type=float, help="multiply every size by this, for a quick look")
    add("--problems", type=int, help="how many problems to make")
    add("--peer-problems", type=int, help="how many of them a slow peer runs")
    add("--repeats", type=int, help="take the best of at most this many (default: 5)")
    add("--peers", type=_names, help="only peers whose names start so, as in numpy,statsmodels")
    add("--routes", type=_names, help="our approximate routes (default: nuts,mcmc)")
    add("--pymc-python", help="the interpreter of an environment that has PyMC and nutpie")
    add("--deseq-python", help="the interpreter of an environment that has PyDESeq2")
    add("--reference", type=Path, help="the reference data (default: ../shared/reference)")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> int:
    args = parse(arguments)
    given = {field.name: getattr(args, field.name) for field in fields(Options)}
    options = Options(**{name: value for name, value in given.items() if value is not None})
    # These hold OpenBLAS to a slower kernel than the processor's, and are read as NumPy loads.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)

    settings = {"scale": options.scale, "repeats": options.repeats}
    report = {**_apart(machine.describe), **settings, "workloads": {}}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        print(name, flush=True)
        report["workloads"][name] = rows = _apart(run, name, options)
        print(*map(_line, rows), sep="\n", flush=True)
        args.out.write_text(json.dumps(report, indent=1) + "\n")
    rows = [row for rows in report["workloads"].values() for row in rows]
    return int(any(row.get("passed") is False for row in rows))


def _apart(function: Any, *arguments: Any) -> Any:
    """Call in a new process, so that no workload inherits another's programs or memory."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(",")))


def _line(row: dict[str, Any]) -> str:
    figures = (
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in row.items()
        if key != "name"
    )
    return f"  {row['name']:<32} {' '.join(figures)}"


if __name__ == "__main__":
    sys.exit(main())
