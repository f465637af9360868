"""Run a peer sampler on every core."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from threading import Barrier

import jax
import numpy as np

from bayesjax.engine.machine import cores
from benchmarks.machine import with_peak_memory
from benchmarks.sampler_peers import Sampler
from benchmarks.timing import REPEAT_BUDGET_SECONDS, Row, best_time, timed

Peer = Callable[[str, np.ndarray, np.ndarray, int], Sampler]

LONGEST_COMPILE_SECONDS = 600  # so that one process failing does not leave the others waiting


def run_jax_peer(
    peer: Peer, workload: str, X: np.ndarray, y: np.ndarray, chains: int, repeats: int
) -> tuple[np.ndarray, Row]:
    """Draws and timings. XLA runs a sampler's loop on about one core, so each core gets a share."""
    count = min(cores(), len(X))
    if jax.default_backend() != "cpu" or count == 1:
        return _run_share(peer, (workload, X, y, chains), repeats, Barrier(1), None)
    context = get_context("spawn")
    shares = zip(np.array_split(X, count), np.array_split(y, count), strict=True)
    with context.Manager() as manager, ProcessPoolExecutor(count, mp_context=context) as pool:
        ready = manager.Barrier(count)
        jobs = [
            pool.submit(_run_share, peer, (workload, *share, chains), repeats, ready, core)
            for core, share in enumerate(shares)
        ]
        draws, rows = zip(*(job.result() for job in jobs), strict=True)
    return np.concatenate(draws), {
        "seconds": max(row["seconds"] for row in rows),
        "compile_seconds": max(row["compile_seconds"] for row in rows),
        "peak_mb": sum(row["peak_mb"] or 0 for row in rows) or None,
    }


def run_pymc(
    python: str, workload: str, X: np.ndarray, y: np.ndarray, chains: int
) -> tuple[np.ndarray, Row]:
    """Draws and timings. nutpie spreads a problem's chains over the cores itself."""
    script = Path(__file__).with_name("pymc_peer.py")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(source, X=X, y=y)
        subprocess.run([python, "-P", script, workload, str(chains), source, target], check=True)
        with np.load(target) as result:
            return result["draws"], {key: result[key].item() for key in result if key != "draws"}


def _run_share(
    peer: Peer, arguments: tuple, repeats: int, ready: Barrier, core: int | None
) -> tuple[np.ndarray, Row]:
    if core is not None and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
    sample, compile_seconds = timed(lambda: peer(*arguments))
    ready.wait(LONGEST_COMPILE_SECONDS)
    (draws, seconds), peak = with_peak_memory(lambda: timed(sample))
    if repeats > 1 and seconds < REPEAT_BUDGET_SECONDS:
        seconds = min(seconds, best_time(sample, repeats - 1))
    return draws, {"seconds": seconds, "compile_seconds": compile_seconds, "peak_mb": peak}
