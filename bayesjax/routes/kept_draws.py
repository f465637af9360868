"""A later stage's answer in the first stage's form, with its draws on the shelf."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.engine.shelf import Shelf
from bayesjax.model.target import Affine
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Block, Blocks, unconstrained
from bayesjax.numerics.linalg import lower_root
from bayesjax.numerics.pytree import replace, settings
from bayesjax.results.knots import of_draws
from bayesjax.results.samples import Samples
from bayesjax.results.weighted import Weighted, packed, resampled
from bayesjax.routes.base import Outcome
from bayesjax.routes.weighing import logged_values


@settings
class Layout:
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


def _holding(form: Weighted, z: Array, wanted: Affine, diverging: Array) -> Weighted:
    """With draws of its frame's noise, whitened so that float16 will do, and moved to `wanted`."""
    own = _moments(z)
    white = (z - own.base[None]) @ own.inverse_basis()
    item = jnp.column_stack([white, diverging.astype(z.dtype)]).astype(np.float16)
    proposal = replace(form.proposal, frame=form.proposal.frame.after(wanted))
    return replace(form, proposal=proposal, shelf=replace(form.shelf, item=item))


def among_points(form: Weighted, z: Float[Array, "n d"], weights: Float[Array, "n"]) -> Weighted:
    drawn = z[resampled(weights).ravel()]
    return _holding(form, drawn, _moments(z, weights), jnp.zeros(len(drawn)))


def halved(samples: Samples) -> Samples:
    diverging = samples.diverging[:, ::2] | samples.diverging[:, 1::2]
    return Samples.of(samples.values[:, ::2], diverging)


def of_chains(samples: Samples, form: Weighted, layout: Layout) -> Weighted:
    """The summaries are of all the draws, and every second one is kept."""
    values, logged = samples.flat, logged_values(layout.blocks)
    mean, sd, knots = values.mean(0), values.std(0), of_draws(values.T)
    knots = packed(knots.at[logged].set(jnp.log(knots[logged])), mean, sd, logged)
    frame, z = whitened(layout.blocks, values.T, jnp.full_like(values[:, 0], 1 / len(values)))
    form = replace(
        form, mean=mean, sd=sd, knots=knots, proposal=replace(form.proposal, frame=frame)
    )
    return _holding(form, z.T[::2], _moments(z.T), halved(samples).diverging.ravel())


def stocked(found: Outcome) -> Outcome:
    """For a flat batch, with each problem's draws taken out of the leaves."""
    form = found.form
    if not isinstance(form, Weighted):
        return found
    return replace(found, form=replace(form, shelf=Shelf.of(form.shelf.item)))
