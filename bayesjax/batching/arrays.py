"""Which library and precision a call works in, and how its batch axes line up."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.batching.devices import patched

Array = Any  # a NumPy or JAX array; results follow the input
Shape = tuple[int, ...]
T = TypeVar("T")


def has_jax(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, else NumPy."""
    return jnp if has_jax(*trees) else np


@contextmanager
def on_host() -> Iterator[None]:
    """Compute at once and with 64-bit types, in this thread only, even under a caller's `jit`."""
    with jax.core.eval_context(), jax.enable_x64(True):
        yield


def as_numbers(value: Any, name: str) -> Array:
    """`value` as an array of real numbers, not yet cast, so that large inputs are not copied."""
    array: Array
    if has_jax(value):
        array = jnp.asarray(value)
    elif isinstance(value, np.ma.MaskedArray):
        array = np.ma.filled(value.astype(np.float64), np.nan)
    else:
        try:
            array = np.asarray(value)
            if array.dtype in (object, np.longdouble) or not array.dtype.isnative:
                array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def working_dtype(dtype: Any, *trees: Any) -> np.dtype:
    """float64 for NumPy input, and the input's own precision for JAX input."""
    arrays = [leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, jax.Array)]
    if dtype is not None:
        dtype = np.dtype(dtype)
        if dtype not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {dtype}")
        if arrays and jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise ValueError("JAX input in float64 needs jax_enable_x64; or pass NumPy arrays")
        return dtype
    if not arrays:
        return np.dtype(np.float64)
    floats = [a for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)]
    return np.dtype(jnp.result_type(np.float32, *floats) if floats else jnp.result_type(float))


def cast(tree: T, dtype: Any) -> T:
    """Cast the floating-point leaves of a pytree."""
    return jax.tree.map(
        lambda a: (
            a.astype(dtype) if a.dtype != dtype and jnp.issubdtype(a.dtype, jnp.floating) else a
        ),
        tree,
    )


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


def compact(leaf: Array, rank: int) -> Array:
    """Undo `spread` on a NumPy leaf: shrink batch axes that only repeat to length 1."""
    if not isinstance(leaf, np.ndarray) or leaf.size == 0:
        return leaf
    return leaf[(*(slice(0, 1) if step == 0 else slice(None) for step in leaf.strides[:rank]), ...)]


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
        flat = own.reshape(-1, *old.shape[len(batch) :])
        flat[where] = part
        return namespace(old).asarray(flat.reshape(old.shape))

    return jax.tree.map(patch, tree, new)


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
