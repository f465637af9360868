"""NumPyro distributions by their name and arguments, which outlast NumPyro's own layout."""

import inspect
from typing import Any

import jax
import numpy as np

from bayesjax.numerics.arrays import compact, on_host
from bayesjax.numerics.deferred import dist


def _kind(name: str) -> Any:
    found = getattr(dist, name, None) or getattr(dist.truncated, name, None)
    return found if isinstance(found, type) and issubclass(found, dist.Distribution) else None


def arguments_of(distribution: Any) -> dict[str, Any]:
    kind = type(distribution)
    names = [name for name in inspect.signature(kind).parameters if name != "validate_args"]
    if _kind(kind.__name__) is not kind or not all(hasattr(distribution, n) for n in names):
        raise ValueError(
            f"a prior that uses {kind.__name__} cannot be saved; use one of NumPyro's named "
            "distributions, or a folded or truncated one"
        )
    return {name: getattr(distribution, name) for name in names}


def rebuild(name: str, arguments: dict[str, Any], batch_shape: list[int]) -> Any:
    """A bound prior's leaves have the batch's axes, while its own `batch_shape` is as stated."""
    kind, leaves = _kind(name), jax.tree.leaves(arguments)
    shape = np.broadcast_shapes(*(leaf.shape for leaf in leaves))
    with on_host():
        stated, full = (
            kind(**jax.tree.map(cut, arguments))
            for cut in (
                lambda a: np.broadcast_to(a.flat[0], batch_shape),
                lambda a: compact(a, a.ndim),
            )
        )
    values = [np.broadcast_to(np.asarray(a, leaves[0].dtype), shape) for a in jax.tree.leaves(full)]
    return jax.tree.unflatten(jax.tree.structure(stated), values)
