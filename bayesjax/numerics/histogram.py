"""Weighted histograms of standardised values, which give quantiles far quicker than a sort."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.lowering import Call, Like, WholeBatch

POINTS_A_BIN = 16
SQUASH = 4.0  # bins are even in x / (SQUASH + |x|): twice as wide at 1.7 sds, and endless at last


def _unsquashed(share: Array) -> Array:
    """The value that has this share of the bins below it."""
    return SQUASH * (2 * share - 1) / (1.001 - abs(2 * share - 1))


def centres(bins: int) -> np.ndarray:
    return _unsquashed((np.arange(bins) + 0.5) / bins)


def _add_up(call: Call, place: Array, weights: Array, length: int) -> Array:
    """As one flat scatter, which is several times quicker than a batch of them."""
    if call.partitioned:
        return call.each(jax.vmap(partial(jnp.bincount, length=length), (0, None)), place, weights)
    shape = call.results.shape
    place += length * jnp.arange(math.prod(shape[:-1]), dtype=place.dtype).reshape(*shape[:-1], 1)
    weights = jnp.broadcast_to(weights[..., None, :], place.shape).ravel()
    flat = jnp.zeros(math.prod(shape), weights.dtype)
    return flat.at[place.ravel()].add(weights, mode="promise_in_bounds").reshape(shape)


_sums = WholeBatch(_add_up, lambda place, w, length: Like((len(place), length), w.dtype))


def histograms(
    x: Float[Array, "p n"], weights: Float[Array, "n"], parts: int = 1
) -> Float[Array, "p parts bins"]:
    """Of each row, for each of so many equal `parts` of the points."""
    count, bins = len(weights), len(weights) // POINTS_A_BIN
    place = ((x / (SQUASH + jnp.abs(x)) * 1.001 + 1) * (bins / 2)).astype(np.int32)
    place = jnp.clip(place, 0, bins - 1) + (np.arange(count) * parts // count * bins)[None].astype(
        np.int32
    )
    return _sums(place.astype(np.uint32), weights, length=parts * bins).reshape(-1, parts, bins)


def passed(mass: Float[Array, "p bins"], levels: np.ndarray) -> Float[Array, "p levels bins"]:
    """The share of each bin that lies below the quantile at each level."""
    before = jnp.cumsum(mass, axis=1) - mass
    gaps = levels.astype(mass.dtype)[None, :, None] - before[:, None]
    return jnp.clip(gaps / (mass[:, None] + 1e-12), 0, 1)


def quantiles(mass: Float[Array, "p bins"], levels: np.ndarray) -> Float[Array, "p levels"]:
    return _unsquashed(passed(mass, levels).mean(2))
