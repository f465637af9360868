"""Measure every route's accuracy and time, and redraw the figures and tables in the docs."""

import argparse
import json
import time
from pathlib import Path

from benchmarks import machine
from benchmarks.sweep.measure import measure
from benchmarks.sweep.plan import FULL, QUICK
from benchmarks.sweep.publish import publish

ROOT = Path(__file__).resolve().parents[2]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="fewer sizes and budgets, in about 10 minutes")
    add("--redraw", action="store_true", help="measure nothing, and draw from --out")
    add("--out", type=Path, default=Path("results/sweep.json"), help="default: %(default)s")
    add("--root", type=Path, default=ROOT, help="the folder of the README and docs to rewrite")
    args = parser.parse_args(arguments)
    if not args.redraw:
        plan, start = QUICK if args.quick else FULL, time.perf_counter()
        command = parser.prog + " --quick" * args.quick
        results = machine.describe() | {"command": command, "rows": []}
        args.out.parent.mkdir(parents=True, exist_ok=True)
        for batch in plan.batches():
            results["rows"] += measure(plan, batch)
            args.out.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
            print(f"{time.perf_counter() - start:5.0f} s  {batch}", flush=True)
    publish(json.loads(args.out.read_text(encoding="utf-8")), args.root)


if __name__ == "__main__":
    main()
