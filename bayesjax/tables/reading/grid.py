"""Finding the table in a grid of text: the header under a title, the rows above a total."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.tables.errors import InputError, quoted
from bayesjax.tables.reading.numbers import DECIMAL_COMMA, matches, parse_numbers
from bayesjax.tables.reading.options import ReadOptions
from bayesjax.tables.reading.source import Source, loose

HEAD_ROWS = 100
_TOTAL = re.compile(
    r"(grand |sub)?totals?\b|sum\b|summe|gesamt|totaal|totale|итого|合计|合計|总计", re.IGNORECASE
)
# A total is of the values before they were rounded for display.
_TOTAL_TOLERANCE = 0.01


def header_row(head: Sequence[Sequence[str]], wanted: Sequence[str]) -> int:
    """The first row that names most of the wanted columns; of those, the fullest."""
    names = {loose(name) for name in wanted}

    def score(index: int) -> tuple[int, int]:
        cells = [cell for cell in map(loose, head[index]) if cell]
        found = len(names.intersection(cells))
        return found, len(cells) if found else min(len(cells), 2)  # a title has one cell

    return max(range(len(head)), key=score)


def from_grids(
    grids: Iterable[pa.Table], options: ReadOptions, notes: Sequence[str] = ()
) -> Iterator[Source]:
    """The table in grids of text, of which the first starts with its header."""
    names: list[str] = []
    held: pa.Table | None = None
    commas, alone = False, True

    def source(body: pa.Table) -> Source:
        return Source(
            names, body.column, body.num_rows, typed=False, decimal_commas=commas, notes=notes
        )

    for grid in grids:
        cells = [pc.utf8_trim_whitespace(column).fill_null("") for column in grid.columns]
        body = pa.table(cells, names=grid.column_names)
        if not names:
            names, body = [column[0].as_py() for column in cells], body.slice(1)
        filled = reduce(pc.or_, (pc.not_equal(column, "") for column in body.columns))
        body = body if pc.all(filled).as_py() else body.filter(filled)
        commas = commas or any(matches(c[:HEAD_ROWS], DECIMAL_COMMA).any() for c in body.columns)
        if held is not None and held.num_rows and body.num_rows:
            yield source(held)
            alone = False
        held = body if held is None or body.num_rows else held
    if held is None:
        raise InputError("The table has no header.")
    if label := _total_label(held, options, alone):
        held = held.slice(0, held.num_rows - 1)
        notes = [*notes, f"Left out the last row, {quoted(label)}: it adds up the rows above it."]
    yield source(held)


def _total_label(body: pa.Table, options: ReadOptions, whole: bool) -> str | None:
    """The last row's label, if it says that the row is a total and a column bears that out."""
    if body.num_rows < (3 if whole else 1):
        return None
    last = [column[-1].as_py() for column in body.columns]
    label = next(cell for cell in last if cell)
    if not _TOTAL.match(label) or pc.index(body[last.index(label)][:-1], label).as_py() >= 0:
        return None
    if not whole:
        raise InputError(
            f"The last row, {quoted(label)}, looks like a total, and the file is too large to "
            "check that. Remove the row, or move it up if it is data."
        )
    for column in body.columns:
        values = parse_numbers(column, options.decimal or ".")
        total = values[-1]
        if total and np.isclose(np.nansum(values[:-1]), total, rtol=_TOTAL_TOLERANCE, atol=0):
            return label
    return None
