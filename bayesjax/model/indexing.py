"""Finding where a user's JAX code depends on an index that is out of bounds.

JAX raises nothing there: it clamps a read, or fills it with NaN, and drops a write. So the code is
run twice, with two different values for such reads, and its results are compared. An index that is
masked afterwards changes nothing, and so passes. As in NumPy, a negative one counts from the end.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, jaxpr_as_fun
from jax.lax import GatherScatterMode

from bayesjax.model.traced import equation_for, one_matrix_at_a_time, rewritten
from bayesjax.numerics.arrays import Array, Shape

# A number read out of bounds is moved towards this, which is in most supports, by one of two
# shares. It keeps part of its value, since a softmax would hide a change that is the same for all.
HARMLESS, SHARES = 0.3, (0.5, 0.75)


@dataclass(frozen=True)
class BadIndex:
    """The `values` that lay outside one `axis` of an array of this `shape`."""

    shape: Shape
    axis: int
    values: tuple[int, ...]


def is_unguarded(eqn: JaxprEqn) -> bool:
    """Whether it indexes an array, with no `mode` or `fill_value` chosen for a bad index."""
    name, mode = eqn.primitive.name, eqn.params.get("mode")
    if name not in ("gather", "dynamic_slice") and not name.startswith("scatter"):
        return False
    dtype, fill = eqn.invars[0].aval.dtype, eqn.params.get("fill_value")  # type: ignore[attr-defined]
    # `vmap` turns a single index into a gather that clips unasked, and that drops no axis.
    mapped = name == "gather" and not eqn.params["dimension_numbers"].collapsed_slice_dims
    if (mode == GatherScatterMode.CLIP and not mapped) or jnp.issubdtype(
        dtype, jax.dtypes.prng_key
    ):
        return False
    if name.startswith("scatter"):  # `bincount`, `repeat` and the like drop integers on purpose
        return jnp.issubdtype(dtype, jnp.floating)
    if jnp.issubdtype(dtype, jnp.integer):
        return fill is None or (fill != 0 and fill in (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max))
    return fill is None or bool(fill if dtype == np.dtype(bool) else np.isnan(fill))


def _bounds(eqn: JaxprEqn, operands: tuple) -> tuple[Array, tuple[int, ...], Array]:
    """Its indices `(..., axes)`, those axes of the array, and which indices are out of bounds."""
    shape, numbers = np.array(operands[0].shape, int), eqn.params.get("dimension_numbers")
    if eqn.primitive.name.startswith("scatter"):  # `segment_sum` leaves out negative ones
        indices, axes = operands[1], numbers.scatter_dims_to_operand_dims  # type: ignore[union-attr]
        return indices, axes, indices >= jnp.broadcast_to(shape[list(axes)], indices.shape)
    if numbers is None:
        indices, axes = jnp.array(operands[1:], int), tuple(range(len(shape)))
    else:
        indices, axes = operands[1], numbers.start_index_map
    last = (shape - np.array(eqn.params["slice_sizes"], int))[list(axes)]
    return indices, axes, (indices < 0) | (indices > jnp.broadcast_to(last, indices.shape))


def _altered(version: int, found: list[BadIndex] | None, eqn: JaxprEqn) -> JaxprEqn:
    """The same within bounds, and beyond them one of two versions. Those go into any `found`."""
    bind = partial(eqn.primitive.bind, **eqn.params)

    def call(*operands: Array) -> Array:
        array, (indices, axes, outside) = operands[0], _bounds(eqn, operands)
        strays = outside.any()
        if found is not None:
            note = partial(_note, found, array.shape, axes)
            strays = jax.pure_callback(note, jax.ShapeDtypeStruct((), bool), indices, outside)
        if eqn.primitive.name.startswith("scatter"):
            moved = jnp.where(outside & strays, (0, jnp.iinfo(indices.dtype).max)[version], indices)
            loose = {"mode": GatherScatterMode.FILL_OR_DROP, "indices_are_sorted": False}
            return bind(array, moved, operands[2], **loose, unique_indices=False)
        if eqn.primitive.name == "gather":
            fill = partial(bind, mode=GatherScatterMode.FILL_OR_DROP, fill_value=True)
            strays &= fill(jnp.zeros(array.shape, bool), indices)
            value = bind(*operands, mode=GatherScatterMode.CLIP)
        else:
            value = bind(*operands)
        is_real = jnp.issubdtype(value.dtype, jnp.inexact)
        other = value + SHARES[version] * (HARMLESS - value) if is_real else version
        return jnp.where(strays, jnp.asarray(other, value.dtype), value)

    return equation_for(call, eqn)


def _note(found: list[BadIndex], shape: Shape, axes: tuple, indices: Any, outside: Any) -> np.bool_:
    indices, outside = np.asarray(indices), np.asarray(outside)
    for place, axis in enumerate(axes):
        values = np.unique(indices[..., place][outside[..., place]]).tolist()
        if values:  # JAX has already added the length to a negative one
            found.append(BadIndex(shape, axis, tuple(v - shape[axis] * (v < 0) for v in values)))
    return np.any(outside)


def _run(fn: Callable[..., Any], args: tuple, version: int, found: Any = None) -> list[Array]:
    program = rewritten(jax.make_jaxpr(fn)(*args), is_unguarded, partial(_altered, version, found))
    return jaxpr_as_fun(program)(*jax.tree.leaves(args))


@cache
def depends_on_bad_index(fn: Callable[..., Any]) -> Callable[..., Array]:
    """From a function of one problem, whose results are floats: whether any of them does."""

    def differs(first: Array, second: Array) -> Array:
        rounding = jnp.finfo(first.dtype).eps ** 0.5
        return ~jnp.isclose(first, second, rounding, rounding, equal_nan=True).all()

    def call(*args: Any) -> Array:
        return jnp.array(list(map(differs, _run(fn, args, 0), _run(fn, args, 1))), bool).any()

    return one_matrix_at_a_time(call)


def first_bad_index(
    fn: Callable[[dict], Any], arrays: Mapping[str, np.ndarray]
) -> tuple[BadIndex, list[str]]:
    """For one problem that has one; and the arrays that it comes from, whose zeros change it."""
    found: list[BadIndex] = []
    watched = jax.jit(lambda own: _run(fn, (own,), 0, found))

    def bad_indices(own: dict) -> list[BadIndex]:
        found.clear()
        jax.block_until_ready(watched(own))
        return list(found)

    first = bad_indices(dict(arrays))[0]
    zeroed = ((name, {**arrays, name: np.zeros_like(a)}) for name, a in arrays.items())
    return first, [name for name, own in zeroed if first not in bad_indices(own)]
