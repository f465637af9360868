"""The compiled program for a tile of NumPy input: from memory, from disk, or made now."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from threading import Lock
from typing import Any

import jax

from bayesjax.engine import cache

# XLA compiles about five times sooner so, and the program runs several times slower.
QUICK: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
}
if jax.__version_info__ < (0, 11):  # which still has its older and quicker emitters
    QUICK["xla_cpu_use_fusion_emitters"] = False

_brief: ContextVar[bool] = ContextVar("brief", default=False)


@contextmanager
def briefly(brief: bool = True) -> Iterator[None]:
    """Mark a job that takes less time to run than to compile, so that its loops compile quickly.

    They then round differently. So this must follow from the shape of a call's input alone: never
    from its values, from how many problems fail a stage, or from what has run before.
    """
    token = _brief.set(brief)
    try:
        yield
    finally:
        _brief.reset(token)


def is_brief() -> bool:
    return _brief.get()


@jax.tree_util.register_static
class _Slot:
    def __init__(self) -> None:
        self.lock, self.program = Lock(), None


@partial(jax.jit, static_argnums=0)
def _slot(description: Any) -> _Slot:
    """Traced, so that JAX's own cache holds it: one for each setting, until `jax.clear_caches`."""
    return _Slot()


def compiled(
    fn: Callable[..., Any], static: tuple, inputs: list[Any], quick: bool, on: list[Any]
) -> Callable[..., Any]:
    """`partial(fn, *static)`, for inputs with these shapes and types, on these devices."""
    if jax.config.jax_disable_jit:
        return partial(fn, *static)
    description = fn, static, tuple((a.shape, a.dtype) for a in inputs), quick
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
            slot.program = jax.jit(own).lower(inputs).compile(QUICK if quick else None)
            if file:
                cache.write(file, slot.program)
    return slot.program
