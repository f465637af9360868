"""Functions of single elements, over arrays that may be large or hold NaN."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.tiles import run_tiles, slices
from bayesjax.numerics.arrays import Array, has_jax

# Values that an elementwise function takes at a time, so that its temporaries stay in cache.
ELEMENTWISE_VALUES = 2**16


def elementwise(fn: Callable[..., Any], *values: Any) -> Any:
    """`fn(*values)`, for a NumPy function of single elements, on all cores if they are many."""
    shape = np.broadcast_shapes(*map(np.shape, values))
    if math.prod(shape) < 4 * ELEMENTWISE_VALUES:
        return fn(*values)

    def piece(part: slice) -> Any:
        whole = (np.ndim(v) < len(shape) or len(v) == 1 for v in values)
        return fn(*(v if shared else v[part] for v, shared in zip(values, whole, strict=True)))

    out = np.empty(shape, piece(slice(1)).dtype)
    parts = slices(shape[0], max(ELEMENTWISE_VALUES // math.prod(shape[1:]), 1))
    run_tiles(lambda part: np.copyto(out[part], piece(part)), parts)
    return out


def guarded(fn: Callable[..., Array], *values: Any) -> Array:
    """An elementwise `fn` that gives NaN for NaN, without letting it into any gradient."""
    if not has_jax(values):
        return elementwise(np.errstate(all="ignore")(fn), *values)
    dtype = jnp.result_type(np.float32, *(v for v in values if isinstance(v, jax.Array)))
    arrays = [jnp.asarray(v, dtype) for v in values]
    missing = reduce(jnp.logical_or, map(jnp.isnan, arrays))
    return jnp.where(missing, jnp.nan, fn(*(jnp.where(missing, 0.5, a) for a in arrays)))
