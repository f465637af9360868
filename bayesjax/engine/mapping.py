"""Run a pure function of one problem over a batch.

Every leaf of the arguments starts with the batch's axes, each of full length or of length 1
(shared). JAX input is `vmap`ped where it lies, in a loop if its temporaries would be large. NumPy
input goes to `host`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.sharding import NamedSharding, PartitionSpec

from bayesjax.engine import devices
from bayesjax.engine.axes import lift
from bayesjax.engine.field_order import restore_fields, sort_fields
from bayesjax.engine.host import map_tiles, on_leaves
from bayesjax.engine.manual_axes import on_own_shard
from bayesjax.engine.progress import showing_progress
from bayesjax.engine.tiles import STRAIGHT_VALUES, program_tiles
from bayesjax.engine.user_code import as_it_now_is
from bayesjax.numerics.arrays import Shape, compact, has_jax
from bayesjax.numerics.forks import require_own_threads
from bayesjax.numerics.lowering import over_axes


@showing_progress("Computing")
def map_problems(
    fn: Callable[..., Any],
    batch: Shape,
    *args: Any,
    dtype: Any,
    work: int = 0,
    tile: int | None = None,
    label: str | None = None,
    shared: tuple[Any, ...] = (),
    straight: bool = False,
) -> Any:
    """Apply `fn` to each problem, with floating-point arguments cast to `dtype`.

    `fn` must be the same object on every call, or it compiles again. `work` is the number of
    values that one problem creates beyond its input, and sizes the tiles. `tile` fixes their size
    on a CPU whatever the batch, for loops in which a change of rounding would change the draws;
    only those have their JAX input tiled too; on an accelerator, if `fn` is `straight` code with no
    loop, only once it is very large.
    `shared` holds further arguments, which have no batch axes.
    """
    require_own_threads()
    num_own = len(jax.tree.leaves(args))
    shared = lift(jax.tree.map(lambda a: a if has_jax(a) else np.asarray(a), shared), (), batch)
    leaves, tree = jax.tree.flatten(sort_fields(args + shared))
    dtype = np.dtype(dtype)
    with as_it_now_is(tree):
        if has_jax(leaves):
            leaves = [jnp.asarray(a, dtype if a.dtype.kind == "f" else None) for a in leaves]
            sharding = devices.batch_sharding(leaves, len(batch))
            tiling = work if tile else 0, straight
            return restore_fields(_run_whole(fn, tree, batch, sharding, tiling, leaves))
        leaves = [compact(np.asarray(leaf), len(batch)) for leaf in leaves]
        # Loops of a fixed tile keep one program for every batch, so they look for nothing to share.
        axes = tuple(
            0 if i < num_own and (tile or math.prod(leaf.shape[: len(batch)]) != 1) else None
            for i, leaf in enumerate(leaves)
        )
        return restore_fields(map_tiles(fn, tree, batch, leaves, axes, dtype, work, tile, label))


@custom_vmap
def _aligned(tree: Any) -> Any:
    return tree


@_aligned.def_vmap
def _align(size: int, batched: list[Any], tree: Any) -> tuple[Any, Any]:
    def full(leaf: Any, has_axis: bool) -> Any:
        return leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape))

    return _aligned(jax.tree.map(full, tree, batched[0])), jax.tree.map(lambda _: True, tree)


@jax.custom_jvp
def in_step(tree: Any) -> Any:
    """The same values, but under `vmap` each has the mapped axis, and has it first.

    JAX takes a custom derivative's values to have the mapped axes of the function's own, and
    silently transposes them if not. A rule that computes them afresh must pass both through this.
    """
    return _aligned(tree)


in_step.defjvp(lambda primals, tangents: (in_step(*primals), tangents[0]))


def _in_tiles(
    call: Callable[..., Any], batch: Shape, work: int, straight: bool, *leaves: Any
) -> Any:
    count, rank = math.prod(batch), len(batch)
    if count <= 1:
        return over_axes(call, batch, *leaves)
    own = sum(math.prod(a.shape[rank:]) for a in leaves if math.prod(a.shape[:rank]) == count)
    sizes = batch[0], own * count // batch[0], work * count // batch[0]
    tiles, fewer = program_tiles(*sizes), program_tiles(*sizes, STRAIGHT_VALUES)
    if not straight or tiles == fewer:
        return _looped(call, batch, tiles, *leaves)
    ways = (partial(_looped, call, batch, each) for each in (tiles, fewer))
    return jax.lax.platform_dependent(*leaves, cpu=next(ways), default=next(ways))


def _looped(call: Callable[..., Any], batch: Shape, tiles: int, *leaves: Any) -> Any:
    """A loop over tiles of the first axis.

    Each takes every so many problems, so that it is spread over the devices as the batch is.
    """
    if tiles == 1:
        return over_axes(call, batch, *leaves)
    size = -(-batch[0] // tiles)

    def dealt(a: Any) -> Any:
        flat = a.reshape(len(a), a.size // len(a))
        flat = jnp.pad(flat, [(0, size * tiles - len(a)), (0, 0)], "edge" if a.size else "constant")
        return flat.reshape(size, tiles, flat.shape[1])

    stacks = [a if len(a) == 1 else dealt(a) for a in leaves]
    likes = [
        a if len(a) == 1 else jax.ShapeDtypeStruct((size, *a.shape[1:]), a.dtype) for a in leaves
    ]
    one = jax.jit(partial(over_axes, call, (size, *batch[1:])))

    # Each problem's values are stored flat. Otherwise XLA gives them the order that suits a tile,
    # and transposes a copy of the whole batch.
    def step(at: Any, out: Any) -> Any:
        pairs = zip(stacks, likes, strict=True)
        found = one(*(a if a is like else a[:, at].reshape(like.shape) for a, like in pairs))
        return jax.tree.map(
            lambda into, a: jax.lax.dynamic_update_index_in_dim(into, a.reshape(size, -1), at, 1),
            out,
            found,
        )

    shapes = one.eval_shape(*likes)
    blank = jax.tree.map(lambda a: jnp.zeros((size, tiles, a.size // size), a.dtype), shapes)
    return jax.tree.map(
        lambda a, like: a.reshape(size * tiles, *like.shape[1:])[: batch[0]],
        jax.lax.fori_loop(0, tiles, step, blank),
        shapes,
    )


@partial(jax.jit, static_argnums=range(5))
def _run_whole(
    fn: Callable[..., Any],
    tree: Any,
    batch: Shape,
    sharding: NamedSharding | None,
    tiling: tuple[int, bool],
    leaves: Any,
) -> Any:
    own = sharding.shard_shape(batch) if sharding else batch
    call = partial(_in_tiles, on_leaves(fn, tree), own, *tiling)
    if sharding is None:
        return on_own_shard(call, *leaves)
    specs = [
        PartitionSpec(
            *(name if n > 1 else None for name, n in zip(sharding.spec, a.shape, strict=False))
        )
        for a in leaves
    ]
    placed = map(partial(devices.move, sharding.mesh), leaves, specs)
    return devices.on_each_shard(call, sharding, specs)(*placed)
