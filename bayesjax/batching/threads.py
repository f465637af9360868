"""Spreading slices of a batch over the CPU's cores."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bayesjax.batching.progress import report

# Values that an elementwise function takes at a time, so that its temporaries stay in cache.
ELEMENTWISE_VALUES = 2**16


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def slices(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def power_of_two_within(limit: int) -> int:
    """The largest up to `limit`, and at least 1. Sizes so rounded make few shapes to compile."""
    return 1 << max(limit, 1).bit_length() - 1


def run_slices(
    work: Callable[[slice], None], parts: Sequence[slice], label: str | None = None
) -> None:
    """Run `work`, which must release the GIL to gain anything, on consecutive slices."""
    if len(parts) <= 1:
        for part in parts:
            work(part)
            report(label, part.stop, part.stop)
        return
    pool = ThreadPoolExecutor(cores())
    try:
        for part, _ in zip(parts, pool.map(work, parts), strict=True):
            report(label, part.stop, parts[-1].stop)
    finally:
        pool.shutdown(cancel_futures=True)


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
    run_slices(lambda part: np.copyto(out[part], piece(part)), parts)
    return out
