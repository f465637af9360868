"""One sheet of an Excel workbook, as a grid of text."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesjax.reading.errors import InputError, listed, option, quoted
from bayesjax.reading.grid import HEAD_ROWS, Grid, from_grids, header_row
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import Source, loose


def read_workbook(file: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    import openpyxl

    if (suffix := file.suffix.lower()) in (".xls", ".ods"):
        raise InputError(f"Cannot read {suffix} workbooks. Save {file.name} as .xlsx or CSV.")

    def text(cell: object) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", options.decimal or ".")
        return "" if cell is None else str(cell).removesuffix(" 00:00:00")

    def columns_named(sheet: Any) -> int:
        cells = {loose(text(cell)) for row in islice(sheet.values, HEAD_ROWS) for cell in row}
        return len(cells.intersection(map(loose, wanted)))

    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except KeyError as error:
        raise InputError(f"Cannot read {file}: it is an archive, but not a workbook.") from error
    with closing(book):
        names = [sheet.title for sheet in book.worksheets]
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record too small a size
        name = options.sheet or max(book.worksheets, key=columns_named).title
        if name not in names:
            raise InputError(f"{file} has no sheet {quoted(name)}, only {listed(names)}.")
        rows = [cells for row in book[name].values if any(cells := list(map(text, row)))]
    if not rows:
        raise InputError(f"Sheet {quoted(name)} of {file} is empty. Its sheets: {listed(names)}.")
    notes = []
    if len(names) > 1 and options.sheet is None:
        other = next(each for each in names if each != name)
        notes = [f"Read sheet {quoted(name)}; for another, pass {option('sheet', other)}."]
    columns = list(map(pa.array, zip_longest(*rows[header_row(rows[:HEAD_ROWS], wanted) :])))
    source = next(from_grids([Grid.of_columns(columns)], options, notes))
    # Cells that hold numbers have just been written with this mark, whatever the text ones use.
    return replace(source, marks=frozenset(options.decimal or "."))
