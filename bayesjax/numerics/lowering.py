"""Functions of one problem that are compiled knowing the whole batch and its platform.

`vmap` hides both: a conditional runs its two sides, and a library is called for each matrix. A
`WholeBatch` function instead gathers every mapped axis, its callers' too, and is traced only when
the program is lowered. It has no derivative until it is given one by `jax.custom_jvp`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from bayesjax.numerics.arrays import Shape

Like = jax.ShapeDtypeStruct


def over_axes(fn: Callable[..., Any], batch: Shape, *args: Any) -> Any:
    """`vmap` over the leading axes, `batch`, of which a leaf shares those of length 1."""
    leaves, tree = jax.tree.flatten(args)
    shared = [tuple(i for i in range(len(batch)) if leaf.shape[i] == 1) for leaf in leaves]

    def call(*leaves: Any) -> Any:
        return fn(*jax.tree.unflatten(tree, leaves))

    for axis in reversed(range(len(batch))):
        axes = tuple(None if axis in ones else 0 for ones in shared)
        call = jax.vmap(call, in_axes=axes, axis_size=batch[axis])
    return call(*map(jnp.squeeze, leaves, shared))


@dataclass(frozen=True)
class Call:
    """What is known once a call is lowered. Every array has the batch's axes, or 1 for one."""

    batch: Shape
    on_cpu: bool
    partitioned: bool  # whether XLA may spread the batch over several devices
    results: Any  # a pytree of `Like`

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    def each(self, fn: Callable[..., Any], *args: Any) -> Any:
        return over_axes(fn, self.batch, *args)

    def in_turn(self, fn: Callable[..., Any], matrix: Any) -> Any:
        """`each`, for one problem after another."""
        found = jax.lax.map(fn, matrix.reshape(self.count, *matrix.shape[len(self.batch) :]))
        return jax.tree.map(lambda a: a.reshape(self.batch + a.shape[1:]), found)

    def trimmed(self, results: Any) -> Any:
        """Without the repeats of what problems share."""
        return jax.tree.map(lambda a, like: a[tuple(map(slice, like.shape))], results, self.results)


@dataclass(frozen=True)
class WholeBatch:
    """`run(call, *args, **static)` gives the batch's results, and `shapes(*args, **static)` one's.

    With `common`, the results are a pair whose first depends only on so many leading arguments.
    Problems that share those arguments then share that result.
    """

    run: Callable[..., Any]
    shapes: Callable[..., Any]
    common: int = 0

    def __call__(self, *args: Any, **static: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        leaves = list(map(jnp.asarray, leaves))
        settings = {"function": self, "tree": tree, "static": tuple(static.items()), "rank": 0}
        found = _primitive.bind(*leaves, **settings)
        return jax.tree.unflatten(jax.tree.structure(_results(leaves, **settings)), found)

    def results(self, args: tuple, rank: int, **static: Any) -> Any:
        """The results' shapes, for arguments with `rank` batch axes."""

        def batched(results: Any, sources: tuple) -> Any:
            batch = np.broadcast_shapes(*(a.shape[:rank] for a in jax.tree.leaves(sources)))
            return jax.tree.map(lambda a: Like(batch + a.shape, a.dtype), results)

        one = self.shapes(*jax.tree.map(lambda a: Like(a.shape[rank:], a.dtype), args), **static)
        if not self.common:
            return batched(one, args)
        return batched(one[0], args[: self.common]), batched(one[1], args)


def _results(leaves: Any, function: WholeBatch, tree: Any, static: tuple, rank: int) -> Any:
    return function.results(jax.tree.unflatten(tree, leaves), rank, **dict(static))


def _abstract(*avals: Any, **settings: Any) -> list[Any]:
    shapes = jax.tree.leaves(_results(avals, **settings))
    return [jax.core.ShapedArray(a.shape, a.dtype) for a in shapes]


def _map_axis(leaves: Any, axes: Any, *, rank: int, **settings: Any) -> tuple[list, list]:
    lined = [
        a[None] if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in zip(leaves, axes, strict=True)
    ]
    found = _primitive.bind(*lined, rank=rank + 1, **settings)
    # The same shapes with a mapped axis of length 2 show which results have one.
    probes = [
        Like((1 if axis is None else 2, *a.shape[1:]), a.dtype)
        for a, axis in zip(lined, axes, strict=True)
    ]
    mapped = [a.shape[0] == 2 for a in jax.tree.leaves(_results(probes, rank=rank + 1, **settings))]
    found = [a if own else a[0] for a, own in zip(found, mapped, strict=True)]
    return found, [0 if own else None for own in mapped]


def _lower(on_cpu: bool, context: Any, *operands: Any, **settings: Any) -> Any:
    avals = context.avals_in
    call = Call(
        batch=np.broadcast_shapes(*(a.shape[: settings["rank"]] for a in avals)),
        on_cpu=on_cpu and not PORTABLE,
        partitioned=getattr(context.module_context.axis_context, "num_devices", 1) > 1,
        results=_results(avals, **settings),
    )

    def run(*leaves: Any) -> list[Any]:
        if call.count == 0:
            return [jnp.zeros(a.shape, a.dtype) for a in jax.tree.leaves(call.results)]
        args = jax.tree.unflatten(settings["tree"], leaves)
        found = settings["function"].run(call, *args, **dict(settings["static"]))
        return jax.tree.leaves(call.trimmed(found))

    # Lowering can come after the block in which the caller turned 64-bit types on.
    wide = any(a.dtype.itemsize == 8 for a in avals)
    with jax.enable_x64(wide), jax.default_matmul_precision("highest"):
        return mlir.lower_fun(run, multiple_results=True)(context, *operands)


@partial(jax.jit, static_argnames=("function", "tree", "static", "rank"))
def _compiled(*leaves: Any, **settings: Any) -> Any:
    return _primitive.bind(*leaves, **settings)


def _eagerly(*leaves: Any, **settings: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*leaves, **settings)


# Set before anything is compiled, this gives a CPU the programs of an accelerator, to test them.
PORTABLE = False

_primitive = Primitive("bayesjax")
_primitive.multiple_results = True
_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(_abstract)
batching.primitive_batchers[_primitive] = _map_axis
mlir.register_lowering(_primitive, partial(_lower, True), platform="cpu")
mlir.register_lowering(_primitive, partial(_lower, False))
