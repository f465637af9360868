"""A table of results to a file, a pipe or a terminal."""

import io
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesjax.cli.terminal import say, show, show_table
from bayesjax.reading.errors import InputError, counted, listed
from bayesjax.reading.labels import is_text
from bayesjax.reading.paths import files_at, reads
from bayesjax.storage.atomic import replacing, write_text

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SHOWN_ROWS = 30
_STARTS_A_FORMULA = r"^\s*[=+\-@]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def check_destination(flag: str, path: str | None, suffixes: Sequence[str], *inputs: str) -> None:
    """Refuse now, before the work, what could not or should not be written after it."""
    if path is None or (path == "-" and flag == "--out"):
        return
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes:
        raise InputError(f"{flag} {path} must end in {' or '.join(suffixes)}.")
    if file.is_dir() or not os.access(file.parent, os.W_OK) or not file.parent.is_dir():
        raise InputError(f"Cannot write {path}: it must be a file in a folder that is writable.")
    if any(_is_stream(sys.stdin, file) if each == "-" else reads(each, file) for each in inputs):
        raise InputError(
            f"{flag} {path} would overwrite the data, or join it. Choose another name."
        )


def _status(stream: Any) -> os.stat_result | None:
    """Of the ordinary file that a stream was redirected to or from, if it was."""
    try:
        status = os.fstat(stream.fileno())
    except (OSError, AttributeError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _is_stream(stream: Any, file: Path) -> bool:
    status = _status(stream)
    return status is not None and file.exists() and os.path.samestat(status, file.stat())


def check_out(path: str | None, *inputs: str) -> None:
    check_destination("--out", path, (*_SEPARATORS, ".parquet"), *inputs)
    if path in (None, "-") and (sink := _status(sys.stdout)):
        for each in inputs:
            sources = (
                [_status(sys.stdin)]
                if each == "-"
                else [f.path.stat() for f in files_at(each) if f.path.exists()]
            )
            if any(source and os.path.samestat(source, sink) for source in sources):
                raise InputError(f"Standard output goes into the input, {each}. Send it elsewhere.")


def check_report(path: str | None, *inputs: str) -> None:
    check_destination("--report", path, (".html", ".htm"), *inputs)


def check_apart(*outputs: str | None) -> None:
    """Outputs differ in their suffixes, but may be links to one file."""
    named = [path for path in outputs if path not in (None, "-")]
    if len({Path(str(path)).expanduser().resolve() for path in named}) < len(named):
        raise InputError(f"Two of {listed(named)} are the same file. Choose another name.")


def check_save(path: str | None, *inputs: str) -> None:
    check_destination("--save", path, (".bjx",), *inputs)


def write_page(page: str, path: str) -> None:
    write_text(path, page)
    say(f"Wrote {path}; open it in a browser.")


def write(tables: pa.Table | Iterator[pa.Table], out: str | None, raw_text: bool) -> None:
    """One table, or several with the same columns, which are held one at a time."""
    tables = iter([tables]) if isinstance(tables, pa.Table) else tables
    first = next(tables)
    tables = chain([first], tables)
    if out is not None and out != "-":
        file = Path(out).expanduser()
        with replacing(file) as draft:
            if file.suffix.lower() == ".parquet":
                from pyarrow import parquet

                with parquet.ParquetWriter(draft, first.schema) as writer:
                    for table in tables:
                        writer.write_table(table.cast(first.schema))
            else:
                with draft.open("wb") as sink:
                    _write_csv(tables, sink, raw_text, _SEPARATORS[file.suffix.lower()])
    elif not sys.stdout.isatty():
        _write_csv(tables, sys.stdout.buffer, raw_text)
        sys.stdout.buffer.flush()
    elif out == "-":
        text = io.BytesIO()
        _write_csv(tables, text, raw_text)
        show(text.getvalue().decode().rstrip("\n"))
    else:
        rest = sum(map(len, tables)) - len(shown := first.slice(0, _SHOWN_ROWS))
        show_table(shown.to_pylist())
        if rest:
            show(f"... and {counted(rest, 'more row')}. Write them all with --out FILE.")


def _write_csv(tables: Iterator[pa.Table], sink: Any, raw_text: bool, separator: str = ",") -> None:
    changed = 0
    for number, table in enumerate(tables):
        options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=separator)
        table, count = _as_cells(table, raw_text)
        pyarrow.csv.write_csv(table, sink, options)
        changed += count
    if changed:
        say(
            f"Put ' before {counted(changed, 'cell')} that a spreadsheet would run as a formula. "
            "For the exact text, pass --raw-text or write Parquet."
        )


def _as_cells(table: pa.Table, raw_text: bool) -> tuple[pa.Table, int]:
    columns, changed = [], 0
    for column in [pa.array(table.column_names), *table.columns]:
        if pa.types.is_dictionary(column.type) or pa.types.is_string_view(column.type):
            column = column.cast(getattr(column.type, "value_type", pa.large_string()))
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        elif is_text(column.type) and not raw_text:
            column, count = _defused(column)
            changed += count
        columns.append(column)
    return pa.table(columns[1:], names=columns[0].to_pylist()), changed


def _defused(text: pa.Array) -> tuple[pa.Array, int]:
    risky = pc.match_substring_regex(text, _STARTS_A_FORMULA)
    if not pc.any(risky).as_py():
        return text, 0
    risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text), pc.sum(risky).as_py()
