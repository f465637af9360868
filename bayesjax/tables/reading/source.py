"""A table from anywhere, seen as named Arrow columns that are fetched only when used."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bayesjax.tables.errors import InputError, listed, quoted, suggestion


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        names: the header, which may repeat a name.
        fetch: gives the column at a position.
        library: "pandas", "polars" or "arrow": the kind of frame that results come back as.
        typed: whether the columns have types of their own, or are all text as someone typed it.
        decimal_commas: whether any column holds numbers such as 12,5.
        index: the row labels of a pandas frame.
        index_names: its named levels, which can be fetched as if they followed the columns.
        notes: what the user should know about how the table was read.
    """

    names: Sequence[str]
    fetch: Callable[[int], pa.Array | pa.ChunkedArray]
    rows: int
    library: str = "pandas"
    typed: bool = True
    decimal_commas: bool = False
    index: Any = None
    index_names: Sequence[str] = ()
    notes: Sequence[str] = ()

    def position(self, wanted: str) -> int:
        """Where a column is: by its exact name, or else ignoring letter case and spacing."""
        names = [*self.names, *self.index_names]
        found = [i for i, name in enumerate(names) if name == wanted] or [
            i for i, name in enumerate(names) if loose(name) == loose(wanted)
        ]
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
