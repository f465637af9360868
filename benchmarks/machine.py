"""Facts about the machine and the software, and this process's use of memory."""

import ctypes
import gc
import platform
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from bayesjax.engine.machine import cores

T = TypeVar("T")

PACKAGES = [
    "bayesjax",
    "jax",
    "jaxlib",
    "numpy",
    "scipy",
    "numba",
    "numpyro",
    "optax",
    "blackjax",
    "statsmodels",
    "pandas",
    "polars",
    "polars-ols",
]


def describe() -> dict[str, Any]:
    import jax

    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "hardware": {
            "processor": _proc_field("cpuinfo", "model name") or platform.machine(),
            "cores": cores(),
            "memory": _proc_field("meminfo", "MemTotal"),
            "system": platform.system(),
            "devices": [device.device_kind for device in jax.devices()],
        },
        "versions": versions,
    }


def with_peak_memory(call: Callable[[], T]) -> tuple[T, float | None]:
    """The call's result, and how far it raised resident memory in MB (None except on Linux)."""
    gc.collect()
    try:
        # Pages that the allocator kept from earlier work would hide this call's use of them.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    except (OSError, AttributeError, TypeError):
        return call(), None
    before = _megabytes("VmRSS")
    result = call()
    return result, _megabytes("VmHWM") - before


def _megabytes(field: str) -> float:
    return int(_proc_field("self/status", field).split()[0]) * 1024 / 1e6


def _proc_field(file: str, field: str) -> str:
    with suppress(OSError):
        for line in Path("/proc", file).read_text().splitlines():
            if line.startswith(field):
                return line.partition(":")[2].strip()
    return ""
