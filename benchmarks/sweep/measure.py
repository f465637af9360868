"""Run a plan through `bj.compare`."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import bayesjax as bj
from bayesjax.report.routes import timed
from benchmarks.sweep.plan import Batch, Plan

NOISE = "noise"


def measure(plan: Plan, batch: Batch) -> Iterator[dict[str, Any]]:
    """A row for each run on one batch, and one for the reference's noise."""
    runs, arguments = plan.methods(batch), batch.arguments()
    methods = {str(number): run[-1] for number, run in enumerate(runs)}
    found = bj.compare(**arguments, methods=methods, max_problems=None)
    facts = asdict(batch) | {"scored": len(found.reference)}
    shares = found.accurate().values()
    for (route, setting, value, method), row, share in zip(
        runs, found.records(), shares, strict=True
    ):
        del row["method"]
        if plan.repeats > 1:
            again = timed(partial(bj.fit, **arguments, method=method), plan.repeats - 2)
            row["seconds"] = min(row["seconds"], again.seconds)
        yield facts | {"route": route, "setting": setting, "value": value, "accurate": share} | row
    yield facts | {"route": NOISE, "setting": "", "value": 0} | found.noise
