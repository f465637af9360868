"""Refuse, before starting, a job whose results cannot fit."""

import os
from pathlib import Path

CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
# Reading results, such as their quantiles, needs room beside them.
USABLE_SHARE = 0.7


def total_memory() -> int | None:
    """The machine's memory in bytes, or a container's limit; None where the system does not say."""
    if not hasattr(os, "sysconf"):
        return None
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = CGROUP_LIMIT.read_text().strip() if CGROUP_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def require_memory(size: int, what: str, remedy: str) -> None:
    total = total_memory()
    if total is not None and size > USABLE_SHARE * total:
        raise ValueError(
            f"{what} need {size / 1e9:,.1f} GB, too much for this machine's memory of "
            f"{total / 1e9:,.1f} GB; {remedy}"
        )
