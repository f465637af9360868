"""A short walk by HMC from each particle, which checks them and fills in their tails.

The walk leaves the posterior as it is, so whatever it changes was wrong with the particles. Unlike
importance draws, it follows a curved ridge or a funnel away from where they lie.
"""

import math

import jax
import jax.numpy as jnp

from bayesjax.engine.keys import Seed, to_normal
from bayesjax.model.target import Affine, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import invert_upper
from bayesjax.routes.hmc import QUARTER_TURN, Chains, default_steps, transition
from bayesjax.routes.normal_check import FAR_SCORE, MAX_FAR_MASS, MAX_MEAN_ERROR, MAX_SD_ERROR

DRAWS = 2048  # that are kept for quantiles
MIN_MOVES = 16  # that are recorded, after those that forget the start
FORGETTING_MOVES = 4
TARGET_ACCEPT = 0.85
FIRST_STREAM = 16  # of random numbers; the particles' start and their other check use those below


def walk(target: Target, around: Affine, z: Array, seed: Seed) -> Array:
    """`(moves, particles, size)` positions. `around` is upper triangular, and whitens `z`."""
    (count, size), dtype = z.shape, z.dtype
    target, steps = target.moved(around, jnp.zeros((), dtype)), default_steps(size)
    longest = jnp.asarray(math.log(QUARTER_TURN / steps), dtype)

    def move(state: tuple[Chains, Array], number: Array) -> tuple[tuple[Chains, Array], Array]:
        uniform = seed.uniform(FIRST_STREAM + number, (count, size + 2))
        momentum, noise = to_normal(uniform[:, 2:]).astype(dtype), uniform[:, :2].T.astype(dtype)
        chains, rate, _ = transition(target, state[0], momentum, noise, jnp.exp(state[1]), steps)
        return (chains, jnp.minimum(state[1] + rate - TARGET_ACCEPT, longest)), chains.z

    z = (z - around.base[None]) @ invert_upper(around.basis)
    chains = Chains(z, *jax.vmap(jax.value_and_grad(target.log_density))(z))
    moves = FORGETTING_MOVES + max(MIN_MOVES, -(-DRAWS // count))
    path = jax.lax.scan(move, (chains, longest), jnp.arange(moves))[1]
    return jax.vmap(jax.vmap(around))(path[FORGETTING_MOVES:])


def disagrees(target: Target, z: Array, walked: Array) -> Array:
    """Whether the walk moves a mean or an sd, is unsure of an sd, or finds heavy tails."""
    own, values = z @ target.frame.basis, walked @ target.frame.basis
    mean = values.mean((0, 1))
    each = jnp.mean((values - mean[None, None]) ** 2, axis=0)
    sd = jnp.sqrt(each.mean(0))
    # The walks are independent, so their scatter gives the sd's relative standard error.
    doubt = each.std(0) / len(z) ** 0.5 / (2 * sd**2)
    leniency = target.leniency()
    close = (jnp.abs(own.mean(0) - mean) < MAX_MEAN_ERROR * leniency * sd) & (
        jnp.abs(own.std(0) / sd - 1) + 2 * doubt < MAX_SD_ERROR * leniency
    )
    far = jnp.abs(values - own.mean(0)[None, None]) > FAR_SCORE * own.std(0)[None, None]
    most = far.mean((0, 1)) + 2 * far.mean(0).std(0) / len(z) ** 0.5
    return ~jnp.all(close & (most < MAX_FAR_MASS * leniency))
