"""A later stage's answer as draws, which are all that is kept of its joint posterior."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.engine.mapping import map_problems
from bayesjax.model.target import Affine
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Block, Blocks, unconstrained
from bayesjax.numerics.linalg import lower_root
from bayesjax.numerics.pytree import settings
from bayesjax.results.knots import logged_values, of_draws
from bayesjax.results.samples import Samples
from bayesjax.results.tabulated import DRAWS, Tabulated, standardised
from bayesjax.results.weighted import Weighted, resampled

TILE = 8  # problems that run together, since few get so far


@settings
class _Layout:
    blocks: tuple[Block, ...]


def _moments(z: Array, weights: Array = None) -> Affine:
    """The map that gives a standard Normal the mean and covariance of some rows."""
    weights = jnp.full(len(z), 1 / len(z), z.dtype) if weights is None else weights
    centred = z - (mean := weights @ z)[None]
    scatter = centred.T * weights[None] @ centred
    ridge = 64 * jnp.finfo(z.dtype).eps * (jnp.diagonal(scatter) + 1e-6)
    return Affine(mean, lower_root(scatter + jnp.diag(ridge)))


def whitened(
    layout: Blocks, values: Float[Array, "p n"], weights: Float[Array, "n"]
) -> tuple[Affine, Array]:
    """A frame for reported values, and the noise from which it makes them."""
    u = jax.vmap(partial(unconstrained, layout), 1, 1)(values)
    u = jnp.where(weights[None] > 0, u, u[:, jnp.argmax(weights), None])
    mean = u @ weights
    sd = jnp.sqrt((u - mean[:, None]) ** 2 @ weights)
    sd = jnp.where(sd > 0, sd, 1)
    z = (u - mean[:, None]) / sd[:, None]
    own = _moments(z.T, weights)
    return Affine(mean, own.basis * sd[None]), own.inverse_basis().T @ z


def _holding(frame: Affine, z: Array, wanted: Affine, diverging: Array) -> Weighted:
    """Draws of a frame's noise, whitened so that float16 will do, and moved to `wanted`."""
    own = _moments(z)
    white = (z - own.base[None]) @ own.inverse_basis()
    return Weighted(frame.after(wanted), white.T.astype(np.float16), None, diverging)


def among_points(frame: Affine, z: Float[Array, "n d"], weights: Float[Array, "n"]) -> Weighted:
    drawn = z[resampled(weights).ravel()]
    return _holding(frame, drawn, _moments(z, weights), jnp.zeros(len(drawn), bool))


def thinned(samples: Samples) -> Samples:
    """One problem's chains, to `DRAWS` each."""
    diverging = samples.diverging.reshape(len(samples.values), DRAWS, -1)
    return Samples.of(samples.values[:, :: diverging.shape[2]], diverging.any(2))


def _of_chains(samples: Samples, layout: _Layout) -> Tabulated:
    values, logged = samples.flat, logged_values(layout.blocks)
    mean, sd, knots = values.mean(0), values.std(0), of_draws(values.T)
    knots = standardised(knots.at[logged].set(jnp.log(knots[logged])), mean, sd, logged)
    frame, z = whitened(layout.blocks, values.T, jnp.full_like(values[:, 0], 1 / len(values)))
    diverging = thinned(samples).diverging.ravel()
    kept = _holding(frame, z.T[:: len(values) // len(diverging)], _moments(z.T), diverging)
    return Tabulated.of(mean, sd, knots, kept)


def of_chains(samples: Samples, layout: tuple[Block, ...]) -> Tabulated:
    """For a flat batch. The summaries are of all the draws, and `DRAWS` of each chain are kept."""
    batch, dtype, shared = samples.mean.shape[:1], samples.mean.dtype, (_Layout(layout),)
    return map_problems(_of_chains, batch, samples, dtype=dtype, shared=shared, tile=TILE)
