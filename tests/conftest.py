"""Fixtures and JAX settings shared by every test."""

import os
from pathlib import Path

import jax
import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


def pytest_configure(config):
    # Tests compile hundreds of programs and run each on a few numbers, so they skip XLA's machine
    # code optimisation, which makes compiling three times quicker. `XLA_FLAGS= pytest` keeps it.
    flags = "--xla_backend_optimization_level=0"
    if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it does not know
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)
    # A silent broadcast between a batch axis and a row axis is the classic bug in batched code.
    jax.config.update("jax_numpy_rank_promotion", "raise")
    if hasattr(config, "cache"):
        # Compiling is most of the suite's time. Workers, and later runs, share the programs.
        jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data, which lies beside the checkout."""
    if not REFERENCE.is_dir():
        pytest.skip("no reference data at ../shared/reference")
    return REFERENCE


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
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name", "a program"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield seen
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture(params=["jax", "numba"])
def reducer(request, monkeypatch):
    """Send NumPy input of any size through each of the two ways of reducing rows to a factor."""
    if request.param == "numba":
        pytest.importorskip("numba")
    threshold = {"jax": 2**62, "numba": 0}[request.param]
    monkeypatch.setattr("bayesjax.kernels.MIN_ELEMENTS", threshold)
