"""When a threaded CPU kernel is used. Importing this does not import Numba.

Each kernel has a JAX twin that is its reference, and that serves accelerators and small inputs.
"""

from typing import Any

import numpy as np

from bayesjax.engine import devices
from bayesjax.numerics import lowering

# Below this many values in and out, loading a kernel costs more than it saves.
MIN_VALUES = 2**16
# Outside `jit`, NumPy serves until rows times columns squared come to this, in about 0.1 s. A
# kernel is ten times as fast, but takes a second to load, and ten to compile on first use.
MAX_PLAIN_WORK, MAX_PLAIN_COLUMNS = 2**25, 64
# Wider problems gain more from LAPACK's blocked routines.
MAX_KERNEL_COLUMNS = 256


def on_cpu() -> bool:
    """Whether NumPy input is computed on the CPU."""
    return not (devices.on_accelerator() or lowering.PORTABLE)


def worthwhile(values: int) -> bool:
    return values >= MIN_VALUES


def suits_numpy(rows: int, columns: int) -> bool:
    return on_cpu() and rows * columns**2 <= MAX_PLAIN_WORK and columns <= MAX_PLAIN_COLUMNS


def frozen(array: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Contiguous and read-only, so that a kernel compiles for one type of array only."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
