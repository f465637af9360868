"""Noticing that a user's family, prior or route now computes something else.

JAX knows such an object by its class and fields, but its methods may also read globals, closures
and class attributes, which a notebook changes between fits. Tracing again to find out would add
seconds to every call. So everything that the code can reach is hashed, and JAX's caches are keyed
by that hash. What the code reads from a file is not seen.
"""

import dis
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from bayesjax.numerics.arrays import is_traced
from bayesjax.numerics.plugins import Plugin

# Packages whose code and globals are taken not to change while a process runs.
LIBRARIES = sys.stdlib_module_names | {
    *("bayesjax", "jax", "jaxlib", "numpy", "numpyro", "optax", "pandas", "scipy")
}

_state = jax.make_user_context(default_value=None)


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


@lru_cache(4096)
def _read(code: CodeType) -> tuple[tuple, tuple[str, ...], tuple[str, ...]]:
    """With its nested functions': the bytecode, the globals and imports, and all words in it."""
    inner = [_read(each) for each in code.co_consts if isinstance(each, CodeType)]
    constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
    steps = dis.get_instructions(code)
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "IMPORT_NAME")}
    words = {*code.co_names, *(each for each in constants if isinstance(each, str))}
    return (
        (code.co_code, code.co_names, constants, [each[0] for each in inner]),
        tuple(sorted(loaded.union(*(each[1] for each in inner)))),
        tuple(sorted(words.union(*(each[2] for each in inner)))),
    )


def _is_filled(cell: CellType) -> bool:
    return cell > CellType()  # type: ignore[operator]  # an empty cell sorts before any other


class _Reach:
    """A hash of values and of all that they refer to, which is the same in every process."""

    def __init__(self, root: Any) -> None:
        self.hash, self.has_user_code = hashlib.sha256(), False
        seen: dict[Any, tuple[int, Any]] = {}
        waiting: list[tuple[Any, tuple[str, ...]]] = [(root, ())]
        while waiting:
            value, words = waiting.pop()
            # What a module gives depends on which of its attributes are asked for.
            key = id(value), isinstance(value, ModuleType) and words
            if type(value) in (type(None), bool, int, float, complex, str, bytes):
                self.hash.update(repr(value).encode() + b",")
            elif key in seen:
                self.hash.update(b"again %d" % seen[key][0])
            else:
                if type(value) is not tuple:  # whether equal ones are shared is an accident
                    seen[key] = len(seen), value
                words = _read(value.__code__)[2] if isinstance(value, FunctionType) else words
                parts = self._parts(value, words)
                self.hash.update(f"{type(value).__name__} of {len(parts)}".encode())
                waiting += [(part, words) for part in parts]

    def _parts(self, value: Any, words: tuple[str, ...]) -> list[Any]:
        match value:
            case _ if type(value) in (tuple, list):
                return list(value)
            case set() | frozenset():
                return sorted(_Reach(each).hash.digest() for each in value)
            case jax.Array() if is_traced(value):
                return [os.urandom(16)]
            case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                return [jax.random.key_data(value)]
            case jax.Array() | np.ndarray() if value.dtype != object:
                array = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
                return [str(value.dtype), value.shape, hashlib.sha256(array.data).digest()]
            case FunctionType():
                return self._of_function(value)
            case ModuleType() if _is_library(value.__name__):
                return [value.__name__]
            case ModuleType():
                return [vars(value).get(word) for word in words]
            case type() if _is_library(value.__module__):
                return [value.__module__, value.__qualname__]
            case type():
                self.has_user_code = True
                own = vars(value).items()
                return [value.__bases__, *(a for a in own if callable(a[1]) or a[0][:2] != "__")]
            case property():
                return [value.fget]
            case _ if "__wrapped__" in getattr(value, "__dict__", ()):  # as by `jit`
                return [each for each in vars(value).values() if isinstance(each, FunctionType)]
            case staticmethod() | classmethod():
                return [value.__func__]
        try:  # pickle's own account of any other object
            parts = value.__reduce_ex__(4)
        except Exception:
            return [type(value), getattr(value, "__dict__", None)]
        if isinstance(parts, str):
            return [parts]
        return [list(part) if isinstance(part, Iterator) else part for part in parts]

    def _of_function(self, fn: FunctionType) -> list[Any]:
        cells = [cell.cell_contents for cell in fn.__closure__ or () if _is_filled(cell)]
        if _is_library(fn.__globals__.get("__name__")):
            # One made by a call, as an optimiser is, holds that call's arguments.
            held = cells if "<locals>" in fn.__qualname__ else None
            return [fn.__module__, fn.__qualname__, getattr(fn, "__wrapped__", held)]
        self.has_user_code = True
        code, loaded, words = _read(fn.__code__)
        found = [fn.__globals__.get(name, sys.modules.get(name)) for name in loaded]
        variables = [os.environ.get(word) for word in words if word.isidentifier()]
        return [code, cells, fn.__defaults__, fn.__kwdefaults__, found, variables]


@lru_cache(128)
def _with_user_code(structure: Any) -> list[Any]:
    """The classes of a pytree's nodes, and the plugins in its structure, that have some."""

    def within(value: Any) -> Iterator[Any]:
        if isinstance(value, jax.tree_util.PyTreeDef):
            yield from within((value.node_data(), *value.children()))
        elif isinstance(value, tuple):
            for part in value:
                yield from within(part)
        elif isinstance(value, type | Plugin) and _Reach(value).has_user_code:
            yield value

    return list(within(structure))


def user_code_hash(structure: Any) -> str | None:
    """Of all that the user's code in a pytree's structure can read; None if there is none."""
    found = _with_user_code(structure)
    return _Reach(found).hash.hexdigest() if found else None


def as_it_now_is(structure: Any) -> AbstractContextManager:
    """Within this, JAX reuses only what it traced while that code read the same values."""
    found = user_code_hash(structure)
    return _state(found) if found else nullcontext()
