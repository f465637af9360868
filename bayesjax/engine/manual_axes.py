"""Running inside a caller's `jax.shard_map`.

There JAX's types say which values vary over the mesh, and a loop's carry must not start as a
constant and end up varying. Nothing here talks to another device, so a batch's inputs drop that
part of their type on the way in, and its results get it back on the way out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import ManualAxisType


def _varying(value: Any) -> frozenset:
    return jax.typeof(value).manual_axis_type.varying


def _typed(value: Any, *, mesh: Any, before: frozenset, after: frozenset) -> Any:
    sharding = value.sharding.update(mesh=mesh)
    return value.update(sharding=sharding, manual_axis_type=ManualAxisType(varying=after))


def _transpose(cotangent: Any, _: Any, *, mesh: Any, before: frozenset, after: frozenset) -> list:
    zero = type(cotangent) is ad.Zero
    return [None if zero else _retype.bind(cotangent, mesh=mesh, before=after, after=before)]


# The identity on each device's own value, and so is its transpose. `pcast`'s would be a sum.
_retype = Primitive("retype")
_retype.def_impl(lambda value, **_: value)
_retype.def_abstract_eval(_typed)
ad.deflinear2(_retype, _transpose)
batching.defvectorized(_retype)
mlir.register_lowering(_retype, lambda _, value, **__: [value])


def on_own_shard(fn: Callable[..., Any], *leaves: Any) -> Any:
    """`fn(*leaves)`, as if there were no mesh. Call it under `jit`."""
    axes, none = frozenset().union(*map(_varying, leaves)), frozenset[Any]()
    if not axes:
        return fn(*leaves)
    retype = partial(_retype.bind, mesh=jax.sharding.get_abstract_mesh())

    def entering(leaf: Any) -> Any:
        # What the devices share must vary first, so that its gradient is summed over them.
        leaf = jax.lax.pcast(leaf, tuple(axes - _varying(leaf)), to="varying")
        return retype(leaf, before=axes, after=none)

    found = fn(*map(entering, leaves))
    return jax.tree.map(partial(retype, before=none, after=axes), found)
