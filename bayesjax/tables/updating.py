"""Adding a table's rows to an exact fit, with any new groups and new levels of categories."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesjax.fitting.groups import fit_groups, update_groups, widened
from bayesjax.fitting.stores import GroupedFactors
from bayesjax.formula.categories import UnseenLevels
from bayesjax.formula.limits import MAX_LEVELS, check_memory
from bayesjax.numerics.status import warn_flagged
from bayesjax.reading.errors import InputError, listed, quoted, warn
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import Source
from bayesjax.reduce.batch import merge_groups
from bayesjax.routes.exact import stated_prior
from bayesjax.tables.faults import examples_in_table
from bayesjax.tables.streaming.opening import opened
from bayesjax.tables.streaming.reduction import Reader, Reading, reduce_table

Levels = dict[str, list[str]]


def _joined(first: Levels, second: Levels) -> Levels:
    found = {
        name: list(dict.fromkeys([*own, *second.get(name, ())])) for name, own in first.items()
    }
    for name in (name for name, own in found.items() if len(own) > MAX_LEVELS):
        raise InputError(
            f"{quoted(name)} would have over {MAX_LEVELS:,} levels, which is the limit."
        )
    return found


def _knowing(reader: Reader, levels: Levels) -> Reader:
    return replace(
        reader, spec=replace(reader.spec, design=replace(reader.spec.design, levels=levels))
    )


def _levels_in(reader: Reader, source: Source) -> Levels:
    levels = reader.spec.design.levels
    while True:
        try:
            _knowing(reader, levels).fold(source, lambda rows: None, lambda first, _: first)
        except UnseenLevels as error:
            levels = _joined(levels, {error.args[1]: error.args[2]})
        else:
            return levels


def _reduced(table: Any, reader: Reader, dtype: Any) -> tuple[Reader, Reading]:
    """New levels come after the known ones, so the reference and every term keep their meaning."""
    try:
        return reader, reduce_table(table, reader, dtype)
    except UnseenLevels:
        each, known = partial(_levels_in, reader), reader.spec.design.levels
    levels = each(table) if isinstance(table, Source) else table.fold(each, _joined)
    notes = [
        f"{quoted(name)} has new levels, which now have terms: {listed(own[len(known[name]) :])}."
        for name, own in levels.items()
        if own != known[name]
    ]
    reader = replace(_knowing(reader, levels), notes=notes)
    return reader, reduce_table(table, reader, dtype)


def _with_new_terms(fit: Any, new: Reading, where: np.ndarray, count: int, discount: float) -> Any:
    post, k = fit.posterior, len(new.terms)
    prior = fit.prior or stated_prior(post)
    if fit.prior is None and jax.tree.leaves(prior):
        raise InputError(
            "The rows have new levels, and this fit's prior has no values for their terms. Remove "
            "such rows, or fit all the rows again."
        )
    check_memory(0, k, count)
    old = widened(post.data, np.array(list(map(new.terms.index, fit.terms))), k, discount)
    both = GroupedFactors(merge_groups(old, new.data.factor, where, count), post.uses)
    return fit_groups(both, terms=new.terms, prior=prior, family=post.family, dtype=post.dtype)


def updated(
    fit: Any, data: Any, options: ReadOptions, discount: float, scheduler: Any, force: bool
) -> Any:
    if fit.posterior.is_multilevel or fit.spec.timing:
        kind = "A fit over time" if fit.spec.timing else "A multilevel fit"
        raise InputError(f"{kind} cannot take more rows. Fit all the rows again.")
    if not fit.posterior.method.is_exact:
        raise fit.posterior.method.not_updatable()
    if np.ndim(discount) or not 0 <= discount <= 1:
        raise InputError(f"discount must be one number from 0 to 1, not {discount}.")
    options = fit.spec.inherited(options)
    spec, seen = fit.spec.remembering(options), None if force else fit.digests
    with opened(data, spec.wanted(True), options, scheduler, seen) as (table, fresh):
        if table is None:
            warn(fresh.notes)
            return fit
        reader, new = _reduced(table, Reader(spec, options, fit.keys.keys), fit.posterior.dtype)
        warn([*fresh.notes, *new.notes, *new.counts.notes])
        keys, where = fit.keys.union(new.groups)
        if new.terms != fit.terms:
            posterior = _with_new_terms(fit, new, where, len(keys), float(discount))
        else:
            nothing = jax.tree.map(lambda a: a[:0], new.data.factor)
            factor = merge_groups(nothing, new.data.factor, where, len(keys))
            posterior = update_groups(fit.posterior, factor, float(discount))
        examples = examples_in_table(table, reader, posterior)
    warn_flagged(posterior.status, keys.describe, examples=examples)
    counts = {"rows": fit.rows + new.counts, "digests": fit.digests | fresh.digests}
    found = replace(
        fit, posterior=posterior, terms=new.terms, spec=reader.spec, keys=keys, **counts
    )
    return found if len(keys) == len(fit) else found._take(keys.order())
