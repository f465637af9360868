"""A table from anywhere, seen as named Arrow columns that are fetched only when used."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bayesjax.reading.errors import InputError, listed, quoted, suggestion

# A file with more cells than this is read in chunks of about this many.
CHUNK_CELLS = 2**24
# Rows of a remote table that are fetched to see what its columns hold.
SAMPLE_ROWS = 100_000
# Among the columns that are wanted, this stands for all that there are.
EVERY_COLUMN = "\0"


def chunk_rows(columns: int) -> int:
    return max(CHUNK_CELLS // max(columns, 1), 1)


class Origin(NamedTuple):
    """Consecutive rows of one file, after `skipped` others. A lone file needs no `name`."""

    name: str
    skipped: int
    rows: int


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        names: the header, which may repeat a name.
        fetch: gives the column at a position.
        library: "pandas", "polars" or "arrow": the kind of frame that results come back as.
        typed: whether the columns have types of their own, or are all text as someone typed it.
        marks: the decimal marks that any column shows, as 12,5 does and 1,234 does not.
        index: the row labels of a pandas frame.
        index_names: its named levels, which can be fetched as if they followed the columns.
        ranked: the columns that are known to be categories in an order that someone chose.
        notes: what the user should know about how the table was read.
        origins: where the rows come from, if they are part of a larger table.
    """

    names: Sequence[str]
    fetch: Callable[[int], pa.Array | pa.ChunkedArray]
    rows: int
    library: str = "pandas"
    typed: bool = True
    marks: frozenset[str] = frozenset()
    index: Any = None
    index_names: Sequence[str] = ()
    ranked: Sequence[str] = ()
    notes: Sequence[str] = ()
    origins: Sequence[Origin] = ()
    start: int = 0  # where the first row is among the origins' rows

    @cached_property
    def _positions(self) -> tuple[dict[str, list[int]], ...]:
        exact, near = defaultdict(list), defaultdict(list)
        for i, name in enumerate([*self.names, *self.index_names]):
            exact[name].append(i)
            near[loose(name)].append(i)
        return exact, near

    def row_name(self, index: int) -> str:
        index += self.start
        for name, skipped, rows in self.origins:
            if index < rows:
                return f"row {skipped + index + 1:,}" + f" of {name}" * bool(name)
            index -= rows
        return f"row {index + 1:,}"

    def slice(self, part: slice) -> "Source":
        return replace(
            self,
            fetch=lambda position: self.fetch(position)[part],
            rows=len(range(self.rows)[part]),
            index=None,
            start=self.start + part.start,
        )

    def sample(self, wanted: Sequence[str]) -> "Source":
        """The first rows of some columns, in a form that can be sent to another process."""
        every, rows = EVERY_COLUMN in wanted, min(self.rows, SAMPLE_ROWS)
        positions = range(len(self.names)) if every else map(self.position, wanted)
        columns = {i: self.fetch(i).take(np.arange(rows)) for i in positions}
        return replace(self, fetch=columns.__getitem__, rows=rows, index=None)

    def position(self, wanted: str) -> int:
        """Where a column is: by its exact name, or else ignoring letter case and spacing."""
        exact, near = self._positions
        found = exact.get(wanted) or near.get(loose(wanted))
        if not found:
            raise InputError(
                f"There is no column {quoted(wanted)}.{suggestion(wanted, self.names)} "
                f"The columns are {listed(self.names)}."
            )
        if len(found) > 1:
            raise InputError(
                f"Columns {found[0] + 1} and {found[1] + 1} are both called {quoted(wanted)}. "
                "Rename one of them."
            )
        return found[0]


def loose(name: str) -> str:
    """A column's name without the differences that a reader would not notice."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
