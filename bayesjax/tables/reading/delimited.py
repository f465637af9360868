"""CSV and its relatives, plain or compressed, as a grid of text whose first row is the header."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesjax.tables.errors import InputError, listed, option, quoted
from bayesjax.tables.reading.grid import HEAD_ROWS, header_row
from bayesjax.tables.reading.options import ReadOptions
from bayesjax.tables.reading.source import chunk_rows

_FAULTS = {
    "MISSING COLUMNS": "has fewer fields than the header",
    "TOO MANY COLUMNS": "has more fields than the header",
    "UNQUOTED VALUE": "has a quote that is not closed",
}
_FIRST_REJECT = r"""
    SELECT line, csv_line, error_type, error_message FROM reject_errors
    WHERE regexp_matches(csv_line, '[^\s,;|]') ORDER BY line LIMIT 1
"""


def read_delimited(
    file: Path, name: str, wanted: Sequence[str], options: ReadOptions
) -> Iterator[pa.Table]:
    """Grids of a bounded size, of which the first starts with the header."""
    # DuckDB reads a plain UTF-8 copy, so it never takes the name for a pattern or an address.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table.csv")
        with (
            _open_text(file, options.encoding) as text,
            copy.open("w", encoding="utf-8", newline="\n") as plain,
        ):
            head = list(islice(text, HEAD_ROWS))
            if not "".join(head).strip():
                raise InputError(f"{name} is empty.")
            above = header_row([re.split(r'[,;\t|"\n]', line) for line in head], wanted)
            if above and head[above].count('"') % 2 and head[above - 1].count('"') % 2:
                above -= 1  # a name in the header runs over two lines
            plain.writelines(head[above:])
            shutil.copyfileobj(text, plain, 1 << 20)
        yield from _split(copy, name, above, options.separator)


def _split(copy: Path, name: str, above: int, separator: str | None) -> Iterator[pa.Table]:
    import duckdb

    remedy = (
        "Put quotes round any value that holds the separator, and remove any notes under the "
        f"table. If the fields were split in the wrong places, pass {option('separator', ';')}."
    )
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
                last = pa.Table.from_batches([batch])
            rejects = database.sql(_FIRST_REJECT).fetchall()
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        cause = " ".join(str(error).replace(str(copy), name).splitlines()[:2])
        raise InputError(
            f"Cannot read {name} as a table. Look for a quote that is not closed. {remedy} "
            f"The reader said: {cause[:200]}"
        ) from error
    if rejects:
        line, text, fault, message = rejects[0]
        raise InputError(
            f"Line {line + above:,}, {quoted(text.strip())}, in {name} "
            f"{_FAULTS.get(fault) or f'cannot be read ({message})'}. {remedy}"
        )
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


def _open_text(file: Path, encoding: str) -> io.TextIOWrapper:
    raw = _OPENERS.get(file.suffix.lower(), lambda file: file.open("rb"))(file)
    try:
        return io.TextIOWrapper(raw, encoding)
    except LookupError as error:
        raw.close()
        raise InputError(f"There is no encoding called {quoted(encoding)}.") from error
