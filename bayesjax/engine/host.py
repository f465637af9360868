"""NumPy input through a compiled program, in tiles of a few fixed sizes.

So memory is bounded, and a new batch size seldom compiles. Each tile is sharded over all local
devices, and several are under way at once, so that one's transfers overlap another's arithmetic.
"""

import math
from collections.abc import Callable
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.sharding import PartitionSpec

from bayesjax.engine import devices
from bayesjax.engine.axes import spread
from bayesjax.engine.field_order import restore_fields, sort_fields
from bayesjax.engine.programs import compiled
from bayesjax.engine.progress import report
from bayesjax.engine.tiles import (
    DEVICE_TILES_AT_ONCE,
    run_tiles,
    slices,
    tile_plan,
)
from bayesjax.numerics.arrays import Shape, cast, on_host


def on_leaves(fn: Callable[..., Any], tree: Any) -> Callable[..., Any]:
    """`fn` of the leaves of `tree`. It and the result have their distributions' fields sorted."""

    def call(*leaves: Any) -> Any:
        # Some accelerators multiply float32 matrices with 10 bits unless told otherwise.
        with jax.default_matmul_precision("highest"):
            return sort_fields(fn(*restore_fields(jax.tree.unflatten(tree, leaves))))

    return call


def _one_tile(
    fn: Callable[..., Any], tree: Any, axes: tuple[Any, ...], size: int, dtype: Any, leaves: Any
) -> Any:
    """One tile. An output that depends only on shared input comes back once, not `size` times."""
    call, leaves = on_leaves(fn, tree), cast(leaves, dtype)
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


def map_tiles(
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
    ways = len(devices.in_use()) if 0 in axes and count > 1 else 1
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
        static, on = (fn, tree, axes, each, dtype, sharding), devices.in_use()[:ways]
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
