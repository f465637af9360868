"""Run each route over its seeds, and score it against a reference."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesjax.engine.progress import report, reporting, showing_progress
from bayesjax.numerics.status import Status
from bayesjax.reading.errors import counted
from bayesjax.report.accuracy import Reference, Scores
from bayesjax.report.comparison_page import comparison_page
from bayesjax.report.findings import Findings, Subject, Trial
from bayesjax.report.joint import Stein
from bayesjax.report.references import given_reference
from bayesjax.report.routes import LONG_NUTS, Entry, as_route, generator, quietly, route_name, timed
from bayesjax.results.posterior import Posterior
from bayesjax.routes.base import Route, require_whole
from bayesjax.storage.atomic import PathLike, write_text
from bayesjax.tables.labelled import Labelled

MAX_PROBLEMS = 32
# By default there are seeds enough for about this many runs of each route, within these limits.
RUNS, SEEDS = 128, (4, 16)
LEAST_TIMINGS = 3


class Comparison(Findings):
    """What `compare`, `compare_table` and `compare_on` return."""

    def report(self, path: PathLike) -> None:
        """Write one HTML page that needs no other file and no network."""
        write_text(path, comparison_page(self))


@dataclass(frozen=True)
class Contest:
    """`fit(method=, key=)` gives the subject's posteriors. `check` refuses a route."""

    fit: Callable[..., Any]
    check: Callable[[Route], object]
    subject: Subject
    stein: Callable[[np.ndarray], Stein] | None = None  # for some of the problems
    truth_name: str = ""  # of a given reference that has no error of its own
    pooled: bool = False


def sample(total: int, most: int | None, key: Any) -> np.ndarray:
    if total == 0:
        raise ValueError("the batch is empty, so there is nothing to compare")
    if most is None or total <= most:
        return np.arange(total)
    require_whole("max_problems", most, 1)
    return np.sort(generator(key, 0).choice(total, most, replace=False))


def run(contest: Contest, entries: list[Entry], reference: Any, seeds: Any, key: Any) -> Comparison:
    subject = contest.subject
    seeds = np.clip(math.ceil(RUNS / len(subject.labels)), *SEEDS) if seeds is None else seeds
    require_whole("seeds", seeds, 1)
    for entry in entries:
        contest.check(entry.method)
    # Apart, so that no route shares its random numbers with the reference.
    reference_key, score_key, *keys = generator(key, 1).integers(2**31, size=seeds + 2)
    with showing_progress("Comparing"):
        truth, described = _reference(contest, reference, reference_key)
        if not len(good := np.flatnonzero(truth.ok)):
            status = Status(int(np.bincount(truth.status).argmax()))
            raise ValueError(
                f"The reference is not ok for any {subject.noun} ({status.label}): {status.remedy}."
            )
        stein = contest.stein(good) if contest.stein else None
        scorer = Reference(truth[good], bool(contest.truth_name), score_key, stein)
        trials: dict[str, Trial] = {}
        for entry in entries:
            report(f"Running {entry.label}", len(trials), len(entries))
            with reporting(lambda *_: None):
                trials[entry.label] = _trial(contest, entry, keys, good, scorer)

    def again(method: Route) -> Any:
        return quietly(partial(contest.fit, method=method, key=keys[0]))[good]

    notes = _notes(subject, truth, contest.pooled)
    found = scorer.post, described, scorer.is_exact, scorer.noise()
    return Comparison(trials, *found, subject.take(good), notes, again)


def _reference(contest: Contest, reference: Any, key: int) -> tuple[Any, str]:
    if isinstance(reference, Posterior | Labelled | Mapping) or hasattr(reference, "shape"):
        return given_reference(reference, contest.subject), contest.truth_name or "the reference"
    contest.check(method := as_route(reference))
    described = "a long run of NUTS" if method == LONG_NUTS else route_name(method)
    with reporting(lambda *_: None):
        truth = quietly(partial(contest.fit, method=method, key=key))
    return truth, "the exact posterior" if method.is_exact else described


def _trial(
    contest: Contest, entry: Entry, keys: list, good: np.ndarray, scorer: Reference
) -> Trial:
    """Only the first seed's posterior is kept, so memory does not grow with the seeds."""
    times, runs = [], []  # type: ignore[var-annotated]
    for number in range(max(len(keys), LEAST_TIMINGS)):
        fit = partial(contest.fit, method=entry.method, key=keys[number % len(keys)])
        post, *spent = timed(fit, warm=number > 0)
        times.append(spent)
        if number == 0:
            first = post[good]
        if 0 < number < len(keys) and not entry.method.needs_key:
            runs.append(runs[0])
        elif number < len(keys):
            cost = (post.checks or {}).get("evaluations", np.full(len(post), np.nan))
            runs.append((scorer.score(post[good]), post.status[good], cost[good]))
    (scores, status, cost), (seconds, compiling) = zip(*runs, strict=True), np.transpose(times)
    found = Scores.joined(scores), np.array(status), np.array(cost, float)
    return Trial(entry, first, *found, seconds, float(compiling.sum()))


def _notes(subject: Subject, truth: Any, pooled: bool) -> list[str]:
    notes, run = [], counted(len(truth), subject.noun)
    if len(truth) < subject.total:
        notes.append(
            f"Ran a seeded sample of {run}, out of {subject.total:,}; times are for those."
        )
        notes += ["Each route learnt the pooled prior from that sample."] * pooled
    if not truth.ok.all():
        codes, counts = np.unique(truth.status[~truth.ok], return_counts=True)
        causes = ", ".join(f"{n} {Status(c).label}" for c, n in zip(codes, counts, strict=True))
        notes.append(
            f"Scored {truth.ok.sum():,} of {run}; for the rest the reference is not ok ({causes})."
        )
    return notes
