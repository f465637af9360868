"""The saved file: an uncompressed ZIP of one JSON document and its arrays."""

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesjax.numerics.arrays import is_traced
from bayesjax.storage.atomic import PathLike, replacing
from bayesjax.storage.records import decode, encode

FORMAT, VERSION = "bayesjax", 2
DOCUMENT = "fit.json"


class LoadError(ValueError):
    """The file is not a saved fit, is damaged, or comes from a later release."""


def write_array(array: Any, stream: Any) -> None:
    if isinstance(array, np.ndarray):
        np.lib.format.write_array(stream, array, allow_pickle=False)
        return
    import pyarrow as pa

    table = pa.table({"values": array})
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as stream:
        if name.endswith(".npy"):
            array = np.lib.format.read_array(stream, allow_pickle=False)
        else:
            import pyarrow as pa

            array = pa.ipc.open_stream(stream.read()).read_all().column(0).combine_chunks()
            array.validate(full=True)
        if stream.read(1):  # reaching the end is also what checks the checksum
            raise ValueError(f"{name} is longer than its array")
    return array


def save(result: Any, path: PathLike) -> None:
    if is_traced(result):
        raise ValueError("save writes a file, so call it outside jit")
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:

        def store(array: Any) -> str:
            name = f"{len(archive.filelist)}.{'npy' if isinstance(array, np.ndarray) else 'arrow'}"
            with archive.open(name, "w", force_zip64=True) as stream:
                write_array(array, stream)
            return name

        document = {"format": FORMAT, "version": VERSION, "result": encode(result, store)}
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))


def load(path: PathLike, *, functions: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """Open what a result's `save` wrote. Its arrays come back as NumPy's, and no code is run.

    `functions` are the caller's own that a table's formula uses. A file that is damaged, or from a
    later release, raises `LoadError`.

    >>> bj.fit([[1, 0], [1, 1], [1, 2]], [1, 2, 4]).save("line.bjx")
    >>> load("line.bjx").coef.mean.round(4)
    array([0.8333, 1.5   ])
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            result = _read(zipfile.ZipFile(file), path)
        except LoadError:
            raise
        except Exception as error:  # damage can surface anywhere in ZIP, JSON, NumPy or Arrow
            raise LoadError(
                f"{path} is not a saved fit, or is damaged ({str(error)[:200]}). "
                "Restore it from a copy, or fit again."
            ) from error
    if not functions:
        return result
    if not hasattr(result, "layout") or not hasattr(result.layout, "functions"):
        raise ValueError(f"{path} is not the fit of a table, so it takes no functions")
    own = {name: functions.get(name, held) for name, held in result.layout.functions.items()}
    return replace(result, layout=replace(result.layout, functions=own))


def _read(archive: zipfile.ZipFile, path: PathLike) -> Any:
    # Nothing is compressed, so no small file can unpack into a huge one.
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("it has compressed parts")
    document = json.loads(archive.read(DOCUMENT))
    if document["format"] != FORMAT or document["version"] < 1:
        raise ValueError("it is in another format")
    if document["version"] > VERSION:
        raise LoadError(
            f"{path} was saved in format {document['version']}, and this release of bayesjax "
            f"reads up to {VERSION}. Upgrade bayesjax."
        )
    return decode(document["result"], lambda name: _read_array(archive, name))
