"""A path, a glob or a folder as parts, each of which any process can read by itself."""

import glob
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from bayesjax.tables.errors import InputError, option
from bayesjax.tables.reading.delimited import read_delimited
from bayesjax.tables.reading.grid import from_grids
from bayesjax.tables.reading.options import ReadOptions
from bayesjax.tables.reading.source import Origin, Source
from bayesjax.tables.reading.workbook import read_workbook

_PARQUET = (".parquet", ".pq")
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
        with _explaining(self.name, self.encoding):
            for source in self.read():
                origin = Origin("" if self.alone else self.name, skipped, source.rows)
                yield replace(source, origins=[origin])
                skipped += source.rows


@contextmanager
def _explaining(name: str, encoding: str = "") -> Iterator[None]:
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


def files_at(path: str | os.PathLike[str]) -> tuple[list[Path], Path]:
    """The files that a path stands for, in order of name, and the folder that they lie under."""
    given = Path(path).expanduser()
    if given.is_dir():
        base, found = given, [f for f in given.rglob("*") if f.suffix.lower() in _PARQUET]
        # Writers keep their unfinished work and their notes under such names.
        found = [f for f in found if not any(p[0] in "._" for p in f.relative_to(base).parts)]
    elif given.exists() or not glob.has_magic(str(given)):
        return [given], given.parent
    else:
        base = Path(*takewhile(lambda part: not glob.has_magic(part), given.parts))
        found = list(map(Path, glob.glob(str(given), recursive=True)))
    files = sorted(file for file in found if file.is_file())
    if not files:
        if not given.is_dir():
            raise InputError(f"There is no file that matches {path}.")
        raise InputError(
            f"There is no Parquet file in {path}. For text files, use a glob like 'data/*.csv'."
        )
    return files, base


def reads(path: str, file: Path) -> bool:
    """Whether `file`, once written, would be among the files that `path` stands for."""
    given, file = Path(path).expanduser(), file.resolve()
    if given.is_dir():
        return file.suffix.lower() in _PARQUET and file.is_relative_to(given.resolve())
    if given.exists():
        return file.exists() and file.samefile(given)
    return file.match(str(given.resolve()).replace("**", "*")) or any(
        file == Path(found).resolve() for found in glob.glob(str(given), recursive=True)
    )


@contextmanager
def file_parts(
    path: str | os.PathLike[str], wanted: Sequence[str], options: ReadOptions
) -> Iterator[list[Part]]:
    """`wanted` names columns, to find a header by. "-" is standard input."""
    if str(path) != "-" and not Path(path).expanduser().is_fifo():
        with _explaining(str(path)):
            parts = _parts(*files_at(path), wanted, options)
        yield parts
        return
    # A pipe can be read only once, and a large table takes several passes.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "piped" + Path(path).suffix)
        with copy.open("wb") as into, sys.stdin.buffer if path == "-" else open(path, "rb") as pipe:
            shutil.copyfileobj(pipe, into)
        read = partial(_read_text, copy, str(path), wanted, options)
        yield [Part(read, str(path), True, encoding=options.encoding)]


def _parts(
    files: list[Path], base: Path, wanted: Sequence[str], options: ReadOptions
) -> list[Part]:
    alone, kinds = len(files) == 1, {file.suffix.lower() in _PARQUET for file in files}
    if len(kinds) > 1:
        raise InputError("Some of the files are Parquet and some are not. Read one kind at a time.")
    if kinds == {True}:
        from bayesjax.tables.reading.parquet import row_groups

        files[0].stat()  # for the system's own words when there is no such file
        base = base.absolute()
        while "=" in base.name:  # one partition, named by itself
            base = base.parent
        found = row_groups(files, base, wanted)
        return [Part(read, str(file), alone, skipped) for file, skipped, read in found]
    reads = (partial(_read_text, file.absolute(), str(file), wanted, options) for file in files)
    named = zip(reads, map(str, files), strict=True)
    return [Part(read, name, alone, encoding=options.encoding) for read, name in named]


def _read_text(
    file: Path, name: str, wanted: Sequence[str], options: ReadOptions
) -> Iterator[Source]:
    suffix = file.suffix.lower()
    if suffix in (".xls", ".ods"):
        raise InputError(f"Cannot read {suffix} workbooks. Save {file.name} as .xlsx or CSV.")
    if suffix in (".xlsx", ".xlsm"):
        yield read_workbook(file, wanted, options)
    else:
        yield from from_grids(read_delimited(file, name, wanted, options), options)
