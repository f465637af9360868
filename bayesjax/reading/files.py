"""A path, a glob or a folder as parts, each of which any process can read by itself."""

import lzma
import os
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from bayesjax.reading.delimited import read_delimited
from bayesjax.reading.errors import InputError, option
from bayesjax.reading.grid import from_grids
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.paths import File, files_at, is_parquet
from bayesjax.reading.source import Origin, Source, loose
from bayesjax.reading.workbook import read_workbook
from bayesjax.storage.temporary import scratch_folder

_UNREADABLE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)


@dataclass(frozen=True)
class Part:
    """Rows of the file `name`, after `skipped` others. It is `alone` if there is no other file."""

    read: Callable[[], Iterator[Source]]
    name: str
    alone: bool
    skipped: int = 0
    encoding: str = ""

    def __iter__(self) -> Iterator[Source]:
        skipped = self.skipped
        with explaining(self.name, self.encoding):
            for source in self.read():
                origin = Origin("" if self.alone else self.name, skipped, source.rows)
                yield replace(source, origins=[origin])
                skipped += source.rows


@contextmanager
def explaining(name: str, encoding: str = "") -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding.removesuffix('-sig')} text. Name its encoding: "
            f"{option('encoding', 'cp1252')} for a Western European Windows file, or 'utf-16' "
            "for Excel's Unicode text."
        ) from error
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name}: {cause}.") from error


@contextmanager
def readable_files(path: str | os.PathLike[str]) -> Iterator[list[File]]:
    """The files that a path stands for, where "-" is standard input."""
    if str(path) != "-" and not Path(path).expanduser().is_fifo():
        with explaining(str(path)):
            files = files_at(path)
        yield files
        return
    # A pipe can be read only once, and a large table takes several passes.
    with scratch_folder() as folder:
        copy = Path(folder, "piped" + Path(path).suffix)
        with copy.open("wb") as into, sys.stdin.buffer if path == "-" else open(path, "rb") as pipe:
            shutil.copyfileobj(pipe, into)
        yield [File(copy, str(path), {})]


def file_parts(files: list[File], wanted: Sequence[str], options: ReadOptions) -> list[Part]:
    """`wanted` names columns, to find a header by."""
    alone, kinds = len(files) == 1, {is_parquet(file.path) for file in files}
    if len(kinds) > 1:
        raise InputError("Some of the files are Parquet and some are not. Read one kind at a time.")
    if kinds == {True}:
        from bayesjax.reading.parquet import open_file, row_groups

        fragments = []
        for file in files:
            with explaining(file.name):
                fragments.append(open_file(file))
        found = row_groups(files, fragments, wanted)
        return [Part(read, file.name, alone, skipped) for file, skipped, read in found]
    return [
        Part(partial(_read_text, file, wanted, options), file.name, alone, 0, options.encoding)
        for file in files
    ]


def is_workbook(file: Path) -> bool:
    return file.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")


def _read_text(file: File, wanted: Sequence[str], options: ReadOptions) -> Iterator[Source]:
    if is_workbook(file.path):
        sources = iter([read_workbook(file.path, wanted, options)])
    else:
        sources = from_grids(read_delimited(file, wanted, options), options)
    return (_with_keys(source, file) for source in sources) if file.keys else sources


def _with_keys(source: Source, file: File) -> Source:
    own = set(map(loose, source.names))
    keys = [key for key in file.keys if loose(key) not in own]

    def fetch(position: int) -> pa.Array:
        if position < len(source.names):
            return source.fetch(position)
        value = file.keys[keys[position - len(source.names)]] or ""
        return pa.repeat(pa.scalar(value, pa.large_string()), source.rows)

    return replace(source, names=[*source.names, *keys], fetch=fetch)
