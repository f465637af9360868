"""Which version of a file a fit came from, so that saving it back loses no other job's update.

This is optimistic concurrency control: nothing is held between `load` and `save`, and `save` fails
if the file has changed. The record lies beside a result's fields, outside its pytree and its file.
"""

import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from bayesjax.storage.atomic import PathLike
from bayesjax.storage.locks import locked

T = TypeVar("T")


@dataclass(frozen=True)
class Origin:
    """The version of each file that a result, or one that it was updated from, read or wrote."""

    versions: Mapping[Path, bytes] = field(default_factory=dict)
    # False for a fit made from its rows alone, which replaces a file as any output does.
    continues: bool = False


def version_of(archive: zipfile.ZipFile) -> bytes:
    """From its members' checksums, so that a copy or a new timestamp is no change."""
    members = [(each.filename, each.file_size, each.CRC) for each in archive.infolist()]
    return hashlib.sha256(repr(members).encode()).digest()


def _origin(result: Any) -> Origin:
    return getattr(result, "__dict__", {}).get("_origin", Origin())


def _marked(result: T, origin: Origin) -> T:
    if hasattr(result, "__dict__"):  # a checkpoint's pieces are tuples
        vars(result)["_origin"] = origin
    return result


def _names(path: PathLike) -> list[Path]:
    """With and without its links followed, since a link may later point elsewhere."""
    return [Path(path).expanduser().resolve(), Path(path).expanduser().absolute()]


def record_version(result: T, path: PathLike, version: bytes, loaded: bool) -> T:
    """Note that `result` has just been read from `path`, or written there."""
    old = _origin(result)
    versions = {**old.versions, **dict.fromkeys(_names(path), version)}
    return _marked(result, Origin(versions, old.continues or loaded))


def derived(result: T, *parents: Any) -> T:
    """`result`, which takes on the files of those that it was made from. The first has priority."""
    versions = {name: v for each in parents[::-1] for name, v in _origin(each).versions.items()}
    return _marked(result, Origin(versions, True)) if versions else result


@contextmanager
def unchanged(result: Any, path: PathLike) -> Iterator[None]:
    """Raise if `path` is no longer the file that `result` came from; else keep it so meanwhile."""
    origin, names = _origin(result), _names(path)
    expected = next((origin.versions[name] for name in names if name in origin.versions), None)
    if expected is None or not origin.continues:
        yield
        return
    # Not the commands' own lock, which the caller may be holding.
    with locked(path, suffix="saving"):
        try:
            with zipfile.ZipFile(names[0]) as archive:
                same = version_of(archive) == expected
        except (FileNotFoundError, zipfile.BadZipFile):  # no fit is there to lose
            same = True
        if not same:
            raise FileExistsError(
                f"{path} has changed since this fit was loaded from it or saved to it, and saving "
                "would lose that change. Load it again and repeat the update, or save under "
                "another name. In Python, force=True replaces it all the same."
            )
        yield
