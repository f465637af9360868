"""Which files a path, a glob or a folder stands for, and what their folders' names say of them."""

import glob
import os
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from bayesjax.reading.errors import InputError

_PARQUET = (".parquet", ".pq")
_TEXT = (".csv", ".tsv")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip", ".zst")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
# These keep files that are no longer part of the table, and a log that says which are.
_LOGS = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json": "an Iceberg",
}


@dataclass(frozen=True)
class File:
    """
    Attributes:
        name: for messages.
        keys: the columns that folders named `key=value` add.
        known_lines: how many of a text file's first lines a fit has from before the file grew.
    """

    path: Path
    name: str
    keys: dict[str, str | None]
    known_lines: int = 0


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in _PARQUET


def _is_text(file: Path) -> bool:
    plain = file.with_suffix("") if file.suffix.lower() in _COMPRESSED else file
    return plain.suffix.lower() in _TEXT


def files_at(path: str | os.PathLike[str]) -> list[File]:
    """The files that a path stands for, in order of name."""
    given = Path(path).expanduser()
    files, base = _found(given)
    if not files:
        if given.is_dir():
            raise InputError(
                f"There is no Parquet, CSV or TSV file in {path}. For others, use a glob like "
                "'data/*.txt'."
            )
        raise InputError(f"There is no file that matches {path}.")
    if files != [given]:
        _refuse_logged_tables(files)
    base = base.absolute()
    while "=" in base.name:  # one partition, named by itself
        base = base.parent
    return [File(file.absolute(), str(file), _keys(file.absolute(), base)) for file in files]


def _found(given: Path) -> tuple[list[Path], Path]:
    """The files, and the folder that they lie under."""
    if given.is_dir():
        # Writers keep their unfinished work and their notes under such names.
        found = [
            file
            for file in sorted(given.rglob("*"))
            if file.is_file() and not any(p[0] in "._" for p in file.relative_to(given).parts)
        ]
        return list(filter(is_parquet, found)) or list(filter(_is_text, found)), given
    if given.exists() or not glob.has_magic(str(given)):
        return [given], given.parent
    base = Path(*takewhile(lambda part: not glob.has_magic(part), given.parts))
    return sorted(filter(Path.is_file, map(Path, glob.glob(str(given), recursive=True)))), base


def _keys(file: Path, base: Path) -> dict[str, str | None]:
    pairs = (
        folder.split("=", 1) for folder in file.parent.relative_to(base).parts if "=" in folder
    )
    return {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}


def _refuse_logged_tables(files: list[Path]) -> None:
    homes = {file.parent.resolve() for file in files if is_parquet(file)}
    for folder in sorted(homes.union(*(home.parents for home in homes))):
        for pattern, kind in _LOGS.items():
            if glob.glob(os.path.join(glob.escape(str(folder)), pattern)):
                raise InputError(
                    f"{folder} is {kind} table, whose files include rows that were since removed. "
                    "Read it with that format's own library and pass the frame, or export it to "
                    "plain Parquet."
                )


def reads(path: str, file: Path) -> bool:
    """Whether `path` stands for `file`, by any link, or will once that is written."""
    given = Path(path).expanduser()
    files = _found(given)[0]
    if file.exists() and any(each.exists() and file.samefile(each) for each in files):
        return True
    file = file.resolve()
    if given.is_dir():
        joins = is_parquet(file) or (_is_text(file) and not any(map(is_parquet, files)))
        return joins and file.is_relative_to(given.resolve())
    pattern = str(given.resolve())
    return not given.exists() and any(
        file.match(pattern.replace(f"**{os.sep}", f"*{os.sep}" * depth).replace("**", "*"))
        for depth in range(len(file.parts))
    )
