"""A table's columns as a NumPyro model's arguments of the same names."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.engine.ragged import Membership
from bayesjax.fitting.arguments import Arguments
from bayesjax.model.sites import Model, list_sites
from bayesjax.numerics.arrays import on_host
from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import InputError, naming_rows, quoted, warn
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import EVERY_COLUMN, loose
from bayesjax.tables.groups import GroupKeys, group_rows
from bayesjax.tables.rows import RowCounts, complete_rows


@dataclass(frozen=True)
class TableArguments:
    values: dict[str, np.ndarray]
    groups: GroupKeys
    codes: np.ndarray
    complete: np.ndarray
    counts: RowCounts
    library: str
    index: Any
    remembered: dict[str, Any]  # of how it was read

    def arguments(
        self, codes: np.ndarray, count: int, whole: Sequence[str], shared: Mapping[str, Any] | None
    ) -> Arguments:
        """Of the complete rows that have a group. The columns in `whole` are integers."""
        kept = self.complete & (codes >= 0)
        rows = {name: values[kept] for name, values in self.values.items()}
        rows |= {n: rows[n].astype(int) for n in whole if n in rows and _is_whole(rows[n])}
        return Arguments(count, {}, {}, {}, rows, Membership(codes[kept], count)).sharing(shared)


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.all((values == np.round(values)) & (np.abs(values) < 2**53)))


def _read(
    columns: Columns, names: Sequence[str], by: Sequence[str], options: ReadOptions
) -> TableArguments:
    with naming_rows(columns.source.row_name):
        for name in names:
            if columns.kind(name) == "category":
                raise InputError(
                    f"Column {quoted(name)} holds text, and a model's arguments are numbers. Give "
                    "it codes, as by pandas.factorize."
                )
        read = [*((name, False) for name in names), *((name, True) for name in by)]
        (complete, missing), (groups, codes) = complete_rows(columns, read), group_rows(columns, by)
        values = {name: columns.numbers(name) for name in names}
    counts = RowCounts(columns.rows, columns.rows - int(complete.sum()), missing)
    warn(columns.notes)
    source = columns.source
    return TableArguments(
        values, groups, codes, complete, counts, source.library, source.index, options.remembered
    )


def first_table(
    model: Model, data: Any, by: Sequence[str], shared: Mapping[str, Any], options: ReadOptions
) -> tuple[TableArguments, Arguments]:
    """An argument that has a default needs no column."""
    columns = Columns(data, [EVERY_COLUMN, *by], options)
    present = set(map(loose, [*columns.source.names, *columns.source.index_names]))
    names = [
        name
        for name, own in inspect.signature(model).parameters.items()
        if own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY) and name not in shared
        if own.default is own.empty or loose(name) in present
    ]
    if not names:
        raise InputError("No argument of the model has the name of a column. Rename one of them.")
    read = _read(columns, names, by, options)
    read.counts.require_some()
    warn(read.counts.notes)
    given = read.arguments(read.codes, len(read.groups), (), shared)
    assert given.members is not None
    # Files do not keep integers apart from floats, so the model's own needs decide.
    try:
        with on_host():
            list_sites(model, given.one(given.members.sizes.max()), given.constants)
    except (TypeError, IndexError):
        given = replace(given, rows=read.arguments(read.codes, given.count, names, None).rows)
    return read, replace(given, describe=read.groups.describe)


def later_table(
    data: Any, names: Sequence[str], known: Mapping[str, pa.Array], options: ReadOptions
) -> TableArguments:
    return _read(Columns(data, [*names, *known], options, known), names, list(known), options)
