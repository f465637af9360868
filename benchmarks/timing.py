"""Time a call, and race ours against peers that give the same answer."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.machine import with_peak_memory
from benchmarks.options import Options

Row = dict[str, Any]
Answer = tuple[np.ndarray, np.ndarray]  # means and sds, each (problems, k)

REPEAT_BUDGET_SECONDS = 8.0  # a slow call stops repeating after this, having run at least once
AGREEMENT = 1e-6  # in posterior sds: above any peer's rounding, and far below any real mistake


@dataclass(frozen=True)
class Entrant:
    """One way to get a workload's answer.

    `run` is timed. `read` is not: it turns the result into an `Answer`, and is None for a
    yardstick that has no answer. `problems` is set where only the first so many are run.
    """

    name: str
    run: Callable[[], Any]
    read: Callable[[Any], Answer] | None = tuple
    problems: int | None = None
    needs: str | None = None


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def best_time(call: Callable[[], Any], repeats: int) -> float:
    times = [timed(call)[1]]
    while len(times) < repeats and sum(times) < REPEAT_BUDGET_SECONDS:
        times.append(timed(call)[1])
    return min(times)


def disagreement(ours: Answer, theirs: Answer) -> float:
    """The largest gap in a mean or an sd, in sds, over the problems that the peer answered."""
    their_mean, their_sd = (np.asarray(part) for part in theirs)
    mean, sd = (part[: len(their_mean)] for part in ours)
    answered = np.isfinite(their_sd).all(axis=-1)
    gaps = np.maximum(abs(mean - their_mean)[answered], abs(sd - their_sd)[answered])
    return float(np.max(gaps / their_sd[answered]))


def race(ours: Entrant, peers: Sequence[Entrant], problems: int, options: Options) -> list[Row]:
    """A row for each entrant. A peer that disagrees with ours stops the run before it is timed."""
    rows: list[Row] = []
    for entrant in [ours, *(peer for peer in peers if options.wants(peer.name))]:
        if entrant.needs and not find_spec(entrant.needs):
            rows.append({"name": entrant.name, "skipped": f"{entrant.needs} is not installed"})
            continue
        (result, first), peak = with_peak_memory(lambda run=entrant.run: timed(run))
        row: Row = {"name": entrant.name, "problems": entrant.problems or problems}
        if entrant is ours:
            answer = ours.read(result)
        elif entrant.read:
            row["gap_in_sds"] = gap = disagreement(answer, entrant.read(result))
            if not gap <= AGREEMENT:
                raise RuntimeError(f"{entrant.name} differs from {ours.name} by {gap:.2g} sds")
        del result
        seconds = best_time(entrant.run, options.repeats)
        row |= {"seconds": seconds, "first_call_seconds": first, "peak_mb": peak}
        if entrant is not ours:
            row["speedup"] = seconds * problems / row["problems"] / rows[0]["seconds"]
        rows.append(row)
    return rows
