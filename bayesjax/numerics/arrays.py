"""Which library and precision a call works in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.numerics.forks import require_own_threads

Array = Any  # a NumPy or JAX array; results follow the input
Shape = tuple[int, ...]
# Annotations name one problem's axes, as in `Float[Array, "n k"]`, and the tests enforce them.
Scalar = Float[Array, ""]
Vector = Float[Array, "_"]
T = TypeVar("T")
SHORT_SUM = 10  # terms, up to which a sum is quicker written out


def has_jax(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def has_values(*trees: Any) -> bool:
    """Whether every leaf can be read: it is not traced, nor a stand-in as from `eval_shape`."""
    kinds = np.ndarray | np.generic | jax.Array | int | float
    return not is_traced(trees) and all(isinstance(leaf, kinds) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, else NumPy."""
    return jnp if has_jax(*trees) else np


@contextmanager
def on_host() -> Iterator[None]:
    """Compute at once in 64 bits, in this thread only, whatever the caller's trace or mesh."""
    require_own_threads()
    with jax.core.eval_context(), jax.enable_x64(True), ExitStack() as stack:
        try:
            stack.enter_context(jax.set_mesh(None))
        except ValueError:  # JAX refuses that under a named axis, as of `shard_map`
            stack.enter_context(jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())))
        yield


def _unmasked(value: Any) -> Any:
    if not isinstance(value, np.ma.MaskedArray):
        return value
    return np.ma.filled(value.astype(np.float64), np.nan)


def as_numbers(value: Any, name: str) -> Array:
    """`value` as an array of real numbers, not yet cast, so that large inputs are not copied."""
    array: Array
    if any(isinstance(leaf, np.ma.MaskedArray) for leaf in jax.tree.leaves(value)):
        value = jax.tree.map(_unmasked, value)
    if has_jax(value):
        require_own_threads()
        array = jnp.asarray(value)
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


def compact(leaf: Array, rank: int) -> Array:
    """Undo `spread` on a NumPy leaf: shrink batch axes that only repeat to length 1."""
    if not isinstance(leaf, np.ndarray) or leaf.size == 0:
        return leaf
    return leaf[(*(slice(0, 1) if step == 0 else slice(None) for step in leaf.strides[:rank]), ...)]


def column_sums(A: Array) -> Array:
    """`A.sum(0)`, for few rows and many columns, where XLA's own reduction is slow on a CPU."""
    return reduce(jnp.add, A) if len(A) <= SHORT_SUM else A.sum(0)
