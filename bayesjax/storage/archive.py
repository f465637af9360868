"""The saved file: an uncompressed ZIP of one JSON document and its arrays."""

import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bayesjax.numerics.arrays import is_traced
from bayesjax.storage import format1, format2
from bayesjax.storage.atomic import PathLike, replacing
from bayesjax.storage.origin import record_version, unchanged, version_of
from bayesjax.storage.records import LoadError, built, decode, encode
from bayesjax.storage.schema import VERSION, Record

FORMAT = "bayesjax"
DOCUMENT = "fit.json"
MIGRATIONS = {1: format1.migrated, 2: format2.migrated}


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


def save(result: Any, path: PathLike, force: bool = False) -> None:
    if is_traced(result):
        raise ValueError("save writes a file, so call it outside jit")
    guard = None if force else unchanged(result, path)
    with replacing(path, guard) as draft, zipfile.ZipFile(draft, "w") as archive:

        def store(array: Any, where: str) -> str:
            # A path may hold a user's text, so it is made safe to unpack, and numbered.
            stem = re.sub(r"[^\w]+", ".", where, flags=re.ASCII)[:200]
            suffix = "npy" if isinstance(array, np.ndarray) else "arrow"
            name = f"{len(archive.filelist)}{stem}.{suffix}"
            with archive.open(name, "w", force_zip64=True) as stream:
                write_array(array, stream)
            return name

        document = {"format": FORMAT, "version": VERSION, "result": encode(result, store)}
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
    record_version(result, path, version_of(archive), loaded=False)


def load(path: PathLike, on_kind: Callable[[str], object] = str) -> Any:
    """`on_kind` hears the kind of each record before it is built, so that it can import a class."""

    def make(record: Record) -> Any:
        on_kind(record.kind)
        return built(record)

    with Path(path).expanduser().open("rb") as file:
        try:
            result = _made(_read(archive := zipfile.ZipFile(file), path), make)
            return record_version(result, path, version_of(archive), loaded=True)
        except LoadError:
            raise
        except Exception as error:  # damage can surface anywhere in ZIP, JSON, NumPy or Arrow
            raise LoadError(
                f"{path} is not a saved fit, or is damaged ({str(error)[:200]}). "
                "Restore it from a copy, or fit again."
            ) from error


def _made(node: Any, make: Callable[[Record], Any]) -> Any:
    if isinstance(node, Record):
        return make(Record(node.kind, _made(node.fields, make)))
    if isinstance(node, dict):
        return type(node)({name: _made(part, make) for name, part in node.items()})
    return type(node)(_made(part, make) for part in node) if type(node) in (list, tuple) else node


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
    # Format 1 has none of the records that changed in format 3.
    current = MIGRATIONS.get(document["version"], lambda record: record)
    return decode(document["result"], lambda name: _read_array(archive, name), current)
