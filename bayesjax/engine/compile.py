"""Compiling a CPU kernel with Numba, on first use, and keeping it on disk."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

njit: Any = numba.njit

# NaN and infinity keep their meaning, and only `reordering` may change the order of a sum.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_INNER = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# Parts of a kernel, which Python never calls. A `helper` cannot make arrays, and so is spared
# counting references to them, which costs more than a small problem's arithmetic.
helper: Any = njit(fastmath={"contract"}, _nrt=False, **_INNER)
allocating: Any = njit(**_INNER)
reordering: Any = njit(fastmath={"reassoc", "contract"}, **_INNER)


@cache
def _digest(folder: Path) -> str:
    files = [*sorted(folder.glob("*.py")), Path(__file__), Path(__file__).with_name("vectors.py")]
    sources = (file.read_bytes() for file in files if file.exists())
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def kernel(function: Callable[..., Any]) -> Any:
    """An entry from Python. Its helpers must lie in its own folder, or in `vectors`."""
    # Numba notices a change only to the function's own file, but names its cache by the function.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, which only costs time
        return njit(**_OPTIONS)(function)
