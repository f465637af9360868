"""Measure every route's accuracy and time, and redraw the figures and tables in the docs."""

import argparse
import json
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks import machine
from benchmarks.sweep import gallery
from benchmarks.sweep.measure import measure
from benchmarks.sweep.plan import FULL, QUICK
from benchmarks.sweep.publish import FIGURES, publish, publish_gallery

PARTS = "regressions", "gallery", "banana"
ROOT = Path(__file__).resolve().parents[2]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="fewer sizes and budgets of regressions")
    add("--redraw", action="store_true", help="measure nothing, and draw from --out")
    add("--only", choices=PARTS, help="one part, and not all")
    add("--out", type=Path, default=Path("results/sweep"), help="a folder; default: %(default)s")
    add("--root", type=Path, default=ROOT, help="the folder whose docs to rewrite")
    args = parser.parse_args(arguments)
    args.out.mkdir(parents=True, exist_ok=True)
    parts, start = [args.only] if args.only else PARTS, time.perf_counter()

    def measured(name: str, steps: Iterable[tuple[str, dict]]) -> dict:
        file, command = args.out / f"{name}.json", parser.prog + " --quick" * args.quick
        results = machine.describe() | {"command": command}
        for kind, row in () if args.redraw else steps:
            results.setdefault(kind, []).append(row)
            file.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
            print(f"{time.perf_counter() - start:5.0f} s", *list(row.values())[:6], flush=True)
        return json.loads(file.read_text(encoding="utf-8"))

    if "regressions" in parts:
        plan = QUICK if args.quick else FULL
        steps = (("rows", row) for batch in plan.batches() for row in measure(plan, batch))
        publish(measured("regressions", steps), args.root)
    if "gallery" in parts:
        kinds = {"targets": gallery.targets(), "spreads": gallery.spreads()}
        steps = ((kind, row) for kind, rows in kinds.items() for row in rows)
        publish_gallery(measured("gallery", steps), args.root)
    if "banana" in parts and not args.redraw:
        gallery.draw_banana(args.root / FIGURES / "banana.png")


if __name__ == "__main__":
    main()
