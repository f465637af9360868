"""Files to tables: Parquet as it is, delimited text and workbooks as a grid of text cells."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesjax.tables.errors import InputError, listed, option, quoted
from bayesjax.tables.reading.delimited import read_delimited
from bayesjax.tables.reading.grid import HEAD_ROWS, from_grid, header_row
from bayesjax.tables.reading.options import ReadOptions
from bayesjax.tables.reading.source import Source, loose

_UNREADABLE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)


def from_file(path: str | os.PathLike[str], wanted: Sequence[str], options: ReadOptions) -> Source:
    """Read a file, or standard input for "-". `wanted` names columns, to find the header by."""
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _parquet(file)
        if suffix in (".xls", ".ods"):
            raise InputError(f"Cannot read {suffix} workbooks. Save {file.name} as .xlsx or CSV.")
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(file, wanted, options)
        return from_grid(read_delimited(file, wanted, options), options)
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {options.encoding.removesuffix('-sig')} text. Name its encoding: "
            f"{option('encoding', 'cp1252')} for a Western European Windows file, or 'utf-16' "
            "for Excel's Unicode text."
        ) from error
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {file}: {cause}.") from error


def _parquet(file: Path) -> Source:
    from pyarrow import dataset

    file.stat()  # for the system's own words when there is no such file
    files = dataset.dataset(file.resolve(), format="parquet", partitioning="hive")
    names = files.schema.names
    return Source(names, lambda i: files.to_table([names[i]]).column(0), files.count_rows())


def _workbook(file: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    import openpyxl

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
    return from_grid(pa.table(columns, names=list(map(str, range(len(columns))))), options, notes)
