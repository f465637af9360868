"""Threaded CPU versions of the hottest loops, compiled by Numba on first use and cached on disk.

Each has a JAX twin that is its reference and that serves accelerators, traced calls and small
inputs. Importing this package does not import Numba.
"""

from importlib.util import find_spec

import numpy as np

from bayesjax.engine.devices import on_accelerator

# Below this many input values, loading or compiling a kernel costs more than it saves.
MIN_ELEMENTS = 2**19


def worthwhile(elements: int) -> bool:
    return (
        elements >= max(MIN_ELEMENTS, 1) and not on_accelerator() and find_spec("numba") is not None
    )


def frozen(array: np.ndarray) -> np.ndarray:
    """Contiguous, float64 and read-only, so that a kernel compiles for one type of array only."""
    view = np.ascontiguousarray(array, np.float64).view()
    view.flags.writeable = False
    return view
