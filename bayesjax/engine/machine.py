"""The cores and memory that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Reading results, such as their quantiles, needs room beside them.
USABLE_SHARE = 0.7


def _settings(controller: str, *names: str) -> Iterator[list[float]]:
    """The numbers in some files of each control group that holds this process, and its parents."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Version 2 has one tree. A container may see its own group at the root, whatever the path.
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = CGROUPS / (controller if controllers else "") / group
            with suppress(OSError, ValueError):  # no such file, or the word "max"
                yield [float(w) for name in names for w in (folder / name).read_text().split()]


@cache
def total_memory() -> int:
    """In bytes."""
    limits = [*_settings("memory", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    return int(min([psutil.virtual_memory().total, *(limit for (limit,) in limits)]))


@cache
def _quota() -> float:
    shares = [*_settings("cpu", "cpu.max")]
    shares += _settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((time / period for time, period in shares if time > 0), default=math.inf)


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, _quota()))


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse, before starting, a job whose results cannot fit."""
    if size > USABLE_SHARE * total_memory():
        raise ValueError(
            f"{what} need {size / 1e9:,.1f} GB, too much for this machine's memory of "
            f"{total_memory() / 1e9:,.1f} GB; {remedy}"
        )
