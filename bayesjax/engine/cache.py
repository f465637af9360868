"""Compiled programs on disk, so that a new process neither traces nor compiles them again.

An entry is named by everything that shaped it: the function and its static arguments, the sources,
the libraries, JAX's settings and the devices. What cannot be named in full is not kept: a user's
code, or a pytree whose order can differ between processes. No data is ever part of a program. Any
failure to read or write costs time and nothing else.
"""

import dataclasses
import enum
import hashlib
import os
import pickle
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType, NoneType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import serialize_executable
from jax.sharding import NamedSharding
from jaxlib import xla_client
from platformdirs import user_cache_path

from bayesjax.engine import kernels
from bayesjax.engine.devices import in_use
from bayesjax.engine.field_order import is_distribution
from bayesjax.numerics import lowering
from bayesjax.storage.atomic import replacing

VARIABLE = "BAYESJAX_CACHE"
MAX_BYTES = 2**29  # beyond which the entries that were used longest ago are dropped
SUFFIX = ".program"
LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "numpyro", "optax")
# Packages whose code is settled by the sources and versions in the name.
KNOWN_CODE = ("bayesjax", "numpyro")
# All of JAX's settings, listed now since a later import can add some that no program uses.
SETTINGS = sorted(jax.config.values)
_DIGEST_BYTES = hashlib.sha256().digest_size


def _sources() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


# Read on import, since an upgrade may replace the files under a running process.
SOURCES = _sources()


class _UnnamedError(Exception):
    """For what could differ between two processes under one name, as a user's function can."""


def _named(module: str, name: str) -> str:
    if module.partition(".")[0] not in KNOWN_CODE:
        raise _UnnamedError
    return f"{module}.{name}"


def _spelled(value: Any) -> Any:
    """Lists of text that are the same in every process, and differ for any two values."""
    kind = type(value)
    if kind in (NoneType, bool, int, float, str, NamedSharding):
        return repr(value)
    if kind in (tuple, list):
        return [kind.__name__, *map(_spelled, value)]
    if kind is frozenset:
        return ["set", *sorted(map(repr, map(_spelled, value)))]
    if kind is dict:
        return ["dict", *map(_spelled, value.items())]
    match value:
        case np.generic() | np.dtype():
            return repr(value)
        case jax.tree_util.PyTreeDef():
            if (node := value.node_data()) and is_distribution(node[0]):
                raise _UnnamedError  # its fields' order follows the hash seed
            return ["tree", _spelled(node), _spelled(value.children())]
        case partial():
            return ["partial", _spelled((value.func, value.args, value.keywords))]
        case type() if value.__module__ == "builtins":
            return repr(value)
        case type():
            return _named(value.__module__, value.__qualname__)
        case FunctionType():
            # Not by its own attributes, which `functools.wraps` copies from another.
            code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
            name = _named(value.__globals__["__name__"], code.co_qualname)
            held = cells, value.__defaults__, value.__kwdefaults__
            return [name, list(code.co_positions()), _spelled(held)]
        case enum.Enum():
            return [_spelled(kind), value.name]
    name = _named(kind.__module__, kind.__qualname__)
    if dataclasses.is_dataclass(value):
        return [name, _spelled([getattr(value, f.name) for f in dataclasses.fields(value)])]
    if isinstance(value, Collection):  # it holds more than its attributes
        raise _UnnamedError
    return [name, _spelled(sorted(vars(value).items()))]


@cache
def _installation(platform: str) -> tuple:
    """The topology's fingerprint covers the instructions that the processor has."""
    devices = jax.local_devices(backend=platform)
    machine = xla_client.get_topology_for_devices(devices).fingerprint(), devices[0].device_kind
    drivers = devices[0].client.platform_version, os.environ.get("XLA_FLAGS")
    return SOURCES, sys.version, *map(version, LIBRARIES), *machine, *drivers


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
            name = repr((_spelled(description), settings, own, _installation(in_use()[0].platform)))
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
        _spelled(parts[1:])  # the results' structure must also mean the same in any process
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
