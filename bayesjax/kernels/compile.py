"""The compiler options that every kernel shares."""

from typing import Any

from numba import njit

# Sums may be reordered, which vectorises them; NaN and infinity keep their meaning.
kernel: Any = njit(nogil=True, cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
# For arithmetic whose order matters, such as subtracting a shift before scaling.
ordered_kernel: Any = njit(nogil=True, cache=True, fastmath=False, error_model="numpy")
