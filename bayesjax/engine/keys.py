"""One random key for each problem, so that no problem's draws depend on the others."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array, Shape, is_traced, namespace, on_host
from bayesjax.numerics.points import reversed_bits, sobol_digits
from bayesjax.numerics.pytree import struct
from bayesjax.storage.schema import saved_as


def threefry(key: tuple[Array, Array], counter: tuple[Array, Array]) -> tuple[Array, Array]:
    """JAX's own block cipher, Threefry-2x32, written out for NumPy or JAX words.

    On a CPU JAX runs it as a loop that nothing fuses with. Inside a sampler that costs six times as
    much as this, and over a second of compiling at each use.
    """
    schedule = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    a, b = counter[0] + schedule[0], counter[1] + schedule[1]
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            a = a + b
            b = ((b << np.uint32(turn)) | (b >> np.uint32(32 - turn))) ^ a
        a, b = a + schedule[block % 3], b + schedule[(block + 1) % 3] + np.uint32(block)
    return a, b


@saved_as("seed")
@struct
class Seed:
    """Each problem's key as raw words, `(..., 2)`. The drawing methods are for one problem."""

    words: Array

    def fold(self, high: Any, low: Any = 0) -> "Seed":
        """An independent seed for each pair of 32-bit numbers."""
        xp = namespace(self, high, low)
        counter = xp.asarray(high).astype(np.uint32), xp.asarray(low).astype(np.uint32)
        with np.errstate(over="ignore"):
            return Seed(xp.stack(threefry((self.words[..., 0], self.words[..., 1]), counter), -1))

    def key(self) -> jax.Array:
        return jax.random.wrap_key_data(self.words, impl="threefry2x32")

    def _bits(self, stream: Any, shape: Shape) -> tuple[Array, Array]:
        index = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
        stream = ~jnp.asarray(stream).astype(np.uint32)  # apart from the counters that `fold` uses
        return threefry((self.words[0], self.words[1]), (stream, index))

    def uniform(self, stream: Any, shape: Shape) -> Array:
        """float32 strictly between 0 and 1. Each `stream`, a counter, gives other numbers."""
        return _to_unit(self._bits(stream, shape)[0])

    def scrambled(self, stream: Any, size: int, sets: int, count: int) -> Array:
        """`(size, sets, count)`, as `uniform`: independent scramblings of `count` Sobol points.

        Each digit is flipped by a hash of the digits before it, since a product's low bits depend
        only on its factors' low bits (Laine and Karras, 2011).
        """
        # Without the barrier XLA would run the cipher again for every point.
        shift, factor = jax.lax.optimization_barrier(self._bits(stream, (size, sets, 1)))
        digits = (sobol_digits(count, size)[:, None] + shift) * (factor | np.uint32(1))
        for even in (0x6C50B47C, 0xB82F1E52):
            digits ^= digits * np.uint32(even)
        return _to_unit(reversed_bits(digits + (shift >> 16)))

    def normal(self, stream: Any, shape: Shape, dtype: Any) -> Array:
        return to_normal(self.uniform(stream, shape)).astype(dtype)

    def gamma(self, shape: Array, count: int) -> Array:
        """Gamma(shape, 1), by Marsaglia and Tsang's method. JAX's own draws one value at a time."""
        return _gamma(self.fold(0, 1), shape, count)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _gamma(seed: Seed, shape: Array, count: int) -> Array:
    boosted = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(state: tuple) -> tuple:
        number, values, waiting = state
        uniform = seed.uniform(number, (3, count))
        z, (_, u, boost) = to_normal(uniform[0]).astype(shape.dtype), uniform.astype(shape.dtype)
        step = z / jnp.sqrt(9 * boosted)
        growth = step * (3 + step * (3 + step))
        bound = z**2 / 2 + boosted * (3 * jnp.log1p(jnp.maximum(step, -1)) - growth)
        new = boosted * (1 + step) ** 3 * jnp.where(shape < 1, boost ** (1 / shape), 1)
        return number + 1, jnp.where(waiting, new, values), waiting & (jnp.log(u) > bound)

    start = 0, jnp.zeros(count, shape.dtype), jnp.ones(count, bool)
    return jax.lax.while_loop(lambda state: state[2].any(), attempt, start)[1]


@_gamma.defjvp
def _gamma_jvp(count: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    values = _gamma(*primals, count)
    return values, jax.lax.random_gamma_grad(jnp.full(count, primals[1]), values) * tangents[1]


def _to_unit(bits: Array) -> Array:
    return ((bits >> 9).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-23


def to_normal(uniform: Array) -> Array:
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform - 1)


def _words(key: Any, batch: Shape) -> Array:
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if is_traced(key):
            return jax.random.key_data(key)[..., :2]
        with on_host():
            return np.asarray(jax.random.key_data(key))[..., :2]
    key = key if is_traced(key) else np.asarray(key)
    # As from `jax.random.PRNGKey`, with two words, or four for the `rbg` generators.
    if key.dtype == np.uint32 and key.shape in [(*own, n) for own in ((), batch) for n in (2, 4)]:
        return key[..., :2]
    if key.dtype.kind not in "iu":
        raise TypeError(f"key must be an integer or a JAX key, not {key.dtype}")
    xp = namespace(key)
    high = key >> 32 if key.dtype.itemsize == 8 else xp.zeros_like(key)
    return xp.stack([high.astype(np.uint32), key.astype(np.uint32)], axis=-1)


def seeds(key: Any, batch: Shape, ids: np.ndarray | None = None) -> Seed:
    """From one key (folded with `ids`, by default the flat indices) or one key a problem."""
    words = _words(0 if key is None else key, batch)
    if words.shape[:-1] == ():
        ids = np.arange(math.prod(batch), dtype=np.uint64).reshape(batch) if ids is None else ids
    elif words.shape[:-1] == batch:
        ids = np.zeros(batch, np.uint64)
    else:
        raise ValueError(
            f"key must be one key or one for each problem, {batch}, not {words.shape[:-1]}"
        )
    whole = Seed(namespace(words).broadcast_to(words, (*batch, 2)))
    return whole.fold(np.asarray(ids >> np.uint64(32)).astype(np.uint32), ids.astype(np.uint32))
