"""Finding the table in a grid of text: the header under a title, the rows above a total."""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.tables.errors import InputError, counted, option, quoted
from bayesjax.tables.reading.numbers import DECIMAL_COMMA, parse_numbers
from bayesjax.tables.reading.options import ReadOptions
from bayesjax.tables.reading.source import Source, loose

_HEAD_ROWS = 100
_TOTAL = re.compile(
    r"(grand |sub)?totals?\b|sum\b|summe|gesamt|totaal|totale|итого|合计|合計|总计", re.IGNORECASE
)
# A total is of the values before they were rounded for display.
_TOTAL_TOLERANCE = 0.01


def from_grid(
    grid: pa.Table, wanted: Sequence[str], options: ReadOptions, notes: Sequence[str] = ()
) -> Source:
    """The table in `grid`, whose cells are text, and null where a row has too few fields."""
    cells = [pc.utf8_trim_whitespace(column) for column in grid.columns]
    filled = reduce(pc.or_, (pc.not_equal(column, "").fill_null(False) for column in cells))
    grid = pa.table(cells, names=grid.column_names)
    if not pc.all(filled).as_py():
        grid = grid.filter(filled)
    head = [list(row.values()) for row in grid.slice(0, _HEAD_ROWS).to_pylist()]
    if not head:
        raise InputError("The file is empty.")
    start = _header_row(head, wanted)
    names = [name for name in head[start] if name is not None]
    body = grid.slice(start + 1)
    _check_fields(body, names)
    if label := _total_label(body, options):
        body = body.slice(0, body.num_rows - 1)
        notes = [*notes, f"Left out the last row, {quoted(label)}: it adds up the rows above it."]
    commas = any(re.match(DECIMAL_COMMA, cell or "") for row in head[start:] for cell in row)
    return Source(
        names, body.column, body.num_rows, typed=False, decimal_commas=commas, notes=notes
    )


def _header_row(head: list[list[str | None]], wanted: Sequence[str]) -> int:
    """The first row that names most of the wanted columns; of those, the fullest."""
    names = {loose(name) for name in wanted}

    def score(index: int) -> tuple[int, int]:
        cells = [loose(cell) for cell in head[index] if cell]
        return len(names.intersection(cells)), len(cells)

    return max(range(len(head)), key=score)


def _check_fields(body: pa.Table, names: list[str]) -> None:
    """Refuse a row with too few or too many fields: its values may be in the wrong columns."""
    width = max((i + 1 for i, name in enumerate(names) if name), default=1)
    wrong = reduce(
        pc.or_,
        (pc.not_equal(extra, "").fill_null(False) for extra in body.columns[len(names) :]),
        pc.is_null(body.column(width - 1)),
    )
    row = pc.index(wrong, True).as_py()
    if row >= 0:
        fields = [cell for cell in body.slice(row, 1).to_pylist()[0].values() if cell is not None]
        raise InputError(
            f"Row {row + 1:,}, which starts with {quoted(fields[0])}, has "
            f"{counted(len(fields), 'field')} where the header has {width}. Mend or remove it, "
            f"and put quotes round any value that holds the separator. If the fields were split "
            f"in the wrong places, pass {option('separator', ';')}."
        )


def _total_label(body: pa.Table, options: ReadOptions) -> str | None:
    """The last row's label, if it says that the row is a total and a column bears that out."""
    if body.num_rows < 3:
        return None
    last = [column[-1].as_py() or "" for column in body.columns]
    label = next(cell for cell in last if cell)
    if not _TOTAL.match(label) or pc.index(body.column(last.index(label)), label).as_py() < (
        body.num_rows - 1
    ):
        return None
    for column in body.columns:
        values = parse_numbers(column, options.decimal or ".")
        total = values[-1]
        if total and np.isclose(np.nansum(values[:-1]), total, rtol=_TOTAL_TOLERANCE, atol=0):
            return label
    return None
