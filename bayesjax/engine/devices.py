"""Spreading a batch over the local devices. Problems are independent, so no device talks."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "problems"
# Assumed of an accelerator that does not say how much memory it has.
FALLBACK_BYTES = 2**32


def in_use() -> list[Any]:
    """Where NumPy input is computed: on the caller's default device, or else on all of them."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def on_accelerator() -> bool:
    return in_use()[0].platform != "cpu"


@cache
def _memory(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", FALLBACK_BYTES)


def memory_each() -> int:
    """The bytes that JAX may use on each accelerator."""
    return min(map(_memory, in_use()))


def over_all_devices() -> NamedSharding:
    return NamedSharding(Mesh(np.array(in_use()), (AXIS,)), PartitionSpec(AXIS))


def batch_sharding(tree: Any, rank: int) -> NamedSharding | None:
    """How JAX input has its first `rank` axes spread over several devices, if it has."""
    leaves = jax.tree.leaves(tree)
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    for leaf in leaves:
        # Under `jit` only explicit axes show. XLA spreads the work over the others by itself.
        sharding = getattr(jax.typeof(leaf) if traced else leaf, "sharding", None)
        if isinstance(sharding, NamedSharding) and sharding.num_devices > 1:
            spec = (*sharding.spec, *[None] * rank)[:rank]
            if any(spec):
                return NamedSharding(sharding.mesh, PartitionSpec(*spec))
    return None


def on_each_shard(
    fn: Callable[..., Any], sharding: NamedSharding, specs: Sequence[PartitionSpec]
) -> Callable[..., Any]:
    """`fn` run by each device on its own problems, so that even a loop waits for no other."""
    own = jax.jit(fn)  # without which JAX 0.11.2 crashes in its partitioner
    return jax.shard_map(
        own, mesh=sharding.mesh, in_specs=tuple(specs), out_specs=sharding.spec, check_vma=False
    )


def move(mesh: Any, leaf: jax.Array, spec: PartitionSpec) -> jax.Array:
    """A mesh with explicit axes must be told to spread an array that is not yet spread."""
    return jax.sharding.reshard(leaf, NamedSharding(mesh, spec)) if mesh.explicit_axes else leaf


def place(tree: Any, count: int) -> tuple[Any, int]:
    """A flat NumPy batch on all the devices, padded to one of a few lengths, and that length."""
    devices = len(in_use())
    length = devices << (max(-(-count // devices), 1) - 1).bit_length()
    index = np.minimum(np.arange(length), count - 1)
    return jax.device_put(jax.tree.map(lambda a: a[index], tree), over_all_devices()), length


def patched(old: jax.Array, index: tuple[np.ndarray, ...], new: np.ndarray) -> jax.Array:
    """`old.at[index].set(new)`, made by each device on its own shard."""

    def one(shard: Any) -> jax.Array:
        spans = [
            range(n)[part] for n, part in zip(old.shape[: len(index)], shard.index, strict=False)
        ]
        local = [at - span.start for at, span in zip(index, spans, strict=True)]
        mine = np.all([(at >= 0) & (at < len(s)) for at, s in zip(local, spans, strict=True)], 0)
        if not mine.any():
            return shard.data
        return shard.data.at[tuple(at[mine] for at in local)].set(jnp.asarray(new[mine], old.dtype))

    shards = list(map(one, old.addressable_shards))
    return jax.make_array_from_single_device_arrays(old.shape, old.sharding, shards)
