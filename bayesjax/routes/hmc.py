"""Hamiltonian Monte Carlo in lock step: every problem takes the same number of gradients."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.engine.keys import Seed, to_normal
from bayesjax.model.target import Affine, Start, Target
from bayesjax.numerics.arrays import Array, Scalar, cast
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import struct
from bayesjax.routes.base import require_whole
from bayesjax.routes.sampler import (
    Attempt,
    ChainShape,
    Run,
    Sampler,
    finish,
    require_probability,
    starting_points,
)

# A quarter turn round a standard Normal forgets both the position and its square.
QUARTER_TURN = math.pi / 2
# Each transition's step is scaled by a factor within this of 1, so no trajectory length resonates.
JITTER = 0.3
MAX_ENERGY_ERROR = 1000.0  # beyond which a transition has diverged, as in NumPyro
# Draws' worth of trust in the current metric, for each parameter, when adapting it.
METRIC_PRIOR_DRAWS = 2
STREAMS = 2**27  # of random numbers, set aside for the transitions of each stretch


@struct
class Effort:
    """Warm-up is `windows` stretches that each end in a new metric, then one for the step alone."""

    window: Array  # transitions in each stretch
    windows: Array
    steps: Array
    thin: Array
    duration: Array  # the longest that a trajectory needs to be, on average
    target_accept: Array


@struct
class Chains:
    z: Array
    value: Array
    gradient: Array


@jax.named_call
def transition(
    target: Target,
    chains: Chains,
    momentum: Float[Array, "chains d"],
    noise: Float[Array, "2 chains"],
    step_size: Scalar,
    steps: Array,
) -> tuple[Chains, Array, Array]:
    """Move each chain once, given uniform `noise`; also give the acceptance and divergences."""
    step = (step_size * (1 + JITTER * (2 * noise[0] - 1)))[:, None]
    gradient_of = jax.vmap(jax.grad(target.log_density))

    def leapfrog(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        p = state[1] + step * gradient_of(state[0])
        return state[0] + step * p, p

    p = momentum + step / 2 * chains.gradient
    z, p = jax.lax.fori_loop(1, steps, leapfrog, (chains.z + step * p, p))
    value, gradient = jax.vmap(jax.value_and_grad(target.log_density))(z)
    p += step / 2 * gradient
    error = chains.value - value + jnp.sum(p**2 - momentum**2, axis=1) / 2
    error = jnp.where(jnp.isfinite(error), error, jnp.inf)
    probability = jnp.exp(-jnp.maximum(error, 0))
    accept = noise[1] < probability
    moved = Chains(
        jnp.where(accept[:, None], z, chains.z),
        jnp.where(accept, value, chains.value),
        jnp.where(accept[:, None], gradient, chains.gradient),
    )
    return moved, probability.mean(), error > MAX_ENERGY_ERROR


def _adapted(target: Target, draws: Array, count: Array, z: Array) -> tuple[Target, Array]:
    """Whiten again by the first `count` draws; give the target and `z` in the new coordinates."""
    size = target.size
    used = jnp.repeat(jnp.arange(len(draws)) < count, draws.shape[1])[:, None]
    flat = draws.reshape(-1, size)
    mean = jnp.mean(flat, axis=0, where=used)
    centred = jnp.where(used, flat - mean[None], 0)
    scatter = centred.T @ centred
    # Shrinking towards the draws' own variances keeps the metric sound at any scale.
    pull = METRIC_PRIOR_DRAWS * size / used.sum()
    scatter += jnp.diag(pull.astype(z.dtype) * jnp.diagonal(scatter) + 1e-6)
    root = cholesky(scatter / ((1 + pull) * used.sum()).astype(z.dtype))
    moved = target.moved(Affine(mean, root), jnp.log(jnp.diagonal(root)).sum())
    return moved, (z - mean[None]) @ invert_upper(root)


def sample(start: Start, seed: Seed, chain_shape: ChainShape, effort: Effort, shared: Any) -> Run:
    """One loop serves warm-up and sampling, and every effort, so it is compiled once."""
    whole = target = start.target.given(shared)
    if chain_shape.single:
        target, effort = whole.in_single(), cast(effort, jnp.float32)
    dtype, shape = target.dtype, (chain_shape.draws, chain_shape.chains)
    longest = jnp.log(effort.duration / effort.steps).astype(dtype)

    def stretch(number: Array, state: tuple) -> tuple:
        target, z, log_step = state[:3]
        warming = number <= effort.windows
        # A window longer than the buffer of draws is thinned to fit it.
        thin = jnp.where(warming, -(-effort.window // chain_shape.draws), effort.thin)
        count = jnp.where(warming, effort.window // jnp.maximum(thin, 1), chain_shape.draws)

        def move(i: Array, state: tuple) -> tuple:
            chains, log_step, draws, diverged, accepted = state
            uniform = seed.uniform(1 + number * STREAMS + i, (chain_shape.chains, target.size + 2))
            momentum, noise = (
                to_normal(uniform[:, 2:]).astype(dtype),
                uniform[:, :2].T.astype(dtype),
            )
            chains, rate, bad = transition(
                target, chains, momentum, noise, jnp.exp(log_step), effort.steps
            )
            gain = jnp.where(warming, 4 / (i + 4).astype(dtype) ** 0.6, 0)
            log_step = jnp.minimum(log_step + gain * (rate - effort.target_accept), longest)
            draws, diverged = draws.at[i // thin].set(chains.z), diverged.at[i // thin].add(bad)
            return chains, log_step, draws, diverged, accepted + rate

        chains = Chains(z, *jax.vmap(jax.value_and_grad(target.log_density))(z))
        blank = state[3], jnp.zeros(shape, jnp.int32), jnp.zeros((), dtype)
        chains, log_step, draws, diverged, accepted = jax.lax.fori_loop(
            0, count * thin, move, (chains, log_step, *blank)
        )
        target, z = jax.lax.cond(
            (number < effort.windows) & (count > 1),
            lambda: _adapted(target, draws, count, chains.z),
            lambda: (target, chains.z),
        )
        return target, z, log_step, draws, diverged, accepted / (count * thin).astype(dtype)

    z = starting_points(target, seed, chain_shape.chains)
    blank = jnp.zeros((*shape, target.size), dtype), jnp.zeros(shape, jnp.int32), longest
    target, _, _, draws, diverged, rate = jax.lax.fori_loop(
        0, effort.windows + 2, stretch, (target, z, longest, *blank)
    )
    if chain_shape.single:
        frame, draws, rate = cast((target.frame, draws, rate), whole.log_constant.dtype)
        target = whole.moved(frame, jnp.log(jnp.abs(jnp.diagonal(frame.basis))).sum())
    return finish(start, target, seed, draws, diverged, rate)


def default_steps(size: int) -> int:
    """The energy error grows as size * step^4, so this holds the acceptance near 0.9."""
    return max(math.ceil(1.7 * size**0.25), 3)


def hmc_attempt(
    chain_shape: ChainShape,
    warmup: int,
    windows: int,
    steps: int,
    thin: int,
    target_accept: float,
    single: bool = True,
) -> Attempt:
    # An adapted metric is only roughly right, so its trajectories may run longer.
    duration = QUARTER_TURN * (1.25 if windows else 1)
    effort = Effort(warmup // (windows + 1), windows, steps, thin, duration, target_accept)
    return Attempt(
        sample, chain_shape, (warmup + thin * chain_shape.draws) * steps, effort, single=single
    )


class HMC(Sampler):
    """HMC in the whitened space, with `num_steps` leapfrog steps of jittered length.

    The step size is adapted for each problem, and with `adapt_metric` so is a dense metric.
    `num_steps` grows with the number of parameters unless given.
    """

    num_warmup: int = 100
    num_steps: int | None = None
    target_accept: float = 0.85
    adapt_metric: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("num_warmup", self.num_warmup, 0)
        require_whole("num_steps", 1 if self.num_steps is None else self.num_steps, 1)
        require_probability("target_accept", self.target_accept)

    def attempts(self, size: int, whitened: bool = True) -> Sequence[Attempt]:
        steps, windows = self.num_steps or default_steps(size), 3 * self.adapt_metric
        return [
            hmc_attempt(self.chain_shape, self.num_warmup, windows, steps, 1, self.target_accept)
        ]
