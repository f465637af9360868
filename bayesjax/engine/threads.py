"""Spreading slices of a batch over the CPU's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from bayesjax.engine.progress import report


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
