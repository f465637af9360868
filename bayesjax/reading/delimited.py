"""CSV and its relatives, plain or compressed, as a grid of text whose first row is the header."""

import bz2
import csv
import gzip
import io
import lzma
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesjax.reading.dialect import ALIGNED, Dialect, fields, find_dialect
from bayesjax.reading.errors import InputError, listed, option, quoted
from bayesjax.reading.grid import HEAD_ROWS, Grid
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.paths import File
from bayesjax.reading.source import chunk_rows
from bayesjax.storage.temporary import scratch_folder

# DuckDB is the quicker for each cell, but takes a fifth of a millisecond to set up each column.
_WIDE = 500
_BATCH_CELLS = 2**18  # held as Python's strings at one time
_REMEDY = (
    "Put quotes round any value that holds the separator, give every column a heading, and remove "
    "any notes under the table. If the fields were split in the wrong places, pass "
    f"{option('separator', ';')}."
)
_FAULTS = {
    "MISSING COLUMNS": "has fewer fields than the header",
    "TOO MANY COLUMNS": "has more fields than the header",
    "UNQUOTED VALUE": "has a quote that is not closed",
}
_FIRST_REJECT = r"""
    SELECT line, csv_line, error_type, error_message FROM reject_errors
    WHERE regexp_matches(csv_line, '[^\s,;|]') ORDER BY line LIMIT 1
"""


def read_delimited(file: File, wanted: Sequence[str], options: ReadOptions) -> Iterator[Grid]:
    """Grids of a bounded size, of which the first starts with the header."""
    name = file.name
    # DuckDB reads a plain UTF-8 copy, so it never takes the name for a pattern or an address.
    with scratch_folder() as folder:
        copy = Path(folder, "table.csv")
        with (
            open_text(file.path, options.encoding) as text,
            copy.open("w", encoding="utf-8", newline="\n") as plain,
        ):
            head = list(islice(text, HEAD_ROWS))
            if not "".join(head).strip():
                raise InputError(f"{name} is empty.")
            dialect = find_dialect(head, wanted, options.separator)
            plain.write(f'""{dialect.separator}' * dialect.row_names)
            rest = iter(head[dialect.above :])
            header = 2 if head[dialect.above].count('"') % 2 else 1  # a name over two lines
            plain.writelines(islice(rest, header))
            old = max(file.known_lines - dialect.above - header, 0)
            next(islice(chain(rest, text), old, old), None)
            dialect = dialect._replace(above=dialect.above + old)
            plain.writelines(rest)
            shutil.copyfileobj(text, plain, 1 << 20)
        if dialect.separator in (" ", ALIGNED) or dialect.width > _WIDE:
            yield from _split_by_rows(copy, name, dialect)
        else:
            separator = dialect.separator if dialect.row_names else options.separator
            yield from _split(copy, name, dialect.above, separator)


def _bad_line(number: int, text: str, name: str, fault: str) -> InputError:
    return InputError(f"Line {number:,}, {quoted(text.strip())}, in {name} {fault}. {_REMEDY}")


def _split_by_rows(copy: Path, name: str, dialect: Dialect) -> Iterator[Grid]:
    width = 0
    cells: list[str] = []
    batches: list[pa.Array] = []
    with copy.open(encoding="utf-8", newline="") as lines:
        reader = fields(lines, dialect.separator, strict=True)
        try:
            for row in reader:
                width = width or len(row)
                if len(row) == width:
                    cells += row
                elif "".join(row).strip():
                    fault = _FAULTS["MISSING COLUMNS" if len(row) < width else "TOO MANY COLUMNS"]
                    line = reader.line_num + dialect.above
                    raise _bad_line(line, dialect.separator.join(row), name, fault)
                if cells and len(cells) >= min(_BATCH_CELLS, width * chunk_rows(width)):
                    batches.append(pa.array(cells, pa.large_string()))
                    cells = []
                    if sum(map(len, batches)) >= width * chunk_rows(width):
                        yield Grid.of_rows(pa.concat_arrays(batches), width)
                        batches = []
        except csv.Error as error:
            raise InputError(
                f"Cannot read {name}: look for a quote that is not closed, on or before line "
                f"{reader.line_num + dialect.above:,}. {_REMEDY}"
            ) from error
    if cells or batches:
        yield Grid.of_rows(pa.concat_arrays([*batches, pa.array(cells, pa.large_string())]), width)


def _split(copy: Path, name: str, above: int, separator: str | None) -> Iterator[Grid]:
    import duckdb

    try:
        with duckdb.connect() as database:
            database.execute("SET enable_progress_bar = false")
            grid = database.read_csv(
                str(copy),
                sep=separator,
                header=False,
                skiprows=0,
                all_varchar=True,
                quotechar='"',
                escapechar='"',
                comment="",
                store_rejects=True,
            )
            reader = grid.to_arrow_reader(chunk_rows(len(grid.columns)))
            # One grid behind, so that a small file's bad line is found before any of its values.
            last = None
            for batch in reader:
                if last is not None:
                    yield last
                last = Grid.of_columns(batch.columns)
            rejects = database.sql(_FIRST_REJECT).fetchall()
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        cause = " ".join(str(error).replace(str(copy), name).splitlines()[:2])
        raise InputError(
            f"Cannot read {name} as a table. Look for a quote that is not closed. {_REMEDY} "
            f"The reader said: {cause[:200]}"
        ) from error
    if rejects:
        line, text, fault, message = rejects[0]
        raise _bad_line(line + above, text, name, _FAULTS.get(fault, f"cannot be read ({message})"))
    if last is not None:
        yield last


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


def open_text(file: Path, encoding: str) -> io.TextIOWrapper:
    raw = _OPENERS.get(file.suffix.lower(), lambda file: file.open("rb"))(file)
    try:
        return io.TextIOWrapper(raw, encoding)
    except LookupError as error:
        raw.close()
        raise InputError(f"There is no encoding called {quoted(encoding)}.") from error
