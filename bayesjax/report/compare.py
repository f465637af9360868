"""The front doors for comparing routes: arrays and tables."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import broadcast_batches, flat_take, lift
from bayesjax.engine.progress import showing_progress
from bayesjax.fitting.arrays import fit
from bayesjax.fitting.choices import bound, choose
from bayesjax.fitting.groups import fit_groups
from bayesjax.fitting.settling import settled_on_arrays
from bayesjax.fitting.stores import GroupedRows
from bayesjax.formula.evaluate import Functions
from bayesjax.model.regression import blocks_of
from bayesjax.numerics.arrays import is_traced
from bayesjax.numerics.blocks import Block
from bayesjax.reading.errors import warn
from bayesjax.reading.options import read_options
from bayesjax.reduce.rows import check_rows
from bayesjax.report.findings import Subject
from bayesjax.report.named import array_terms
from bayesjax.report.routes import DEFAULT, LONG_NUTS, choose_routes
from bayesjax.report.running import MAX_PROBLEMS, Comparison, Contest, run, sample
from bayesjax.routes.ep import EP
from bayesjax.routes.exact import Exact
from bayesjax.tables.rows import first_rows
from bayesjax.tables.spec import TableSpec, table_family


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
    seeds: int | None = None,
    max_problems: int | None = MAX_PROBLEMS,
) -> Comparison:
    """Run several routes on the same problems, and measure each one's time and error.

    The data and the model are as for `fit`. `methods` lists routes or their names, or is a dict by
    label of them or of lists of budgets; by default exact or EP, importance sampling, NUTS, HMC,
    Laplace, both SVIs and SVGD. Each runs once for each of `seeds`. `reference` is a route, a
    posterior or draws; by default `Exact()` where that applies, and otherwise a long run of NUTS.
    Only the problems where it is ok are scored. A batch above `max_problems` is sampled, by `key`.
    """
    if is_traced(X, y, prior, weights, offset, trials, key):
        raise ValueError("compare times its routes, so call it outside jit and vmap")
    rows, own = check_rows(X, y, weights=weights, offset=offset, trials=trials)
    if rows.y is None:
        raise TypeError("y must be an array of responses, not None")
    family, prior, _ = choose(family, prior, None, rows.uses)
    family = settled_on_arrays(family, rows, y)
    prior, prior_batch = prior.bind(rows.k)
    batch = broadcast_batches({"the data": own, "the prior": prior_batch})
    chosen = sample(math.prod(batch), max_problems, key)
    lifted = lift(rows, own, batch), lift(prior, prior_batch, batch)
    rows, prior = flat_take(lifted, batch, chosen)
    call = partial(fit, rows.X, rows.y, prior, family, dtype=dtype, **rows.extras)
    subject = Subject.of_arrays(_layout(family, prior, rows.k), array_terms(rows.k), batch, chosen)
    return _run(call, subject, family, prior, methods, reference, seeds, key)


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
    seeds: int | None = None,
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
    family, total = spec.settle(family, rows.grouped(), rows.terms, rows.groups), len(rows.groups)
    chosen = sample(total, max_problems, key)
    prior, own = bound(prior, rows.grouped().rows, len(rows.terms), rows.terms)
    if own not in ((), (1,), (total,)):
        raise ValueError(f"the prior has batch shape {own}, but there are {total} groups")
    prior = flat_take(lift(prior, own, (total,)), (total,), chosen)
    kept, groups = np.isin(rows.codes, chosen), rows.groups.take(chosen)
    X, y, extras = jax.tree.map(lambda a: a[kept], (rows.X, rows.y, rows.extras))
    grouped = GroupedRows.of(X, y, np.searchsorted(chosen, rows.codes[kept]), len(chosen), **extras)
    model = {"terms": rows.terms, "prior": prior, "family": family, "dtype": dtype}
    call = partial(fit_groups, grouped, ids=groups.hashes(), **model)
    layout = _layout(family, prior, len(rows.terms))
    subject = Subject.of_table(layout, rows.terms, rows.groups, chosen, formula, rows.library)
    return _run(call, subject, family, prior, methods, reference, seeds, key)


def _layout(family: Any, prior: Any, k: int) -> tuple[Block, ...]:
    return tuple(block for block in blocks_of(family, prior, k) if block.reported)


def _run(
    call: Any,
    subject: Subject,
    family: Any,
    prior: Any,
    methods: Any,
    reference: Any,
    seeds: int | None,
    key: Any,
) -> Comparison:
    has_exact = Exact.applies(family, prior)
    has_ep = EP.applies(family, prior, subject.layout[0].size)
    entries = choose_routes(methods, ("exact",) * has_exact + ("ep",) * has_ep + DEFAULT)
    if reference is None:
        reference = Exact() if has_exact else LONG_NUTS
    contest = Contest(call, lambda route: route.check(family, prior), subject, pooled=prior.learns)
    return run(contest, entries, reference, seeds, key)
