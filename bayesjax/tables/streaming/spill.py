"""Families with no factor: rows wait on disk, sorted by group, and come back a share at a time."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp

import jax
import numpy as np

from bayesjax.engine.ragged import Membership
from bayesjax.fitting.stores import GroupedRows
from bayesjax.formula.limits import check_memory
from bayesjax.reduce.rows import Rows
from bayesjax.tables.rows import TableArrays
from bayesjax.tables.streaming.parts import Local
from bayesjax.tables.streaming.reduction import Reader, Reading

# The values that come back at a time, unless one group has more.
SHARE_VALUES = 2**23
# Distinct responses that are remembered: far more than a family may learn levels from.
MAX_RESPONSES = 10_000


@dataclass
class SpilledRows:
    """A `RowStore`. Its files number the groups as they first came, and `places` as they end."""

    folder: Path
    rows: Rows  # none of them, with their columns
    files: int = 0
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    places: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    distinct: np.ndarray = field(default_factory=lambda: np.zeros(0))
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def identity(self) -> np.ndarray:
        return np.frombuffer(self.digest.digest(), np.uint8)

    def responses(self) -> np.ndarray:
        return self.distinct

    def _file(self, number: int, kind: str) -> Path:
        return self.folder / f"{number}-{kind}.npy"

    def add(self, rows: Rows, codes: np.ndarray, count: int) -> None:
        """`codes` are among the `count` groups seen so far."""
        order = np.argsort(codes, kind="stable")
        for kind, array in (
            ("codes", codes[order]),
            ("rows", np.column_stack(jax.tree.leaves(rows))[order]),
        ):
            np.save(self._file(self.files, kind), array)
            self.digest.update(array.data)
        self.sizes = np.pad(self.sizes, (0, count - self.count)) + np.bincount(
            codes[order], minlength=count
        )
        if len(self.distinct) < MAX_RESPONSES:
            self.distinct = np.union1d(self.distinct, rows.used_y())
        self.files += 1

    def _share(self, first: int, end: int) -> GroupedRows:
        codes, values = [], []
        for number in range(self.files):
            own = np.load(self._file(number, "codes"), mmap_mode="r")
            part = slice(*np.searchsorted(own, np.array([first, end], own.dtype)))
            if part.stop > part.start:
                codes.append(own[part] - first)
                values.append(np.array(np.load(self._file(number, "rows"), mmap_mode="r")[part]))
        k, width = self.rows.k, self.rows.k + len(jax.tree.leaves(self.rows)) - 1
        table = np.concatenate([np.zeros((0, width)), *values])
        rows = jax.tree.unflatten(jax.tree.structure(self.rows), [table[:, :k], *table[:, k:].T])
        return GroupedRows(
            rows, Membership(np.concatenate([np.zeros(0, int), *codes]), end - first)
        )

    def dense(self) -> Iterator[tuple[np.ndarray, Rows]]:
        share = np.cumsum(self.sizes) * (self.rows.k + 1) // SHARE_VALUES
        for first, end in pairwise([0, *(np.flatnonzero(np.diff(share)) + 1), self.count]):
            check_memory(2 * int(self.sizes[first:end].sum()), self.rows.k, 0)
            for at, rows in self._share(first, end).dense():
                yield self.places[first + at], rows


def spill_table(table: Local, reader: Reader) -> Reading:
    """Memory is needed for the groups and one chunk."""
    total: Reading | None = None

    def keep(rows: TableArrays) -> None:
        nonlocal total
        own, part = rows.grouped().members_only(), Reading.of(rows, None)
        if total is None:
            empty = jax.tree.map(lambda a: a[:0].copy(), own.rows)
            total = replace(part, data=SpilledRows(Path(mkdtemp(dir=table.scratch)), empty))
            where = np.arange(len(part.groups))
        else:
            groups, where = total.groups.union(part.groups)
            total = replace(total, groups=groups)
        total.data.add(own.rows, where[own.groups.codes], len(total.groups))

    def add(a: Reading, b: Reading) -> Reading:
        return a.joined(b, None, a.groups)

    counted = table.fold(lambda source: reader.fold(source, keep, add), add)
    assert total is not None
    order = total.groups.order()
    total.data.places = np.argsort(order)
    return reader.finish(replace(counted, data=total.data, groups=total.groups.take(order)))
