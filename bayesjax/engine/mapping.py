"""Run a pure function of one problem over a batch.

Every leaf of the arguments starts with the batch's axes, each of full length or of length 1
(shared). JAX input is `vmap`ped where it lies, in a loop if its temporaries
would be large. NumPy input runs in tiles of a few fixed sizes, so
memory is bounded and a new batch size seldom compiles. Each tile is sharded over all local devices,
and several are under way at once, so that one's transfers overlap another's arithmetic.
"""

import math
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.sharding import NamedSharding, PartitionSpec

from bayesjax.engine import devices
from bayesjax.engine.axes import flat_take, lift, spread
from bayesjax.engine.machine import require_own_threads
from bayesjax.engine.programs import compiled
from bayesjax.engine.progress import report, showing_progress
from bayesjax.engine.ragged import assemble
from bayesjax.engine.shelf import fetched, stocked_values
from bayesjax.engine.tiles import (
    DEVICE_TILES_AT_ONCE,
    STRAIGHT_VALUES,
    piece_size,
    program_tiles,
    run_tiles,
    slices,
    tile_plan,
)
from bayesjax.numerics.arrays import Shape, cast, compact, has_jax, on_host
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
    if stocked := stocked_values(args):
        run = partial(map_problems, fn, dtype=dtype, work=work, tile=tile, shared=shared)
        return _run_stocked(run, batch, args, stocked)
    num_own = len(jax.tree.leaves(args))
    shared = lift(jax.tree.map(lambda a: a if has_jax(a) else np.asarray(a), shared), (), batch)
    leaves, tree = jax.tree.flatten(args + shared)
    dtype = np.dtype(dtype)
    if has_jax(leaves):
        leaves = [jnp.asarray(a, dtype if a.dtype.kind == "f" else None) for a in leaves]
        sharding = devices.batch_sharding(leaves, len(batch))
        return _run_whole(fn, tree, batch, sharding, (work if tile else 0, straight), leaves)
    leaves = [compact(np.asarray(leaf), len(batch)) for leaf in leaves]
    # Loops of a fixed tile keep one program for every batch, so they look for nothing to share.
    axes = tuple(
        0 if i < num_own and (tile or math.prod(leaf.shape[: len(batch)]) != 1) else None
        for i, leaf in enumerate(leaves)
    )
    return _run_tiles(fn, tree, batch, leaves, axes, dtype, work, tile, label)


def _run_stocked(run: Callable[..., Any], batch: Shape, args: Any, values: int) -> Any:
    """NumPy input has its shelves fetched for a piece of the batch at a time."""
    count = math.prod(batch)
    if has_jax(args) or count == 0:
        return run(batch, *fetched(args))
    pieces = (np.arange(part.start, part.stop) for part in slices(count, piece_size(4 * values, 1)))
    whole = assemble(
        count, ((at, run(at.shape, *fetched(flat_take(args, batch, at)))) for at in pieces)
    )
    return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), whole)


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


def _on_leaves(fn: Callable[..., Any], tree: Any) -> Callable[..., Any]:
    def call(*leaves: Any) -> Any:
        # Some accelerators multiply float32 matrices with 10 bits unless told otherwise.
        with jax.default_matmul_precision("highest"):
            return fn(*jax.tree.unflatten(tree, leaves))

    return call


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
    call = partial(_in_tiles, _on_leaves(fn, tree), own, *tiling)
    if sharding is None:
        return call(*leaves)
    specs = [
        PartitionSpec(
            *(name if n > 1 else None for name, n in zip(sharding.spec, a.shape, strict=False))
        )
        for a in leaves
    ]
    placed = map(partial(devices.move, sharding.mesh), leaves, specs)
    return devices.on_each_shard(call, sharding, specs)(*placed)


