"""Run a plan through `bj.compare`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import bayesjax as bj
from bayesjax.report.routes import timed
from benchmarks.sweep.plan import Batch, Plan

NOISE = "noise"
LEAST_MS, MOST_TIMED = 600, 100_000


def _milliseconds(batch: Batch, method: Any, rough: float, repeats: int) -> float:
    """For each problem, in a batch so large that a call's own overhead is lost in it."""
    count = batch.problems
    while count < MOST_TIMED and count * rough < LEAST_MS:
        count = min(max(int(1.5 * LEAST_MS / rough), 2 * count), MOST_TIMED)
        call = partial(bj.fit, **replace(batch, problems=count).arguments(), method=method)
        rough = 1000 * min(timed(call)[1] for _ in range(repeats)) / count
    return rough


def measure(plan: Plan, batch: Batch) -> Iterator[dict[str, Any]]:
    """A row for each run on one batch, and one for the reference's noise."""
    runs, arguments = plan.methods(batch), batch.arguments()
    methods = {str(number): run[-1] for number, run in enumerate(runs)}
    found = bj.compare(**arguments, methods=methods, seeds=1, max_problems=None)
    facts = asdict(batch) | {"scored": len(found.reference)}
    shares = found.accurate().values()
    for (route, setting, value, method), row, share in zip(
        runs, found.records(), shares, strict=True
    ):
        del row["method"]
        row["ms"] = 1000 * row["seconds"] / batch.problems
        if replace(batch, family=plan.base.family) == plan.base:
            row["ms"] = _milliseconds(batch, method, row["ms"], plan.repeats)
        yield facts | {"route": route, "setting": setting, "value": value, "accurate": share} | row
    yield facts | {"route": NOISE, "setting": "", "value": 0} | found.noise
