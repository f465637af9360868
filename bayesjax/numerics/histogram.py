"""Weighted histograms of standardised values, which give quantiles far quicker than a sort."""

import math
from functools import partial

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


def _add_up(call: Call, squashed: Array, weights: Array, parts: int) -> Array:
    """As one flat scatter, which is several times quicker than a batch of them."""
    if call.partitioned:
        alone = Call(
            (), call.on_cpu, False, Like(call.results.shape[len(call.batch) :], weights.dtype)
        )
        return call.each(partial(_add_up, alone, parts=parts), squashed, weights)
    shape, count = call.results.shape, weights.shape[-1]
    squashed, weights = (a.ravel() for a in jnp.broadcast_arrays(squashed, weights[..., None, :]))
    place = jnp.minimum(((squashed + 1) * (shape[-1] / 2)).astype(np.uint32), shape[-1] - 1)
    place += jnp.arange(len(place), dtype=np.uint32) // (count // parts) * shape[-1]
    flat = jnp.zeros(math.prod(shape), weights.dtype)
    return flat.at[place].add(weights, mode="promise_in_bounds").reshape(shape)


_sums = WholeBatch(
    _add_up, lambda x, w, parts: Like((len(x), parts, x.shape[1] // POINTS_A_BIN), w.dtype)
)


def histograms(
    x: Float[Array, "p n"], weights: Float[Array, "n"], parts: int = 1
) -> Float[Array, "p parts bins"]:
    """Of each row, for each of so many equal `parts` of the points."""
    return _sums(1.001 * x / (SQUASH + jnp.abs(x)), weights, parts=parts)


def passed(mass: Float[Array, "p bins"], levels: np.ndarray) -> Float[Array, "p levels bins"]:
    """The share of each bin that lies below the quantile at each level."""
    before = jnp.cumsum(mass, axis=1) - mass
    gaps = levels.astype(mass.dtype)[None, :, None] - before[:, None]
    return jnp.clip(gaps / (mass[:, None] + 1e-12), 0, 1)


def quantiles(mass: Float[Array, "p bins"], levels: np.ndarray) -> Float[Array, "p levels"]:
    return _unsquashed(passed(mass, levels).mean(2))