def _one_tile(
    fn: Callable[..., Any], tree: Any, axes: tuple[Any, ...], size: int, dtype: Any, leaves: Any
) -> Any:
    """One tile. An output that depends only on shared input comes back once, not `size` times."""
    call, leaves = _on_leaves(fn, tree), cast(leaves, dtype)
    if size == 1:  # `vmap` would nearly double the time that tracing takes
        own = (a if axis is None else a[0] for a, axis in zip(leaves, axes, strict=True))
        return jax.tree.map(lambda a: jnp.asarray(a)[None], call(*own))
    varies: list[bool] = []
    probe = custom_vmap(lambda outputs: outputs)

    @probe.def_vmap
    def record(_: int, batched: list[Any], outputs: Any) -> tuple[Any, Any]:
        varies[:] = jax.tree.leaves(batched[0])
        return outputs, batched[0]

    result = jax.vmap(lambda *a: probe(call(*a)), axes, axis_size=size)(*leaves)
    outputs, structure = jax.tree.flatten(result)
    flags = varies or [False] * len(outputs)
    return jax.tree.unflatten(
        structure, [a if v else a[:1] for a, v in zip(outputs, flags, strict=True)]
    )


def _sharded_tile(
    fn: Any, tree: Any, axes: Any, size: int, dtype: Any, sharding: Any, leaves: Any
) -> Any:
    def call(*own: Any) -> Any:
        return _one_tile(fn, tree, axes, size, dtype, own)

    if sharding is None:
        return call(*leaves)
    specs = [PartitionSpec() if axis is None else sharding.spec for axis in axes]
    return devices.on_each_shard(call, sharding, specs)(*leaves)


def _run_tiles(
    fn: Callable[..., Any],
    tree: Any,
    batch: Shape,
    leaves: list[np.ndarray],
    axes: tuple[int | None, ...],
    dtype: np.dtype,
    work: int,
    tile: int | None,
    label: str | None,
) -> Any:
    rank, count = len(batch), math.prod(batch)
    cores = [leaf.shape[rank:] for leaf in leaves]
    own = sum(math.prod(core) for core, axis in zip(cores, axes, strict=True) if axis == 0)
    shared = sum(map(math.prod, cores)) - own
    ways = jax.local_device_count() if 0 in axes and count > 1 else 1
    accelerated = devices.on_accelerator()
    each, effort = tile_plan(-(-count // ways), own, work, shared, dtype.itemsize, tile)
    each = each if 0 in axes else 1
    size, sharding = each * ways, devices.over_all_devices() if ways > 1 else None

    def load(leaf: np.ndarray, core: Shape, axis: int | None, part: slice) -> np.ndarray:
        if axis is None:
            return leaf.reshape(core)
        if count == 0:
            return np.ones((size, *core), leaf.dtype)
        full = np.broadcast_to(leaf, batch + core) if batch else leaf[None]
        if rank <= 1 and part.stop - part.start == size:
            return full[part]
        index = np.minimum(np.arange(part.start, part.start + size), count - 1)
        return full[np.unravel_index(index, batch or (1,))]

    def inputs(part: slice) -> list[np.ndarray]:
        return [load(*one, part) for one in zip(leaves, cores, axes, strict=True)]

    parts = slices(count, size) if count and 0 in axes else [slice(0, count)]
    report(label, 0, count)
    with on_host():
        static, on = (fn, tree, axes, each, dtype, sharding), jax.local_devices()[:ways]
        program = compiled(_sharded_tile, static, inputs(parts[0]), effort, on)
    results: list[np.ndarray] = []
    varies: list[bool] = []
    structures: list[Any] = []
    lock = Lock()

    def store(part: slice) -> None:
        with on_host():
            found, structure = jax.tree.flatten(program(inputs(part)))
        outputs = list(map(np.asarray, found))
        with lock:
            if not structures:
                structures.append(structure)
                varies.extend(0 in axes and len(a) == size for a in outputs)
                for a, own in zip(outputs, varies, strict=True):
                    results.append(
                        np.empty((count, *a.shape[1:]), a.dtype) if own else a[:1].copy()
                    )
        for result, output, own in zip(results, outputs, varies, strict=True):
            if own:
                result[part] = output[: part.stop - part.start]

    run_tiles(store, parts, label, DEVICE_TILES_AT_ONCE if accelerated else None)
    shaped = [
        a.reshape((batch if v else (1,) * rank) + a.shape[1:])
        for a, v in zip(results, varies, strict=True)
    ]
    return spread(jax.tree.unflatten(structures[0], shaped), batch, np)
