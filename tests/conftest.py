"""Fixtures and JAX settings shared by every test."""

import ctypes
import gc
import os
import platform
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import psutil
import pytest
from jaxtyping import install_import_hook

from tests.support import axes

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
# XLA aborts on a flag that it does not know, so later versions get only the harmless one.
QUICK_FLAGS = "--xla_llvm_disable_expensive_passes=true" + (
    " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
)
WORKER_BYTES = 1_550_000_000
AXES = re.compile(r": (Float\[|Scalar\b|Vector\b)")
COMPILING = "/jax/core/compile/backend_compile_duration"
# Part of the key of JAX's caches, so that no program compiled for one way serves another.
WAY = jax.make_user_context(default_value=None)


def checking_axes():
    """Enforce the annotations of every module that names axes. Nothing may have loaded one yet."""
    root = Path(__file__).resolve().parents[1]
    files = (
        file for file in (root / "bayesjax").rglob("*.py") if AXES.search(file.read_text("utf-8"))
    )
    names = [".".join(file.relative_to(root).with_suffix("").parts) for file in files]
    install_import_hook(names, f"{axes.__name__}.checked")


def pytest_addoption(parser):
    parser.addoption("--figures", action="store_true", help="keep the figures that the docs draw")
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")


def is_slow(item):
    """`slow("a", "b")` marks only the cases whose ids hold one of those."""
    case = item.name.partition("[")[2]
    return any(not m.args or any(a in case for a in m.args) for m in item.iter_markers("slow"))


def pytest_collection_modifyitems(config, items):
    slow = [] if config.getoption("--all") else list(filter(is_slow, items))
    config.hook.pytest_deselected(items=slow)
    items[:] = [item for item in items if not (slow and is_slow(item))]


def pytest_configure(config):
    checking_axes()
    # Tests compile hundreds of programs and run each on a few numbers, so they skip XLA's machine
    # code optimisation, which makes compiling three times quicker. `XLA_FLAGS= pytest` keeps it.
    # A worker inherits the flags that the main process set.
    if os.environ.get("XLA_FLAGS", QUICK_FLAGS) == QUICK_FLAGS:
        os.environ.update(XLA_FLAGS=QUICK_FLAGS, JAX_DISABLE_MOST_OPTIMIZATIONS="1")
        jax.config.update("jax_disable_most_optimizations", True)
    # Tracing makes millions of objects, and lowering would note where each operation came from.
    gc.set_threshold(50_000, 20, 100)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    # A silent broadcast between a batch axis and a row axis is the classic bug in batched code.
    jax.config.update("jax_numpy_rank_promotion", "raise")
    if hasattr(config, "cache"):
        # Compiling is most of the suite's time. Workers and commands share the programs.
        os.environ["BAYESJAX_CACHE"] = str(config.cache.mkdir("bayesjax"))


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data, which lies beside the checkout."""
    if not REFERENCE.is_dir():
        pytest.skip("no reference data at ../shared/reference")
    return REFERENCE


@pytest.fixture
def optimised():
    """Compile with optimisation, for a test that runs for longer than it compiles."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def x64():
    """Turn on JAX's float64 for one test, as a caller who passes float64 JAX arrays has."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry each time XLA is asked for a program, from its cache or not."""
    seen = []

    def record(event, duration, **details):
        if event == COMPILING:
            seen.append(details.get("fun_name", "a program"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield seen
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture(params=["numpy", "lapack", "kernel", "portable"])
def reducer(request, monkeypatch):
    """Send input of any size down one of the four ways to a factor; the last is a GPU's."""
    if jax.default_backend() != "cpu" and request.param != "portable":
        pytest.skip("an accelerator has only the portable way")
    threshold = 0 if request.param == "kernel" else 2**62
    monkeypatch.setattr("bayesjax.engine.kernels.MIN_VALUES", threshold)
    monkeypatch.setattr(
        "bayesjax.engine.kernels.MAX_PLAIN_WORK", 2**62 * (request.param == "numpy") - 1
    )
    monkeypatch.setattr("bayesjax.numerics.lowering.PORTABLE", request.param == "portable")
    with WAY(request.param):
        yield


@pytest.fixture
def shops():
    """Three shops' sales, with a number, a count, a date and two categories."""
    rng = np.random.default_rng(0)
    rows = 120
    frame = pd.DataFrame(
        {
            "shop": np.tile(["north", "south", "east"], rows // 3),
            "kind": rng.choice(["red", "green", "blue"], rows),
            "size": rng.choice(["small", "large"], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) * 3, "D"),
            "price": rng.uniform(1, 30, rows).round(2),
            "units": rng.integers(500, 5000, rows),
        }
    )
    noise = rng.normal(0, 20, rows)
    return frame.assign(sales=(3 * frame.price + frame.units / 2 - 600 + noise).round(2))


@pytest.fixture
def line():
    """Six points with intercept 9/7, slope 31/35 and a residual sum of squares of 132/35."""
    return pd.DataFrame({"x": np.arange(6.0), "y": [1.0, 3, 2, 5, 4, 6]})


@pytest.fixture(scope="session")
def memory_limit():
    """Imports and collection make most of the objects, which no later collection need visit."""
    gc.freeze()
    return [WORKER_BYTES]


@pytest.fixture(autouse=True)
def bounded_memory(memory_limit):
    """Compiled programs fill memory, and the 65,530 maps that Linux allows a process."""
    yield
    if psutil.Process().memory_info().rss > memory_limit[0]:
        jax.clear_caches()
        gc.collect()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
        memory_limit[0] = max(WORKER_BYTES, psutil.Process().memory_info().rss + WORKER_BYTES // 10)
