"""The compiled program for a tile of NumPy input: from memory, from disk, or made now."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from functools import partial
from threading import Lock
from typing import Any

import jax

from bayesjax.engine import cache


class Effort(IntEnum):
    """How hard XLA optimises, as LLVM's level."""

    QUICK = 0  # compiles about five times sooner than `FULL`, and runs about five times slower
    MODERATE = 1  # compiles in half the time, and runs up to a fifth slower
    FULL = 2

    @property
    def options(self) -> dict[str, Any]:
        if self is Effort.FULL:
            return {}
        # Much of the gain is from XLA's older emitters, which JAX 0.11 no longer has.
        older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
        return older | {
            "xla_backend_optimization_level": self.value,
            "xla_llvm_disable_expensive_passes": True,
        }


_effort: ContextVar[Effort] = ContextVar("effort", default=Effort.FULL)


@contextmanager
def compiling(effort: Effort) -> Iterator[None]:
    """Set the effort for the loops of a job that takes less time to run than to compile.

    They then round differently. So this must follow from the shape of a call's input alone: never
    from its values, from how many problems fail a stage, or from what has run before.
    """
    token = _effort.set(effort)
    try:
        yield
    finally:
        _effort.reset(token)


def loop_effort() -> Effort:
    return _effort.get()


@jax.tree_util.register_static
class _Slot:
    def __init__(self) -> None:
        self.lock, self.program = Lock(), None


@partial(jax.jit, static_argnums=0)
def _slot(description: Any) -> _Slot:
    """Traced, so that JAX's own cache holds it: one for each setting, until `jax.clear_caches`."""
    return _Slot()


def compiled(
    fn: Callable[..., Any], static: tuple, inputs: list[Any], effort: Effort, on: list[Any]
) -> Callable[..., Any]:
    """`partial(fn, *static)`, for inputs with these shapes and types, on these devices."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return partial(fn, *static)
    shapes = tuple((a.shape, a.dtype) for a in inputs)
    description = fn, static, shapes, effort, tuple(device.id for device in on)
    slot = _slot.eval_shape(description)
    with slot.lock:
        if slot.program is None:
            file = cache.entry(description)
            slot.program = file and cache.read(file, on)
        if slot.program is None:
            own: Any = partial(fn, *static)
            # A program that came from JAX's own disk cache loses its code when it is written
            # again. That cache has none of this name.
            own.__name__ = f"tile_{secrets.token_hex(8)}" if file else "tile"
            slot.program = jax.jit(own).lower(inputs).compile(effort.options)
            if file:
                cache.write(file, slot.program)
    return slot.program
