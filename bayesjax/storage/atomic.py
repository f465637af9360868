"""Writing a file so that a kill or a full disk loses nothing, and no account loses its access."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from bayesjax.storage.temporary import removing

PathLike = str | os.PathLike[str]
DRAFT_PREFIX = ".bayesjax-"


@contextmanager
def replacing(path: PathLike, guard: AbstractContextManager | None = None) -> Iterator[Path]:
    """A draft that takes the file's place, and its permissions, once it is whole and on disk.

    `guard` is held while it does, and may raise to keep the old file.
    """
    file = Path(path).expanduser().resolve()
    if not file.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {file.parent}.")
    # Beside the file, since on Windows a file keeps the permissions of the folder it was made in.
    with removing(file.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(8)}{file.suffix}")) as draft:
        try:
            draft.touch(0o600 if file.exists() else 0o666, exist_ok=False)
        except PermissionError as error:
            raise PermissionError(
                f"Cannot write {path}: this account may not write in {file.parent}. Ask its owner "
                "to allow that, or use another folder."
            ) from error
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written)
        with guard or nullcontext():
            if file.exists():
                _inherit_access(draft, file.stat())
            draft.replace(file)


def _joins_group(path: Path, group: int) -> bool:
    if path.stat().st_gid != group:
        with suppress(OSError):
            os.chown(path, -1, group)
    return path.stat().st_gid == group


def _inherit_access(draft: Path, old: os.stat_result) -> None:
    mode = old.st_mode
    if not _joins_group(draft, old.st_gid):  # the writer's group gets what everyone does
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    draft.chmod(mode)
    if draft.stat().st_uid != old.st_uid:
        with suppress(OSError):  # only the superuser may
            os.chown(draft, old.st_uid, -1)


def make_shared_folder(folder: Path) -> None:
    """If it is new, those who can read it and could replace it may write in it too."""
    if folder.is_dir():
        return
    make_shared_folder(folder.parent)
    folder.mkdir(exist_ok=True)
    parent, mode = folder.parent.stat(), folder.stat().st_mode
    writers = parent.st_mode & mode >> 1 & (stat.S_IWGRP | stat.S_IWOTH)
    # In a sticky folder, such as /tmp, nobody can replace what is another's.
    if not writers or parent.st_mode & stat.S_ISVTX:
        return
    if writers & stat.S_IWOTH or _joins_group(folder, parent.st_gid):
        with suppress(OSError):  # another process may have made it first
            folder.chmod(mode | writers)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
