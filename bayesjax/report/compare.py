"""The front doors for comparing routes: arrays and tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import broadcast_batches, flat_take, lift
from bayesjax.engine.keys import seeds
from bayesjax.engine.progress import report, reporting
from bayesjax.fitting.arrays import fit
from bayesjax.fitting.choices import bound, choose
from bayesjax.fitting.groups import fit_groups
from bayesjax.fitting.stores import GroupedRows
from bayesjax.formula.evaluate import Functions
from bayesjax.numerics.arrays import is_traced
from bayesjax.numerics.status import Status
from bayesjax.reading.errors import counted, warn
from bayesjax.reading.options import read_options
from bayesjax.reduce.rows import check_rows
from bayesjax.report.accuracy import Reference
from bayesjax.report.comparison_page import comparison_page
from bayesjax.report.findings import Findings, Subject, Trial
from bayesjax.report.named import array_terms, index_label
from bayesjax.report.routes import (
    LONG_NUTS,
    Timed,
    as_route,
    choose_routes,
    quietly,
    route_name,
    timed,
)
from bayesjax.routes.base import require_whole
from bayesjax.routes.exact import Exact
from bayesjax.storage.atomic import PathLike, write_text
from bayesjax.tables.progress import showing_progress
from bayesjax.tables.rows import first_rows
from bayesjax.tables.spec import TableSpec, table_family

MAX_PROBLEMS = 32


class Comparison(Findings):
    """What `compare` and `compare_table` return."""

    def report(self, path: PathLike) -> None:
        """Write one HTML page that needs no other file and no network."""
        write_text(path, comparison_page(self))


def compare(
    X: Any,
    y: Any,
    prior: Any = None,
    family: Any = "gaussian",
    methods: Any = None,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    key: Any = None,
    dtype: Any = None,
    *,
    reference: Any = None,
    max_problems: int | None = MAX_PROBLEMS,
) -> Comparison:
    """Run several routes on the same problems, and measure each one's time and error.

    The data and the model are as for `fit`. `methods` lists routes or their names, or is a dict of
    them by label; by default exact, importance sampling, NUTS, HMC, Laplace, both SVIs and SVGD.
    `reference` is `Exact()` where that applies, and otherwise a long run of NUTS; only the
    problems where it is ok are scored. A batch above `max_problems` is sampled, by `key`.
    """
    if is_traced(X, y, prior, weights, offset, trials, key):
        raise ValueError("compare times its routes, so call it outside jit and vmap")
    rows, own = check_rows(X, y, weights=weights, offset=offset, trials=trials)
    if rows.y is None:
        raise TypeError("y must be an array of responses, not None")
    family, prior, _ = choose(family, prior, None, rows.uses)
    family = family if family.is_settled else family.settled(rows.used_y(), None)
    prior, prior_batch = prior.bind(rows.k)
    batch = broadcast_batches({"the data": own, "the prior": prior_batch})
    chosen = _sample(math.prod(batch), max_problems, key)
    lifted = lift(rows, own, batch), lift(prior, prior_batch, batch)
    rows, prior = flat_take(lifted, batch, chosen)
    call = partial(fit, rows.X, rows.y, prior, family, dtype=dtype, **rows.extras)
    labels = list(map(index_label(batch), chosen))
    subject = Subject(array_terms(rows.k), labels, {"problem": chosen}, math.prod(batch))
    return _run(call, subject, family, prior, methods, reference, key)


def compare_table(
    formula: str,
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    prior: Any = None,
    family: Any = "gaussian",
    methods: Any = None,
    sigma: str | None = None,
    weights: str | None = None,
    offset: str | None = None,
    trials: str | None = None,
    key: Any = None,
    dtype: Any = None,
    reference: Any = None,
    max_problems: int | None = MAX_PROBLEMS,
    functions: Functions | None = None,
    **reading: Any,
) -> Comparison:
    """`compare` for the groups of a table, with the arguments of `fit_table`."""
    family = table_family(family, sigma)
    spec = TableSpec.of(
        formula, by, functions, family, sigma, weights=weights, offset=offset, trials=trials
    )
    with showing_progress("Reading"):
        spec, rows = first_rows(spec, data, read_options(reading, compare_table))
    warn([*rows.notes, *rows.counts.notes])
    family, prior, _ = choose(family, prior, None, frozenset(rows.extras))
    family, total = spec.settle(family, rows.grouped(), rows.terms), len(rows.groups)
    chosen = _sample(total, max_problems, key)
    prior, own = bound(prior, rows.grouped().rows, len(rows.terms), rows.terms)
    if own not in ((), (1,), (total,)):
        raise ValueError(f"the prior has batch shape {own}, but there are {total} groups")
    prior = flat_take(lift(prior, own, (total,)), (total,), chosen)
    kept, groups = np.isin(rows.codes, chosen), rows.groups.take(chosen)
    X, y, extras = jax.tree.map(lambda a: a[kept], (rows.X, rows.y, rows.extras))
    grouped = GroupedRows.of(X, y, np.searchsorted(chosen, rows.codes[kept]), len(chosen), **extras)
    model = {"terms": rows.terms, "prior": prior, "family": family, "dtype": dtype}
    call = partial(fit_groups, grouped, ids=groups.hashes(), **model)
    labels = list(map(groups.label, range(len(chosen))))
    subject = Subject(rows.terms, labels, groups.keys, total, formula, rows.library, "group")
    return _run(call, subject, family, prior, methods, reference, key)


def _random(key: Any, stream: int) -> np.random.Generator:
    return np.random.default_rng(np.asarray(seeds(key, ()).fold(stream).words))


def _sample(total: int, most: int | None, key: Any) -> np.ndarray:
    if total == 0:
        raise ValueError("the batch is empty, so there is nothing to compare")
    if most is None or total <= most:
        return np.arange(total)
    require_whole("max_problems", most, 1)
    return np.sort(_random(key, 0).choice(total, most, replace=False))


def _run(
    call: Callable[..., Any],
    subject: Subject,
    family: Any,
    prior: Any,
    methods: Any,
    reference: Any,
    key: Any,
) -> Comparison:
    has_exact = Exact.applies(family, prior)
    routes = choose_routes(methods, has_exact)
    reference = as_route(reference or (Exact() if has_exact else LONG_NUTS))
    for method in (*routes.values(), reference):
        method.check(family, prior)
    # Apart, so that no route shares its random numbers with the reference.
    route_key, reference_key, noise_key = _random(key, 1).integers(2**31, size=3)
    runs: dict[str, Timed] = {}
    with showing_progress("Comparing"):
        for name, method in [*routes.items(), (None, reference)]:
            report(f"Running {name or 'the reference'}", len(runs), len(routes) + 1)
            with reporting(lambda *_: None):
                if name is None:
                    truth = quietly(partial(call, method=method, key=reference_key))
                else:
                    runs[name] = timed(partial(call, method=method, key=route_key))
    good = np.flatnonzero(truth.ok)
    if not len(good):
        status = Status(int(np.bincount(truth.status).argmax()))
        raise ValueError(
            f"The reference is not ok for any {subject.noun} ({status.label}): {status.remedy}."
        )
    notes = _notes(subject, truth, prior.learns)
    scorer = Reference(truth[good])
    trials = {
        name: Trial(replace(run, post=run.post[good]), scorer.score(run.post[good]))
        for name, run in runs.items()
    }
    described = "a long run of NUTS" if reference == LONG_NUTS else route_name(reference)
    described = "the exact posterior" if reference.is_exact else described
    noise = scorer.noise(noise_key)
    return Comparison(trials, scorer.post, described, noise, subject.take(good), notes)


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
