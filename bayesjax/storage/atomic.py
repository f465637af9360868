"""Writing a file so that a kill, a full disk or another writer loses nothing."""

import os
import secrets
from collections.abc import Callable, Iterator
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
    # Beside the file, since on Windows a file keeps the permissions of the folder it was made in.
    draft = file.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(8)}{file.suffix}")
    draft.touch(file.stat().st_mode | 0o600 if file.exists() else 0o666, exist_ok=False)
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written)
        if file.exists():
            draft.chmod(file.stat().st_mode)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: PathLike, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a file against all others who lock it, under any name. A kill releases it."""
    from filelock import FileLock, Timeout

    file = Path(path).expanduser().resolve()
    lock = FileLock(file.with_name(f".{file.name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        held = lock.acquire()
    with held:
        yield


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
