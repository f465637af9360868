"""NumPyro's No-U-Turn sampler in the whitened space."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.engine.keys import Seed
from bayesjax.model.target import Start
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.deferred import hmc
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import is_usable
from bayesjax.routes.base import require_whole
from bayesjax.routes.sampler import (
    Attempt,
    Run,
    Sampler,
    finish,
    require_probability,
    starting_points,
)

TRANSITION_COST = 16  # in gradients: a tree of depth 3 or 4, and the wait for a tile's deepest


class NUTS(Sampler):
    """NumPyro's NUTS, vmapped over problems and chains.

    Whitening stands in for the mass matrix, so a short warm-up for the step size is enough.
    `adapt_metric` also learns a dense one, and wants a warm-up of 500 or more. Each draw is the
    last of `thin` transitions.
    """

    num_warmup: int = 150
    target_accept: float = 0.8
    max_tree_depth: int = 10
    adapt_metric: bool = False
    thin: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("num_warmup", self.num_warmup, 0)
        require_whole("max_tree_depth", self.max_tree_depth, 1)
        require_whole("thin", self.thin, 1)
        require_probability("target_accept", self.target_accept)

    def attempts(self, size: int, whitened: bool = True) -> Sequence[Attempt]:
        transitions = self.num_warmup + self.thin * self.num_draws
        return [Attempt(sample, self, transitions * TRANSITION_COST)]


def sample(start: Start, seed: Seed, method: NUTS, _: None, shared: Any) -> Run:
    target = start.target.given(shared)
    dtype, warmup = target.dtype, method.num_warmup
    # A problem with no posterior gets a standard Normal, so that its tile does not wait for it.
    usable = is_usable(start.status)

    def potential(z: Array) -> Array:
        return jnp.where(usable, -target.log_density(z.astype(dtype)), z @ z / 2)

    def chain(z: Array, key: jax.Array) -> tuple[Array, ...]:
        init, step = hmc.hmc(potential, algo="NUTS")
        state = init(
            z.astype(float),  # NumPyro's own state is in JAX's default precision
            warmup,
            step_size=0.5,
            adapt_mass_matrix=method.adapt_metric,
            dense_mass=method.adapt_metric,
            target_accept_prob=method.target_accept,
            max_tree_depth=method.max_tree_depth,
            trajectory_length=None,
            rng_key=key,
        )

        def move(i: Array, carry: tuple) -> tuple:
            state, draws, diverged, spent = step(carry[0]), *carry[1:]
            at = jnp.maximum(i - warmup, 0) // method.thin
            return (
                state,
                draws.at[at].set(state.z.astype(dtype)),
                diverged.at[at].add(state.diverging & (i >= warmup)),
                spent + state.num_steps.astype(dtype),
            )

        blank = jnp.zeros((method.num_draws, len(z)), dtype), jnp.zeros(method.num_draws, jnp.int32)
        total = warmup + method.num_draws * method.thin
        begun = state, *blank, jnp.zeros((), dtype)
        state, draws, diverged, spent = jax.lax.fori_loop(0, total, move, begun)
        return draws, diverged, state.mean_accept_prob, spent

    points = starting_points(target, seed, method.num_chains)
    keys = jax.vmap(lambda number: seed.fold(number).key())(jnp.arange(method.num_chains))
    draws, diverged, rates, spent = jax.vmap(chain, out_axes=(1, 1, 0, 0))(points, keys)
    run = finish(start, target, seed, draws, diverged, rates.mean().astype(dtype))
    return replace(run, evaluations=spent.sum())
