"""Refusing to compute in a forked child, where JAX would wait for ever for its lost threads."""

import os
from contextlib import suppress
from pathlib import Path

import jax

PROCESS = Path("/proc/self")
FORKED = 0x40  # Linux's PF_FORKNOEXEC, the flag of a fork that has not run a new program

_computing_process: int | None = None


def _lost_its_threads() -> bool:
    """Whether JAX started before this process was forked, with or without bayesjax."""
    if not (stat := PROCESS / "stat").exists():
        return False
    if not int(stat.read_bytes().rpartition(b")")[2].split()[6]) & FORKED:
        return False
    before = set(PROCESS.glob("task/*"))
    jax.local_devices()  # which starts XLA's threads, unless that was done before
    for thread in PROCESS.glob("task/*"):
        with suppress(OSError):  # it has ended
            if thread not in before or b"XLA" in (thread / "comm").read_bytes():
                return False
    return True


def require_own_threads() -> None:
    global _computing_process
    if _computing_process is None and not _lost_its_threads():
        _computing_process = os.getpid()
    if _computing_process != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had already used JAX, which cannot run in it. "
            'Start workers with spawn: multiprocessing.get_context("spawn").'
        )
