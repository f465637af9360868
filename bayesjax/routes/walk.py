"""A short walk by HMC from each particle, which checks them and fills in their tails.

The walk leaves the posterior as it is, so whatever it changes was wrong with the particles. Unlike
importance draws, it follows a curved ridge or a funnel away from where they lie.
"""

import math

import jax
import jax.numpy as jnp

from bayesjax.engine.keys import Seed, to_normal
from bayesjax.model.target import Affine, Start, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.directions import whitened_errors
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.routes.hmc import QUARTER_TURN, Chains, default_steps, transition
from bayesjax.routes.normal_check import FAR_SCORE, MAX_FAR_MASS, MAX_MEAN_ERROR, MAX_SD_ERROR

DRAWS = 2048  # that are kept for quantiles
MIN_MOVES = 16  # that are recorded, after those that forget the start
FORGETTING_MOVES = 4
TARGET_ACCEPT = 0.85
# How far a mode's share of the points may be from its share s of the mass, over s (1 - s).
MAX_SHARE_ERROR = 0.2
FIRST_STREAM = 16  # of random numbers; the particles' start and their other check use those below


def around(z: Array) -> Affine:
    """Near the points' own moments. Part is the whitened space's width, in case they collapsed."""
    centred = z - (mean := z.mean(0))[None]
    width = 0.8 * centred.T @ centred / len(z) + 0.2 * jnp.eye(len(mean), dtype=z.dtype)
    return Affine(mean, cholesky(width))


def walk(target: Target, around: Affine, z: Array, seed: Seed, effort: int = 1) -> Array:
    """`(moves, particles, size)` positions. `around` is upper triangular, and whitens `z`.

    `effort` multiplies the moves, and the steps in each.
    """
    (count, size), dtype = z.shape, z.dtype
    target, steps = target.moved(around, jnp.zeros((), dtype)), effort * default_steps(size)
    longest = jnp.asarray(math.log(QUARTER_TURN / steps), dtype)

    def move(state: tuple[Chains, Array], number: Array) -> tuple[tuple[Chains, Array], Array]:
        uniform = seed.uniform(FIRST_STREAM + number, (count, size + 2))
        momentum, noise = to_normal(uniform[:, 2:]).astype(dtype), uniform[:, :2].T.astype(dtype)
        chains, rate, _ = transition(target, state[0], momentum, noise, jnp.exp(state[1]), steps)
        return (chains, jnp.minimum(state[1] + rate - TARGET_ACCEPT, longest)), chains.z

    z = (z - around.base[None]) @ invert_upper(around.basis)
    chains = Chains(z, *jax.vmap(jax.value_and_grad(target.log_density))(z))
    moves = effort * (FORGETTING_MOVES + max(MIN_MOVES, -(-DRAWS // count)))
    path = jax.lax.scan(move, (chains, longest), jnp.arange(moves))[1]
    return jax.vmap(jax.vmap(around))(path[effort * FORGETTING_MOVES :])


def misweighs_a_mode(start: Start, z: Array) -> Array:
    """No walk crosses between modes, so their shares are checked against Laplace's estimates."""
    rivals = start.rivals
    if rivals is None:
        return jnp.array(False)
    held = jax.vmap(lambda point: rivals.holds(start.target.frame, point))(z).mean(0)
    allowed = MAX_SHARE_ERROR * rivals.share * (1 - rivals.share)
    return jnp.any(jnp.abs(held - rivals.share) > allowed)


def moments(own: Array, values: Array, leniency: Array) -> tuple[Array, Array, Array]:
    """The points' mean errors and sd ratios against the walk's values, and which are close."""
    mean = values.mean((0, 1))
    each = jnp.mean((values - mean[None, None]) ** 2, axis=0)
    sd = jnp.sqrt(each.mean(0))
    # The walks are independent, so their scatter gives the sd's relative standard error.
    doubt = each.std(0) / len(each) ** 0.5 / (2 * sd**2)
    error, ratio = (own.mean(0) - mean) / sd, own.std(0) / sd
    close = jnp.abs(error) < MAX_MEAN_ERROR * leniency
    return error, ratio, close & (jnp.abs(ratio - 1) + 2 * doubt < MAX_SD_ERROR * leniency)


def agrees_jointly(z: Array, walked: Array, leniency: Array) -> Array:
    """Whether the walk leaves the points' means and sds as they were in every direction."""
    if z.shape[1] == 1:
        return jnp.array(True)
    reference = walked[::FORGETTING_MOVES].reshape(-1, z.shape[1])
    centred = reference - (mean := reference.mean(0))[None]
    to = invert_upper(cholesky(centred.T @ centred / len(centred)))
    errors = whitened_errors((z - mean[None]) @ to, centred @ to)
    return jnp.all(errors < jnp.array([MAX_MEAN_ERROR, MAX_SD_ERROR], z.dtype) * leniency.max())


def disagrees(target: Target, z: Array, walked: Array) -> Array:
    """Whether the walk moves a mean or an sd, is unsure of an sd, or finds heavy tails."""
    own, values = z @ target.frame.basis, walked @ target.frame.basis
    close = moments(own, values, leniency := target.leniency())[2]
    far = jnp.abs(values - own.mean(0)[None, None]) > FAR_SCORE * own.std(0)[None, None]
    most = far.mean((0, 1)) + 2 * far.mean(0).std(0) / len(z) ** 0.5
    close &= most < MAX_FAR_MASS * leniency
    return ~(close.all() & agrees_jointly(z, walked, leniency))
