"""The front door for tables."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from bayesjax.engine.progress import showing_progress
from bayesjax.fitting.choices import choose
from bayesjax.fitting.groups import fit_groups
from bayesjax.fitting.stores import GroupedRows, SharedDesign
from bayesjax.fitting.timing import check_timing, factors_over_time
from bayesjax.formula.evaluate import Functions
from bayesjax.numerics.arrays import working_dtype
from bayesjax.numerics.status import warn_flagged
from bayesjax.reading.errors import InputError, quoted, warn
from bayesjax.reading.options import ReadOptions, read_options
from bayesjax.reading.source import Source, loose
from bayesjax.results.posterior import Posterior
from bayesjax.storage.atomic import PathLike
from bayesjax.tables.faults import examples_in_table
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.result import TableFit
from bayesjax.tables.rows import TableArrays, first_rows
from bayesjax.tables.spec import TableSpec, table_family
from bayesjax.tables.streaming.cluster import Cluster
from bayesjax.tables.streaming.opening import opened
from bayesjax.tables.streaming.parts import Local, Parts
from bayesjax.tables.streaming.reduction import Reader, Reading, collect_table, reduce_table
from bayesjax.tables.streaming.spill import spill_table
from bayesjax.tables.streaming.spreading import fit_on_workers
from bayesjax.tables.streaming.survey import survey
from bayesjax.tables.timing import Timing, as_keys, ticks


def fit_table(
    formula: str,
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    prior: Any = None,
    family: Any = "gaussian",
    method: Any = None,
    sigma: str | None = None,
    time: str | None = None,
    window: Any = None,
    half_life: Any = None,
    weights: str | None = None,
    offset: str | None = None,
    trials: str | None = None,
    key: Any = None,
    dtype: Any = None,
    functions: Functions | None = None,
    checkpoint: PathLike | None = None,
    scheduler: Any = None,
    force: bool = False,
    **reading: Any,
) -> TableFit:
    """Fit one regression for each group of a table.

    Args:
        formula: such as `"y ~ x + log(z) + kind"`, or `"y ~ x + (1 + x | g)"`.
        data: a pandas, Polars, Arrow or Dask table, a dict of columns, or the path of a CSV, TSV,
            Parquet or xlsx file, a glob or a folder. Large files are read in chunks.
        by: the column or columns whose values name the groups; None for one regression.
        prior, family, method, key, dtype, checkpoint: as for `bayesjax.fit`. A prior's values may
            be dicts by term name.
        sigma: a formula for log sigma, such as `"~ x"`, whose terms start with `sigma_`.
        time: a column of numbers or dates, for a posterior at each of a group's times. It is from
            the rows within a `window`, or from all so far, discounted by any `half_life`.
        weights, offset, trials: names of columns, which later tables must have too.
        functions: more functions for the formula, by name. Each takes and gives NumPy arrays.
        scheduler: a Dask client or its scheduler's address, whose workers read and fit the data.
        force: count a file even if another of the files has the same contents.
        reading: `encoding`, `separator`, `decimal`, `date_format`, `missing`, `similar`, `sheet`.

    A table or formula that cannot be used raises `InputError`. Rows with a missing value are left
    out, with a `DataWarning`. Trouble in one group sets its status, with a `StatusWarning`.

    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 6]}
    >>> fit_table("y ~ x", data).summary()["mean"].round(4).tolist()[:2]
    [1.2857, 0.8857]
    """
    options, family = read_options(reading, fit_table), table_family(family, sigma)
    spec = TableSpec.of(
        formula, by, functions, family, sigma, weights=weights, offset=offset, trials=trials
    )
    family, prior, method = choose(family, prior, method, spec.uses)
    if timing := Timing.of(time, window, half_life):
        check_timing(family, prior, window, half_life)
        if loose(timing.column) in map(loose, spec.by):
            raise InputError(f"{quoted(time)} is the time, so leave it out of `by`.")
        spec = replace(spec, timing=timing)
    model = {"prior": prior, "family": family, "method": method, "key": key, "dtype": dtype}
    opening = opened(
        data,
        spec.wanted(response=True),
        options,
        scheduler,
        None if force else (),
        prior.is_multilevel or timing is not None,
    )
    with ExitStack() as spilled:  # its rows are on disk for as long as the table is open
        with showing_progress("Reading"):
            table, fresh = spilled.enter_context(opening)
            assert table is not None
            reader, read = _read(spec, table, options, model, checkpoint)
        spec = reader.spec
        warn([*fresh.notes, *read.notes, *read.counts.notes])
        posterior = read.data
        if not isinstance(posterior, Posterior):
            model["family"] = spec.settle(family, read.data, read.terms, read.groups)
            with showing_progress("Fitting"):
                names: dict = {"terms": read.terms, "ids": read.groups.hashes}
                posterior = fit_groups(read.data, checkpoint=checkpoint, **names, **model)
        examples = examples_in_table(table, reader, posterior)
    warn_flagged(posterior.status, read.groups.describe, examples=examples)
    stated = prior if method.is_exact and not prior.is_population else None
    return TableFit(
        posterior, read.terms, read.counts, spec, read.groups, read.library, fresh.digests, stated
    )


def _read(
    spec: TableSpec,
    table: Source | Parts,
    options: ReadOptions,
    model: dict[str, Any],
    checkpoint: PathLike | None,
) -> tuple[Reader, Reading]:
    """The reading's `data` is what the groups are fitted from, or from a cluster the posterior."""
    if isinstance(table, Source):
        varies = model["prior"].is_multilevel
        spec, whole = first_rows(spec, table, options, share=varies or not model["family"].reduces)
        if spec.timing is not None:
            spec, read = _over_time(spec, spec.timing, whole, model["dtype"])
        elif whole.y.ndim == 2 or (varies and not spec.by):
            y = np.atleast_2d(whole.y)
            read = Reading.of(whole, SharedDesign.of(whole.X, y, **whole.extras))
        else:
            read = Reading.of(whole, whole.grouped())
        return Reader.again(spec, options, table), read
    reader, family = survey(spec, table, options), model["family"]
    if family.reduces:
        read = reduce_table(table, reader, working_dtype(model["dtype"]))
    elif isinstance(table, Local):
        read = spill_table(table, reader)
    elif isinstance(table, Cluster) and family.is_settled and not model["prior"].learns:
        read = fit_on_workers(table, reader, model, checkpoint)
    else:
        read = collect_table(table, reader)
    read.counts.require_some()
    return reader, read


def _over_time(
    spec: TableSpec, timing: Timing, rows: TableArrays, dtype: Any
) -> tuple[TableSpec, Reading]:
    timing, times = timing.settled(rows.times)
    codes = np.where(times.values.is_valid(), rows.codes, -1)
    grouped = GroupedRows.of(rows.X, rows.y, codes, len(rows.groups), **rows.extras)
    spans = timing.window, timing.half_life, working_dtype(dtype)
    factors, chosen = factors_over_time(
        grouped, ticks(times.values), times.clock_shifts(codes), *spans
    )
    keys = rows.groups.take(rows.codes[chosen]).keys | {
        timing.column: as_keys(times.values.take(chosen))
    }
    return replace(spec, timing=timing), Reading.of(replace(rows, groups=GroupKeys(keys)), factors)
