"""Finding the table in a grid of text: the header under a title, the rows above a total."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.errors import InputError, quoted
from bayesjax.reading.numbers import NO_NUMBER, nearly_numbers, parse_numbers, shows_mark
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import Source, loose

HEAD_ROWS = 100
# How many of a grid's first cells are searched for decimal marks.
_SAMPLE_CELLS = 50_000
_TOTAL = re.compile(
    r"(grand |sub)?totals?\b|sum\b|summe|gesamt|totaal|totale|итого|合计|合計|总计", re.IGNORECASE
)
# A total is of the values before they were rounded for display.
_TOTAL_TOLERANCE = 0.01


@dataclass(frozen=True)
class Grid:
    """Text in one array, column after column, so that no step costs a call for each column.

    Only the rows from `start` up to `stop` count.
    """

    cells: pa.Array
    width: int
    start: int
    stop: int

    @staticmethod
    def of_columns(columns: Sequence[pa.Array]) -> "Grid":
        cells = pa.concat_arrays([column.cast(pa.large_string()) for column in columns])
        return Grid(cells, len(columns), 0, len(columns[0]))

    @staticmethod
    def of_rows(cells: pa.Array, width: int) -> "Grid":
        order = np.arange(len(cells)).reshape(-1, width).T
        return Grid(cells.take(order.ravel()), width, 0, order.shape[1])

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def column(self, position: int) -> pa.Array:
        return self.cells.slice(position * (len(self.cells) // self.width) + self.start, self.rows)

    def take(self, rows: Sequence[int]) -> pa.Array:
        """These rows' cells, column after column."""
        tops = np.arange(self.width) * (len(self.cells) // self.width) + self.start
        return self.cells.take(np.add.outer(tops, np.array(rows, int)).ravel())

    def tidied(self) -> "Grid":
        """With no spaces round values, and no empty rows."""
        cells = pc.utf8_trim_whitespace(self.cells).fill_null("")
        filled = pc.not_equal(cells, "").to_numpy(zero_copy_only=False)
        filled = filled.reshape(self.width, -1).any(axis=0)
        cells = cells if filled.all() else cells.filter(np.tile(filled, self.width))
        return Grid(cells, self.width, 0, int(filled.sum()))

    def marks(self) -> set[str]:
        """The decimal marks that columns of numbers show in the first rows."""
        cells = self.take(range(min(self.rows, max(_SAMPLE_CELLS // self.width, 2))))
        blank = pc.is_in(pc.utf8_lower(cells), pa.array(["", *NO_NUMBER]))
        numbers = nearly_numbers(cells) | blank.to_numpy(zero_copy_only=False)
        shown = {mark: shows_mark(cells, mark) for mark in ".,"}
        numeric = (numbers | shown["."] | shown[","]).reshape(self.width, -1).all(axis=1)
        return {mark for mark in shown if shown[mark].reshape(self.width, -1)[numeric].any()}


def header_row(head: Sequence[Sequence[str]], wanted: Sequence[str]) -> int:
    """The first row that names most of the wanted columns; of those, the fullest."""
    names = {loose(name) for name in wanted}

    def score(index: int) -> tuple[int, int]:
        cells = [cell for cell in map(loose, head[index]) if cell]
        found = len(names.intersection(cells))
        return found, len(cells) if found else min(len(cells), 2)  # a title has one cell

    return max(range(len(head)), key=score)


def from_grids(
    grids: Iterable[Grid], options: ReadOptions, notes: Sequence[str] = ()
) -> Iterator[Source]:
    """The table in grids of text, of which the first starts with its header."""
    names: list[str] = []
    held: Grid | None = None
    alone, marks = True, frozenset[str]()

    def source(body: Grid) -> Source:
        return Source(names, body.column, body.rows, typed=False, marks=marks, notes=notes)

    for body in map(Grid.tidied, grids):
        if not body.rows:
            continue
        if not names:
            names, body = body.take([0]).to_pylist(), replace(body, start=1)
        marks |= body.marks()
        if held is not None and held.rows:
            yield source(held)
            alone = False
        held = body
    if held is None:
        raise InputError("The table has no header.")
    if label := _total_label(held, options.decimal or ("," if marks == {","} else "."), alone):
        held = replace(held, stop=held.stop - 1)
        notes = [*notes, f"Left out the last row, {quoted(label)}: it adds up the rows above it."]
    yield source(held)


def _total_label(body: Grid, decimal: str, whole: bool) -> str | None:
    """The last row's label, if it says that the row is a total and a column bears that out."""
    if body.rows < (3 if whole else 1):
        return None
    last = body.take([body.rows - 1]).to_pylist()
    label = next(cell for cell in last if cell)
    above = body.column(last.index(label))[:-1]
    if not _TOTAL.match(label) or pc.index(above, label).as_py() >= 0:
        return None
    if not whole:
        raise InputError(
            f"The last row, {quoted(label)}, looks like a total, and the file is too large to "
            "check that. Remove the row, or move it up if it is data."
        )
    for column in map(body.column, range(body.width)):
        values = parse_numbers(column, decimal)
        total = values[-1]
        if total and np.isclose(np.nansum(values[:-1]), total, rtol=_TOTAL_TOLERANCE, atol=0):
            return label
    return None
