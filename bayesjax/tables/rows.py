"""From a table to the arrays that the engine takes, counting the rows that cannot be used."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesjax.tables.errors import InputError, counted, quoted
from bayesjax.tables.formula.categories import is_category
from bayesjax.tables.formula.design import Design
from bayesjax.tables.formula.evaluate import Evaluator, Functions, inputs
from bayesjax.tables.formula.syntax import Node, parse
from bayesjax.tables.formula.terms import column_names
from bayesjax.tables.groups import Groups, group_rows
from bayesjax.tables.reading.columns import Columns
from bayesjax.tables.reading.options import ReadOptions


@dataclass(frozen=True)
class Layout:
    """The part that each column plays.

    Attributes:
        roles: the column of each of "weights", "offset" and "trials" that is in use.
        functions: the caller's own, by name; the only part that is not plain data.
    """

    design: Design
    by: list[str]
    roles: dict[str, str]
    functions: Functions = field(default_factory=dict)

    def extras(self) -> list[tuple[str, Node]]:
        named = [(role, Node("name", name)) for role, name in self.roles.items()]
        return [*named, *(("offset", node) for node in self.design.formula.offsets)]

    def names(self, response: bool) -> list[str]:
        formula = self.design.formula
        nodes = [*formula.factors, *(node for _, node in self.extras())]
        return [*column_names([formula.response, *nodes] if response else nodes), *self.by]


@dataclass(frozen=True)
class RowCounts:
    """How many rows were read, how many were left out, and how many each column had missing."""

    read: int
    left_out: int
    missing: dict[str, int]

    def __add__(self, other: "RowCounts") -> "RowCounts":
        missing = dict(Counter(self.missing) + Counter(other.missing))
        return RowCounts(self.read + other.read, self.left_out + other.left_out, missing)

    def __str__(self) -> str:
        causes = ", ".join(f"{count:,} in {quoted(name)}" for name, count in self.missing.items())
        total = counted(self.read, "row")
        return f"Left out {self.left_out:,} of {total} for missing values ({causes})."


@dataclass(frozen=True)
class Rows:
    """A table as arrays. `codes` is -1 where a key is missing; `y` is empty when predicting."""

    X: np.ndarray
    y: np.ndarray
    extras: dict[str, np.ndarray]
    terms: list[str]
    groups: Groups
    codes: np.ndarray
    complete: np.ndarray
    counts: RowCounts
    library: str
    index: Any
    notes: list[str]

    def codes_among(self, groups: Groups) -> np.ndarray:
        """Each row's place among another table's groups, or -1."""
        return np.append(groups.find(self.groups), np.int32(-1))[self.codes]


def first_rows(layout: Layout, data: Any, options: ReadOptions) -> tuple[Layout, Rows]:
    """Read the table that a fit starts from, and learn the formula's state from it."""
    columns = Columns(data, layout.names(response=True), options)
    if not columns.rows:
        raise InputError("The table has a header but no rows.")
    others = []
    if Node("name", ".") in parse(layout.design.text).walk():
        taken = [*column_names([layout.design.formula.response]), *layout.by]
        taken += column_names(node for _, node in layout.extras())
        used = {columns.source.position(name) for name in taken}
        others = [name for i, name in enumerate(columns.source.names) if name and i not in used]
    design = Design(layout.design.text, others)
    design.levels.update({str(f): [] for f in design.formula.factors if is_category(f, columns)})
    layout = replace(layout, design=design)
    return layout, _arrays(layout, columns, response=True, fitting=True)


def later_rows(
    layout: Layout, groups: Groups, data: Any, options: ReadOptions, *, response: bool
) -> Rows:
    """Read another table by what was learnt from the first, whose groups are given."""
    columns = Columns(
        data, layout.names(response), options, layout.design.spellings() | groups.keys
    )
    return _arrays(layout, columns, response=response, fitting=False)


def _arrays(layout: Layout, columns: Columns, *, response: bool, fitting: bool) -> Rows:
    design = layout.design
    targets = [("response", design.formula.response)] * response + layout.extras()
    read = [*(each for _, node in targets for each in inputs(node)), *design.inputs()]
    complete, missing = _complete_rows(columns, [*read, *((name, True) for name in layout.by)])
    counts = RowCounts(columns.rows, columns.rows - int(np.count_nonzero(complete)), missing)
    if fitting and not complete.any():
        raise InputError(f"No row can be fitted. {counts}")
    _check_kinds(design, columns, [name for name, as_labels in read if not as_labels])

    groups, codes = group_rows(columns, layout.by)
    evaluator = Evaluator(columns, complete, design.learnt, layout.functions, fitting)
    X, terms = design.matrix(evaluator, len(groups))
    notes = _mark_undefined(X, terms, complete)
    if counts.left_out:
        X[np.flatnonzero(~complete)] = np.nan
    vectors: dict[str, np.ndarray] = {}
    for role, node in targets:
        values = evaluator.column(node)
        if node.kind != "name":
            values = values.copy()
            notes += _mark_undefined(values[:, None], [str(node)], complete)
        vectors[role] = vectors[role] + values if role in vectors else values
    notes = [*columns.notes, *[str(counts)] * (response and counts.left_out > 0), *notes]
    y, source = vectors.pop("response", np.empty(0)), columns.source
    return Rows(
        X, y, vectors, terms, groups, codes, complete, counts, source.library, source.index, notes
    )


def _complete_rows(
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
                f"first on row {rows[0] + 1:,}. Remove such rows, or change the formula."
            )
    return notes[:3]
