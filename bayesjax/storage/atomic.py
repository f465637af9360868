"""Writing a file so that a kill or a full disk leaves the old one whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]
DRAFT_PREFIX = ".bayesjax-"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft that takes the file's place, and its permissions, once it is whole and on disk."""
    file = Path(path).expanduser().resolve()
    if not file.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {file.parent}.")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=DRAFT_PREFIX) as folder:
        draft = Path(folder, file.name)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written)
        if file.exists():
            draft.chmod(file.stat().st_mode)
        draft.replace(file)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
