"""Lining up, indexing and patching the batch axes of pytrees."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.devices import patched
from bayesjax.engine.shelf import Stockroom
from bayesjax.numerics.arrays import Array, Shape, compact, namespace

T = TypeVar("T")


def broadcast_batches(shapes: Mapping[str, Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the batch axes do not broadcast together: {listed}") from None


def lift(tree: T, own: Shape, batch: Shape) -> T:
    """Give leaves whose batch shape is `own` as many batch axes as `batch` has."""
    extra = (None,) * (len(batch) - len(own))
    return jax.tree.map(lambda a: a[(*extra, ...)], tree) if extra else tree


def spread(tree: T, batch: Shape, xp: Any) -> T:
    """Broadcast batch axes of length 1 to `batch`. NumPy leaves become views, not copies."""

    def full(leaf: Array) -> Array:
        shape = batch + leaf.shape[len(batch) :]
        return xp.asarray(leaf) if leaf.shape == shape else xp.broadcast_to(leaf, shape)

    return jax.tree.map(full, tree)


def take(tree: T, batch: Shape, index: Any) -> T:
    """Index the batch axes of every leaf, and no others."""
    index = index if isinstance(index, tuple) else (index,)
    xp = namespace(index)
    if xp is np:
        np.broadcast_to(0, batch)[index]  # raises IndexError where JAX would clamp
    has_ellipsis = any(part is Ellipsis for part in index)

    def pick(leaf: Array) -> Array:
        rest = (slice(None),) * (leaf.ndim - len(batch)) if has_ellipsis else (...,)
        parts = (np.asarray(part) if isinstance(part, list) else part for part in index)
        source = jnp.asarray(leaf) if xp is jnp else leaf
        return source[(*(parts if isinstance(source, jax.Array) else index), *rest)]

    return jax.tree.map(pick, tree)


def put(tree: T, batch: Shape, where: np.ndarray, new: T, in_place: bool = False) -> T:
    """`tree` with the problems at the flat indices `where` replaced by `new`.

    `in_place` allows its NumPy arrays to be overwritten.
    """

    def patch(old: Array, part: Array) -> Array:
        if isinstance(old, jax.Array) and batch:
            return patched(old, np.unravel_index(where, batch), np.asarray(part))
        own = np.require(old, requirements=["C", "W"]) if in_place else np.array(old, order="C")
        flat = own.reshape(math.prod(batch), *old.shape[len(batch) :])
        flat[where] = part
        return namespace(old).asarray(flat.reshape(old.shape))

    room = Stockroom()
    return room.restocked(jax.tree.map(patch, room.emptied(tree), room.emptied(new)))


def flat_part(leaf: np.ndarray, batch: Shape, part: slice) -> np.ndarray:
    """Consecutive problems of a NumPy leaf: a view where the layout allows it."""
    if leaf.shape[: len(batch)] == batch and (leaf.flags.c_contiguous or len(batch) <= 1):
        return leaf.reshape(math.prod(batch), *leaf.shape[len(batch) :])[part]
    return flat_take(leaf, batch, np.arange(part.start, part.stop))


def flat_take(tree: T, batch: Shape, where: np.ndarray) -> T:
    """The problems at the flat indices `where`, as NumPy arrays with one batch axis."""
    index = np.unravel_index(where, batch) if batch else None

    def pick(leaf: Array) -> np.ndarray:
        core = leaf.shape[len(batch) :]
        leaf = compact(np.asarray(leaf), len(batch))
        if all(length == 1 for length in leaf.shape[: len(batch)]):
            return np.broadcast_to(leaf.reshape(core), (len(where), *core))
        return np.broadcast_to(leaf, batch + core)[index]

    return jax.tree.map(pick, tree)
