"""Files to tables: Parquet as it is, delimited text and workbooks as a grid of text cells."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesjax.tables.errors import InputError, listed, option, quoted
from bayesjax.tables.reading.grid import from_grid
from bayesjax.tables.reading.options import ReadOptions
from bayesjax.tables.reading.source import Source

_UNREADABLE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)
# No cell is this, so an empty cell stays "" and only a field that a row lacks is null.
_NEVER_A_CELL = "\x1e\x1f"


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
        return from_grid(_delimited(file, options), wanted, options)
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


def _only_member(file: Path) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(members) != 1:
            raise InputError(f"{file} must hold one table, and holds {listed(members) or 'none'}.")
        return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
    ".zst": lambda file: pa.input_stream(file, compression="zstd"),
}


def _open_text(file: Path, encoding: str) -> io.TextIOWrapper:
    if str(file) == "-":
        raw = sys.stdin.buffer
    else:
        raw = _OPENERS.get(file.suffix.lower(), lambda file: file.open("rb"))(file)
    try:
        return io.TextIOWrapper(raw, encoding)
    except LookupError as error:
        raw.close()
        raise InputError(f"There is no encoding called {quoted(encoding)}.") from error


def _delimited(file: Path, options: ReadOptions) -> pa.Table:
    import duckdb

    # DuckDB reads a plain UTF-8 copy, so it never takes the name for a pattern or an address.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        copy = Path(folder, "table.csv")
        with (
            _open_text(file, options.encoding) as text,
            copy.open("w", encoding="utf-8", newline="\n") as plain,
        ):
            shutil.copyfileobj(text, plain, 1 << 20)
        if copy.stat().st_size == 0:
            raise InputError(f"{file} is empty.")
        try:
            return database.read_csv(
                str(copy),
                sep=options.separator,
                header=False,
                skiprows=0,
                all_varchar=True,
                quotechar='"',
                escapechar='"',
                comment="",
                na_values=[_NEVER_A_CELL],
                null_padding=True,
                parallel=False,  # padding and line breaks inside quotes do not go together else
            ).to_arrow_table()
        except duckdb.Error as error:
            cause = " ".join(str(error).replace(str(copy), str(file)).splitlines()[:3])
            raise InputError(
                f"Cannot read {file} as a table. Look for an unclosed quote or a row with extra "
                f"fields, or pass {option('separator', ';')}. The reader said: {cause[:400]}"
            ) from error


def _workbook(file: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    import openpyxl

    def text(cell: object) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", options.decimal or ".")
        return "" if cell is None else str(cell).removesuffix(" 00:00:00")

    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except KeyError as error:
        raise InputError(f"Cannot read {file}: it is an archive, but not a workbook.") from error
    with closing(book):
        names = [sheet.title for sheet in book.worksheets]
        name = options.sheet or names[0]
        if name not in names:
            raise InputError(f"{file} has no sheet {quoted(name)}, only {listed(names)}.")
        book[name].reset_dimensions()  # some programs record too small a size
        columns = [pa.array(map(text, cells)) for cells in zip_longest(*book[name].values)]
    if not columns:
        raise InputError(f"Sheet {quoted(name)} of {file} is empty. Its sheets: {listed(names)}.")
    notes = []
    if len(names) > 1 and options.sheet is None:
        notes = [f"Read sheet {quoted(name)}; for another, pass {option('sheet', names[1])}."]
    grid = pa.table(columns, names=[str(i) for i in range(len(columns))])
    return from_grid(grid, wanted, options, notes)
