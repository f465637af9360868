"""Compiled programs on disk, so that a new process neither traces nor compiles them again.

An entry is named by everything that shaped it: the function and its static arguments, the sources,
the libraries, JAX's settings and the processor. Only the package's own code can be named so, and no
data is ever part of a program. Any failure to read or write costs time and nothing else.
"""

import dataclasses
import enum
import hashlib
import os
import pickle
import sys
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import serialize_executable
from jaxlib import xla_client
from platformdirs import user_cache_path

from bayesjax.engine import kernels
from bayesjax.numerics import lowering
from bayesjax.storage.atomic import replacing

VARIABLE = "BAYESJAX_CACHE"
MAX_BYTES = 2**29  # beyond which the entries that were used longest ago are dropped
SUFFIX = ".program"
LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "numpyro", "optax")
# Packages whose code is settled by the sources and versions in the name.
KNOWN_CODE = ("bayesjax", "numpyro")
# Those of JAX's settings that change what a function is traced or compiled to.
SETTINGS = (
    "jax_default_device",
    "jax_default_prng_impl",
    "jax_disable_most_optimizations",
    "jax_numpy_dtype_promotion",
    "jax_numpy_rank_promotion",
    "jax_random_seed_offset",
    "jax_threefry_partitionable",
)
_DIGEST_BYTES = hashlib.sha256().digest_size


def _sources() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


# Read on import, since an upgrade may replace the files under a running process.
_SOURCES = _sources()


class _ForeignError(Exception):
    """A user's function or class may change under the same name."""


def _named(code: Any) -> str:
    if str(code.__module__).partition(".")[0] not in KNOWN_CODE:
        raise _ForeignError
    return f"{code.__module__}.{code.__qualname__}"


def _spelled(value: Any) -> Any:
    """Lists of text that are the same in every process, and differ for any two values."""
    match value:
        case None | int() | float() | str() | np.generic() | np.dtype() | enum.Enum():
            return repr(value)
        case tuple() | list():
            return list(map(_spelled, value))
        case frozenset():
            return ["set", *sorted(map(repr, map(_spelled, value)))]
        case dict():
            return ["dict", *map(_spelled, value.items())]
        case jax.tree_util.PyTreeDef():
            return ["tree", _spelled(value.node_data()), _spelled(value.children())]
        case jax.sharding.NamedSharding():
            return repr(value)
        case partial():
            return ["partial", _spelled((value.func, value.args, value.keywords))]
        case type():
            return repr(value) if value.__module__ == "builtins" else _named(value)
        case FunctionType():
            held = [cell.cell_contents for cell in value.__closure__ or ()], value.__defaults__
            return [_named(value), value.__code__.co_firstlineno, _spelled(held)]
    name = _named(type(value))
    if dataclasses.is_dataclass(value):
        return [name, _spelled([getattr(value, f.name) for f in dataclasses.fields(value)])]
    return [name, _spelled(vars(value))]


@cache
def _installation() -> tuple:
    """The topology's fingerprint covers the instructions that the processor has."""
    devices = jax.local_devices()
    machine = xla_client.get_topology_for_devices(devices).fingerprint(), devices[0].device_kind
    drivers = devices[0].client.platform_version, os.environ.get("XLA_FLAGS")
    return _SOURCES, sys.version, *map(version, LIBRARIES), *machine, *drivers


def _folder() -> Path | None:
    """None if it is turned off, or if another user could put code in it."""
    given = os.environ.get(VARIABLE)
    if given == "":
        return None
    folder = Path(given or user_cache_path("bayesjax")).expanduser() / "compiled"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    state = folder.stat()
    private = os.name != "posix" or (state.st_uid == os.getuid() and not state.st_mode & 0o022)
    return folder if private else None


def entry(description: Any) -> Path | None:
    """Where the program of this description is kept, if it can be."""
    with suppress(Exception):
        if folder := _folder():
            settings = list(map(jax.config.values.get, SETTINGS))
            own = lowering.PORTABLE, kernels.MIN_VALUES
            name = repr((_spelled(description), settings, own, _installation()))
            return folder / (hashlib.sha256(name.encode()).hexdigest() + SUFFIX)
    return None


@cache
def _load_lapack() -> None:
    """JAX finds LAPACK when it lowers a call to it, and a program that runs before then crashes."""
    jax.jit(jnp.linalg.eigh).lower(jax.ShapeDtypeStruct((2, 2), np.float32))


def read(file: Path, devices: list[Any]) -> Any:
    """The program, or None if it is missing or damaged."""
    with suppress(Exception):
        content = file.read_bytes()
        digest, body = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if digest != _digest(file, body):
            return None
        if b"lapack_" in body:
            _load_lapack()
        code, inputs, outputs = pickle.loads(body)
        program = serialize_executable.deserialize_and_load(
            code, inputs, outputs, devices[0].client, devices
        )
        with suppress(OSError):
            os.utime(file)
        return program
    return None


def _digest(file: Path, body: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + body).digest()


def write(file: Path, program: Any) -> None:
    """One that calls back into Python, as for a CPU kernel, cannot be kept."""
    with suppress(Exception):
        parts = serialize_executable.serialize(program)
        body = pickle.dumps(parts)
        # A structure that holds anything known by identity alone would not match its own copy.
        if pickle.loads(body)[1:] != parts[1:]:
            return
        with replacing(file) as draft:
            draft.write_bytes(_digest(file, body) + body)
        _trim(file.parent)


def _trim(folder: Path) -> None:
    states, total = {file: file.stat() for file in folder.glob(f"*{SUFFIX}")}, 0
    for file in sorted(states, key=lambda file: -states[file].st_mtime):
        if (total := total + states[file].st_size) > MAX_BYTES:
            file.unlink()
