"""One random key for each problem, so that no problem's draws depend on the others."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.batching.arrays import Array, Shape, is_traced, namespace, on_host
from bayesjax.batching.pytree import struct


@struct
class Seed:
    """A key's raw words and a problem's 64-bit identity, folded together inside the tile."""

    words: Array
    identity: Array

    def again(self, attempt: int) -> "Seed":
        """A seed for a further attempt; the first is this one."""
        return Seed(self.words ^ np.uint32((attempt - 1) * 0x9E3779B9 % 2**32), self.identity)

    def key(self) -> jax.Array:
        key = jax.random.wrap_key_data(self.words, impl="threefry2x32")
        return jax.random.fold_in(jax.random.fold_in(key, self.identity[0]), self.identity[1])


def _words(key: Any) -> Array:
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if is_traced(key):
            return jax.random.key_data(key)[..., :2]
        with on_host():
            return np.asarray(jax.random.key_data(key))[..., :2]
    key = key if is_traced(key) else np.asarray(key)
    if key.dtype == np.uint32 and key.shape[-1:] == (2,):  # as from jax.random.PRNGKey
        return key
    if key.dtype.kind not in "iu":
        raise TypeError(f"key must be an integer or a JAX key, not {key.dtype}")
    xp = namespace(key)
    high = key >> 32 if key.dtype.itemsize == 8 else xp.zeros_like(key)
    return xp.stack([high.astype(np.uint32), key.astype(np.uint32)], axis=-1)


def seeds(key: Any, batch: Shape, ids: np.ndarray | None = None) -> Seed:
    """From one key (folded with `ids`, by default the flat indices) or one key a problem."""
    words = _words(0 if key is None else key)
    if words.shape[:-1] == ():
        ids = np.arange(math.prod(batch), dtype=np.uint64).reshape(batch) if ids is None else ids
    elif words.shape[:-1] == batch:
        ids = np.zeros(batch, np.uint64)
    else:
        raise ValueError(
            f"key must be one key or one for each problem, {batch}, not {words.shape[:-1]}"
        )
    identity = np.stack([ids >> np.uint64(32), ids], axis=-1).astype(np.uint32)
    return Seed(namespace(words).broadcast_to(words, (*batch, 2)), identity)
