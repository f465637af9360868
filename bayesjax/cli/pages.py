"""Where `--report` may write, and writing there."""

import os
from pathlib import Path

from bayesjax.cli.terminal import say
from bayesjax.cli.writing import _replacing
from bayesjax.tables.errors import InputError


def check_report(path: str | None) -> None:
    """Refuse now, before the work, what could not be written after it."""
    if path is None:
        return
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {path} must end in .html.")
    if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: it must be a file in a folder that is writable.")


def write_page(page: str, path: str) -> None:
    with _replacing(Path(path).expanduser()) as draft:
        draft.write_text(page, encoding="utf-8")
    say(f"Wrote {path}; open it in a browser.")


def rereadable(data: str) -> str | None:
    """The data's path, or None for a pipe, which can be read only once."""
    return data if data != "-" and Path(data).expanduser().is_file() else None
