"""The pass that turns a table's chunks into what the engine fits, and merges them by group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from bayesjax.engine import ragged
from bayesjax.engine.axes import flat_take
from bayesjax.engine.tiles import slices
from bayesjax.fitting.stores import GroupedFactors, GroupedRows
from bayesjax.formula.limits import check_memory
from bayesjax.reading.labels import is_text
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import Source, chunk_rows
from bayesjax.reading.spellings import refuse_look_alikes, usual_spellings
from bayesjax.reduce.batch import merge_groups
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.rows import RowCounts, TableArrays, later_rows
from bayesjax.tables.spec import TableSpec
from bayesjax.tables.streaming.parts import Parts

MAX_NOTES = 8


@dataclass(frozen=True)
class Reading:
    """What some of a table's rows come to. `data` goes with `groups`."""

    data: Any
    groups: GroupKeys
    terms: list[str]
    counts: RowCounts
    notes: list[str]
    library: str
    typed: bool = True

    @staticmethod
    def of(rows: TableArrays, data: Any, typed: bool = True) -> "Reading":
        return Reading(data, rows.groups, rows.terms, rows.counts, rows.notes, rows.library, typed)

    def joined(self, other: "Reading", data: Any, groups: GroupKeys) -> "Reading":
        notes = list(dict.fromkeys([*self.notes, *other.notes]))[:MAX_NOTES]
        counts = self.counts + other.counts
        return replace(self, data=data, groups=groups, counts=counts, notes=notes)


@dataclass(frozen=True)
class Reader:
    """Reads any chunk by a formula that has learnt all it needs, with these known spellings."""

    spec: TableSpec
    options: ReadOptions
    spellings: Mapping[str, pa.Array]
    notes: Sequence[str] = ()

    @staticmethod
    def again(spec: TableSpec, options: ReadOptions, first: Source) -> "Reader":
        """For the table that `spec` was learnt from, whose look-alike names are not new ones."""
        similar = options.on_similar(first.typed)
        return Reader(spec, replace(options, similar=None if similar == "ask" else similar), {})

    def rows(self, source: Source) -> TableArrays:
        return later_rows(self.spec, self.spellings, source, self.options, response=True)

    def slices(self, source: Source) -> list[Source]:
        """A formula may have far more terms than the table has columns, so it goes in slices."""
        width = len(self.rows(source.slice(slice(0, 0))).terms)
        size = 2 * chunk_rows(width * len(self.spec.design.formula.responses))
        return [source.slice(part) for part in slices(source.rows, size) or [slice(0, 0)]]

    def fold(
        self, source: Source, fn: Callable[[TableArrays], Any], merge: Callable[..., Any]
    ) -> Reading:
        parts = map(self.rows, self.slices(source))
        return reduce(merge, (Reading.of(rows, fn(rows), source.typed) for rows in parts))

    def finish(self, total: Reading) -> Reading:
        """Look-alike keys may have been in different chunks."""
        if self.options.on_similar(total.typed) == "ask":
            for name in self.spec.by:
                keys = total.groups.keys[name].unique()
                if is_text(keys.type):
                    usual = usual_spellings(keys, np.ones(len(keys)), self.spellings.get(name))
                    refuse_look_alikes(name, keys, usual)
        return replace(total, notes=[*total.notes, *self.notes])


def _reduced(dtype: Any, rows: TableArrays) -> GroupedFactors:
    return rows.grouped().reduced(dtype)


def _merge_factors(a: Reading, b: Reading) -> Reading:
    groups, where = a.groups.union(b.groups)
    check_memory(0, len(a.terms), len(groups))
    factor = merge_groups(a.data.factor, b.data.factor, where, len(groups))
    return a.joined(b, replace(a.data, factor=factor), groups)


def reduce_table(table: Source | Parts, reader: Reader, dtype: Any) -> Reading:
    """Each group's factor, in sorted order. Memory is needed for the groups and one chunk."""
    each = partial(reader.fold, fn=partial(_reduced, dtype), merge=_merge_factors)
    total = each(table) if isinstance(table, Source) else table.fold(each, _merge_factors)
    order = total.groups.order()
    data = replace(total.data, factor=flat_take(total.data.factor, order.shape, order))
    return reader.finish(replace(total, data=data, groups=total.groups.take(order)))


def in_a_list(rows: TableArrays) -> list[GroupedRows]:
    return [rows.grouped().members_only()]


def gather_rows(a: Reading, b: Reading) -> Reading:
    """Where each `data` is a list of rows, whose codes are among that summary's groups."""
    groups, where = a.groups.union(b.groups)
    pieces = [*a.data, *(_recoded(piece, where) for piece in b.data)]
    check_memory(2 * sum(len(piece.rows.y) for piece in pieces), len(a.terms), 0)
    return a.joined(b, pieces, groups)


def _recoded(piece: GroupedRows, where: np.ndarray) -> GroupedRows:
    codes = np.append(where, -1)[piece.groups.codes]
    return GroupedRows(piece.rows, ragged.Membership(codes, len(where)))


def stacked(total: Reading) -> Reading:
    """A list of rows as one, with the groups in sorted order."""
    order, pieces = total.groups.order(), total.data
    rows = jax.tree.map(lambda *each: np.concatenate(each), *(piece.rows for piece in pieces))
    codes = np.concatenate([piece.groups.codes for piece in pieces])
    data = _recoded(GroupedRows(rows, ragged.Membership(codes, len(order))), np.argsort(order))
    return replace(total, data=data, groups=total.groups.take(order))


def collect_table(table: Parts, reader: Reader) -> Reading:
    """All the rows as numbers, for a model that a cluster's workers cannot fit apart."""
    each = partial(reader.fold, fn=in_a_list, merge=gather_rows)
    return reader.finish(stacked(table.fold(each, gather_rows)))
