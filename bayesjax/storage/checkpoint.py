"""A folder of finished pieces, from which an interrupted batch goes on."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax

from bayesjax.numerics.arrays import is_traced
from bayesjax.storage.archive import LoadError, load, save, write_array
from bayesjax.storage.atomic import DRAFT_PREFIX, PathLike, make_shared_folder, write_text
from bayesjax.storage.records import encode

MANIFEST = "checkpoint.json"


@dataclass
class _Open:
    folder: Path
    pieces: int = 0


_current: ContextVar[_Open | None] = ContextVar("checkpoint", default=None)


def _digest(value: Any) -> str:
    digest = hashlib.sha256()

    def store(array: Any, path: str) -> str:
        write_array(array, SimpleNamespace(write=digest.update))
        return ""

    text = json.dumps(encode(value, store))
    if '{"code": null}' in text:
        raise ValueError(
            "a checkpoint cannot record a custom optimizer, kernel, guide or route; leave one of "
            "them out"
        )
    digest.update(text.encode())
    return digest.hexdigest()


@contextmanager
def keeping_pieces(path: PathLike, data: Any, settings: Any, code: Any) -> Iterator[None]:
    """Keep the pieces computed inside the block in the folder `path`."""
    if is_traced(data, settings):
        raise ValueError("a checkpoint writes files, so use it outside jit")
    folder = Path(path).expanduser()
    make_shared_folder(folder)
    expected = {
        "data": _digest(jax.tree.flatten(data, lambda a: a is None)[0]),
        "settings": _digest(settings),
        "code": _digest(code),
    }
    if (folder / MANIFEST).exists():
        found = (folder / MANIFEST).read_text(errors="replace")
        if other := [name for name, digest in expected.items() if digest not in found]:
            raise ValueError(
                f"The checkpoint in {path} was made from other {' and '.join(other)}. "
                "Name another folder, or delete this one to start again."
            )
    elif any(not entry.name.startswith(DRAFT_PREFIX) for entry in folder.iterdir()):
        raise ValueError(f"{path} holds other files. Name a new or empty folder for a checkpoint.")
    else:
        write_text(folder / MANIFEST, json.dumps(expected))
    token = _current.set(_Open(folder))
    try:
        yield
    finally:
        _current.reset(token)


def remembered(part: slice, compute: Callable[[], Any]) -> Any:
    """The run's next piece, for the problems in `part`: from the checkpoint if it is there."""
    checkpoint = _current.get()
    if checkpoint is None:
        return compute()
    checkpoint.pieces += 1
    file = checkpoint.folder / f"{checkpoint.pieces}-{part.start}-{part.stop}.bjx"
    try:
        return load(file)
    except (FileNotFoundError, LoadError):
        piece = compute()
    save(piece, file)
    return piece
