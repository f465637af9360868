"""From a table to the arrays that the engine takes, counting the rows that cannot be used."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from bayesjax.fitting.stores import GroupedRows
from bayesjax.formula.binomial import successes
from bayesjax.formula.categories import level_codes
from bayesjax.formula.design import Design
from bayesjax.formula.evaluate import Evaluator, inputs
from bayesjax.formula.syntax import Node
from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import InputError, counted, naming_rows, quoted, row_name
from bayesjax.reading.options import ReadOptions
from bayesjax.reduce.rows import is_idle
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys, group_rows
from bayesjax.tables.levels import level_rows, varying_rows
from bayesjax.tables.spec import TableSpec


@saved_as("row_counts")
@dataclass(frozen=True)
class RowCounts:
    """How many rows were read, how many were left out, and how many each column had missing."""

    read: int
    left_out: int
    missing: dict[str, int]

    def __add__(self, other: "RowCounts") -> "RowCounts":
        missing = dict(Counter(self.missing) + Counter(other.missing))
        return RowCounts(self.read + other.read, self.left_out + other.left_out, missing)

    def require_some(self) -> None:
        if self.left_out == self.read:
            raise InputError(f"No row can be fitted. {self}")

    @property
    def notes(self) -> list[str]:
        return [str(self)] * (self.left_out > 0)

    def __str__(self) -> str:
        causes = ", ".join(f"{count:,} in {quoted(name)}" for name, count in self.missing.items())
        total = counted(self.read, "row")
        return f"Left out {self.left_out:,} of {total} for missing values ({causes})."


@dataclass(frozen=True)
class TableArrays:
    """A table as arrays. `codes` is -1 where a key is missing; `y` is empty when predicting.

    With several responses, each row of the table comes once for each of them.
    """

    X: np.ndarray
    y: np.ndarray
    extras: dict[str, Any]
    terms: list[str]
    groups: GroupKeys
    codes: np.ndarray
    complete: np.ndarray
    counts: RowCounts
    library: str
    index: Any
    notes: list[str]
    times: Any = None

    def codes_among(self, groups: GroupKeys) -> np.ndarray:
        """Each row's place among another table's groups, or -1."""
        return np.append(groups.find(self.groups), np.int32(-1))[self.codes]

    def grouped(self) -> GroupedRows:
        """A row that a fit leaves out is in no group, so it is never copied, padded or sent."""
        idle = ~self.complete | is_idle(self.y, self.extras.get("weights"))
        codes = np.where(idle, -1, self.codes) if idle.any() else self.codes
        return GroupedRows.of(self.X, self.y, codes, len(self.groups), **self.extras)


def first_rows(
    spec: TableSpec, data: Any, options: ReadOptions, share: bool = False
) -> tuple[TableSpec, TableArrays]:
    """Read the table that a fit starts from, and learn the formula's state from it.

    If it may `share` a design among the responses of one group, `y` is `(responses, rows)`.
    """
    columns = Columns(data, spec.wanted(response=True), options)
    with naming_rows(columns.source.row_name):
        spec = spec.settled(columns)
        return spec, arrays(spec, columns, response=True, fitting=True, share=share)


def later_rows(
    spec: TableSpec,
    known: Mapping[str, pa.Array],
    data: Any,
    options: ReadOptions,
    *,
    response: bool,
) -> TableArrays:
    """Read another table by what was learnt from the first, and by `known` spellings of keys."""
    levels = {n: v.unique() for own in spec.levels.values() for n, v in own.keys.keys.items()}
    spellings = spec.design.spellings() | levels | dict(known)
    columns = Columns(data, spec.wanted(response), spec.inherited(options), spellings)
    with naming_rows(columns.source.row_name):
        return arrays(spec, columns, response=response, fitting=False)


def evaluator_for(
    spec: TableSpec, columns: Columns, *, response: bool, fitting: bool
) -> tuple[Evaluator, RowCounts]:
    """What works out the formula on the rows that have no missing value."""
    read = spec.inputs(response)
    complete, missing = complete_rows(columns, read)
    counts = RowCounts(columns.rows, columns.rows - int(np.count_nonzero(complete)), missing)
    if fitting:
        counts.require_some()
    _check_kinds(spec.design, columns, [name for name, as_labels in read if not as_labels])
    return Evaluator(columns, complete, spec.design.learnt, spec.functions, fitting), counts


def arrays(
    spec: TableSpec, columns: Columns, *, response: bool, fitting: bool, share: bool = False
) -> TableArrays:
    times = spec.timing and spec.timing.read(columns)
    evaluator, counts = evaluator_for(spec, columns, response=response, fitting=fitting)
    formula, complete = spec.design.formula, evaluator.complete
    groups, codes = group_rows(columns, spec.by)
    levels = [level_rows(each, evaluator, spec.by) for each in formula.varying]
    X, terms, bars = spec.design.matrix(evaluator, len(groups))
    matrices = [(X, terms), *(each for own in bars for each in own)]
    notes = list(
        dict.fromkeys(note for each in matrices for note in _mark_undefined(*each, complete))
    )
    if counts.left_out:
        X[np.flatnonzero(~complete)] = np.nan

    def column(node: Node) -> np.ndarray:
        values = evaluator.column(node)
        if node.kind != "name":
            values, known = values.copy(), complete_rows(columns, inputs(node))[0]
            notes.extend(_mark_undefined(values[:, None], [str(node)], complete & known))
        return values

    extras: dict[str, Any] = {}
    if formula.varying:
        given = levels, spec.levels, codes, complete
        extras["varying"] = varying_rows(formula.varying, bars, *given)
    for role, node in spec.extras(response):
        extras[role] = extras[role] + column(node) if role in extras else column(node)
    if formula.trials is not None and not response:
        extras["trials"] = np.ones(columns.rows)  # so that the mean is the probability
    for node in formula.responses if response and formula.many else ():
        if node.kind == "name" and columns.kind(node.value) == "category":
            raise InputError(
                f"Column {quoted(node)} holds text, so it cannot be a response. To take every "
                f"column but this one, write `. - {node} ~ ...`."
            )
    if response and (ranks := spec.design.named_ranks):
        node, remedy = formula.responses[0], "fit with this value among the family's `levels`"
        responses = [level_codes(node, evaluator.labels(node), ranks, complete, remedy) + 1.0]
    else:
        responses = [column(node) for node in formula.responses] if response else [np.empty(0)]
    if response and spec.design.out_of is not None:
        responses = [successes(each, extras["trials"]) for each in responses]
    y = np.column_stack(responses).ravel() if formula.many else responses[0]
    if formula.many and (gaps := int(np.isnan(y).sum())):
        notes.append(f"Left out {counted(gaps, 'missing response')}, each from its own regression.")
    source, notes = columns.source, [*columns.notes, *notes]
    rows = TableArrays(
        X,
        y,
        extras,
        terms,
        groups,
        codes,
        complete,
        counts,
        source.library,
        source.index,
        notes,
        times,
    )
    return _for_each_response(rows, spec, share) if formula.many else rows


def _for_each_response(rows: TableArrays, spec: TableSpec, share: bool) -> TableArrays:
    names = pa.array(list(map(str, spec.design.formula.responses)), pa.large_string())
    if share and not spec.by:
        groups = GroupKeys({spec.response_key: names})
        return replace(rows, y=rows.y.reshape(-1, len(names)).T, groups=groups)
    row = np.repeat(np.arange(len(rows.codes)), len(names))
    group, own = np.divmod(np.arange(len(rows.groups) * len(names)), len(names))
    codes = rows.codes[:, None].astype(np.int64) * len(names) + np.arange(len(names))
    return replace(
        rows,
        X=rows.X[row],
        extras=jax.tree.map(lambda values: values[row], rows.extras),
        groups=GroupKeys(rows.groups.take(group).keys | {spec.response_key: names.take(own)}),
        codes=np.maximum(codes.ravel(), -1),
        complete=rows.complete[row],
        times=None if rows.times is None else rows.times.take(row),
        index=None if rows.index is None else rows.index[row],
    )


def complete_rows(
    columns: Columns, read: Iterable[tuple[str, bool]]
) -> tuple[np.ndarray, dict[str, int]]:
    complete = np.ones(columns.rows, bool)
    missing = {}
    for name, as_labels in dict.fromkeys(read):
        absent = columns.labels(name).codes < 0 if as_labels else np.isnan(columns.numbers(name))
        if count := int(np.count_nonzero(absent)):
            missing[name] = count
            complete &= ~absent
    return complete, missing


def _check_kinds(design: Design, columns: Columns, names: list[str]) -> None:
    """Refuse numbers where the fit had dates, as when a spreadsheet wrote its serial numbers."""
    for name in names:
        kind = "date" if columns.kind(name) == "date" else "number"
        fitted = design.kinds.setdefault(name, kind)
        if kind != fitted and not np.isnan(columns.numbers(name)).all():
            raise InputError(
                f"Column {quoted(name)} holds {kind}s here, and held {fitted}s in the fit. "
                f"Write it as {fitted}s."
            )


def _mark_undefined(values: np.ndarray, names: list[str], complete: np.ndarray) -> list[str]:
    """Make results such as log(-1) infinite, in place, so that their groups are flagged.

    As NaN they would pass for missing, and the fit would quietly be of the other rows.
    """
    computed = [j for j, name in enumerate(names) if "(" in name or ":" in name]
    notes = []
    for j in computed:
        rows = np.flatnonzero(complete & ~np.isfinite(values[:, j]))
        if len(rows):
            values[rows, j] = np.inf
            notes.append(
                f"{quoted(names[j])} is infinite or undefined on {counted(len(rows), 'row')}, "
                f"first on {row_name(rows[0])}. Remove such rows, or change the formula."
            )
    return notes[:3]
