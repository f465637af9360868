"""Rows' times, held so that the gap between two is exact however large they are.

Seconds since 1970 need more digits than float32 has, and nanoseconds more than float64. So a time
is the sum of two floats, as in double-double arithmetic, and only differences are ever rounded.
"""

from typing import Any

import jax
import numpy as np

from bayesjax.numerics.arrays import Array, is_traced, namespace
from bayesjax.numerics.pytree import struct

# An integer less its remainder by this fits a float of the same width.
_LOW_PART = 2**12
# A time or a span may be off by this many of its type's epsilons, from the sums that made it.
_ROUNDINGS = 2


@struct
class Times:
    """Each time is `high + low`, to within `error`. One whose `high` is not finite is missing."""

    high: Array
    low: Array
    error: Array

    @staticmethod
    def of(time: Array) -> "Times":
        """From integers or floats, which come to NumPy's float64 unless they are traced."""
        time = time if is_traced(time) else np.asarray(time)
        xp = namespace(time)
        if time.dtype.kind in "iu" and time.dtype.itemsize >= 4:
            high, low = time - time % _LOW_PART, time % _LOW_PART
        else:
            high, low = time, xp.zeros_like(time)
        return Times(high.astype(float), low.astype(float), rounding_error(time))

    def in_float32(self) -> "Times":
        """NumPy times, counted from each series' first so that two float32s can hold them."""
        first = np.min(self.high, -1, keepdims=True, where=np.isfinite(self.high), initial=np.inf)
        with np.errstate(invalid="ignore"):
            since = self.high - first + self.low
            high = since.astype(np.float32)
            return Times(high, since - high, self.error)

    def __getitem__(self, at: Any) -> "Times":
        return jax.tree.map(lambda a: a[at], self)

    def since(self, earlier: "Times") -> Array:
        return (self.high - earlier.high) + (self.low - earlier.low)


def rounding_error(x: Array) -> Array:
    """How far each value may be from the one that was meant, as 0.1 is. Whole numbers are exact."""
    x = x if is_traced(x) else np.asarray(x)
    xp = namespace(x)
    if x.dtype.kind in "iub":
        return xp.zeros(x.shape, float)
    size = xp.abs(x).astype(float)
    return xp.where(xp.round(x) == x, 0, _ROUNDINGS * float(jax.dtypes.finfo(x.dtype).eps) * size)
