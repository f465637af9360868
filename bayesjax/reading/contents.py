"""Telling a file by what it holds, so that none is counted twice under any name."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TextIO

from bayesjax.reading.delimited import open_text
from bayesjax.reading.errors import counted, listed
from bayesjax.reading.files import explaining, is_workbook
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.paths import File, is_parquet
from bayesjax.reading.workbook import read_workbook

_BLOCK = 1 << 20


class Fresh(NamedTuple):
    """The files to read, their digests, and what to say of the others."""

    files: list[File]
    digests: frozenset[str]
    notes: list[str]


def _digest(
    wanted: Sequence[str], options: ReadOptions, seen: Collection[str], file: File
) -> tuple[str, int]:
    """A SHA-256 of a file's folder keys, and of its bytes, its text or the sheet that is read.

    So compression, encoding and line ends make no difference to text. With it comes the number of
    first lines whose own digest is in `seen`.
    """
    found = hashlib.sha256(json.dumps(file.keys, sort_keys=True).encode())
    with explaining(file.name, options.encoding):
        if is_workbook(file.path):
            sheet = read_workbook(file.path, wanted, options)
            for position, name in enumerate(sheet.names):
                found.update(json.dumps([name, sheet.fetch(position).to_pylist()]).encode())
        elif is_parquet(file.path):
            with file.path.open("rb") as stream:
                hashlib.file_digest(stream, lambda: found)
        else:
            with open_text(file.path, options.encoding) as text:
                return _digest_text(text, found, seen)
    return f"0:{found.hexdigest()}", 0


def _digest_text(text: TextIO, found: Any, seen: Collection[str]) -> tuple[str, int]:
    """A digest starts with its text's length, so that it can be looked for in a longer text."""
    stops = sorted({int(each.partition(":")[0]) for each in seen} - {0}, reverse=True)
    length = lines = known = 0
    last = "\n"
    while block := text.read(min(_BLOCK, stops[-1] - length) if stops else _BLOCK) or "\n" * (
        last != "\n"
    ):
        found.update(block.encode())
        length, lines, last = length + len(block), lines + block.count("\n"), block[-1]
        if stops and length == stops[-1] and f"{stops.pop()}:{found.hexdigest()}" in seen:
            known = lines
    return f"{length}:{found.hexdigest()}", known


def fresh_files(
    files: list[File],
    wanted: Sequence[str],
    options: ReadOptions,
    seen: Collection[str] | None,
    each: Callable[..., Iterable[tuple[str, int]]],
) -> Fresh:
    """Without the contents that are in `seen` or in an earlier file, unless `seen` is None.

    `each` is `map`, or runs as it does elsewhere.
    """
    digests = list(each(partial(_digest, wanted, options, seen or ()), files))
    if seen is None:
        return Fresh(files, frozenset(own for own, _ in digests), [])
    kept: dict[str, File] = {}
    repeats, notes = [], []
    for file, (own, known) in zip(files, digests, strict=True):
        name = "standard input" if file.name == "-" else file.name
        if own in seen or own in kept:
            repeats.append(name)
            continue
        kept[own] = replace(file, known_lines=known)
        if known > 1:
            notes.append(
                f"Left out the first {known:,} lines of {name}, which the fit already has."
            )
    if repeats:
        notes.append(
            f"Added nothing from {counted(len(repeats), 'file')} whose contents the fit already "
            f"has: {listed(repeats, 5)}."
        )
    if notes:
        notes.append("To count such rows again, pass --force (in Python, force=True).")
    return Fresh(list(kept.values()), frozenset(kept), notes)
