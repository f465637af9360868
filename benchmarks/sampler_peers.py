"""NUTS as users of NumPyro and BlackJAX best run it here: float32, with a dense mass matrix.

Each peer takes a workload's name and its problems, does its compiling, and returns a function
that samples them all and gives draws (problems, chain, draw, parameter), sigma last.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import constrain_fn, potential_energy

WARMUP = DRAWS = 1000

Sampler = Callable[[], np.ndarray]
Sites = dict[str, jax.Array]


def logistic(X: jax.Array, y: jax.Array) -> None:
    coef = numpyro.sample("coef", dist.Normal(0.0, 2.5).expand(X.shape[1:]).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=X @ coef), obs=y)


def gaussian(X: jax.Array, y: jax.Array) -> None:
    sigma = jnp.sqrt(numpyro.sample("variance", dist.InverseGamma(0.5, 0.5)))
    prior = dist.Normal(0.0, sigma / np.sqrt(0.1))
    coef = numpyro.sample("coef", prior.expand(X.shape[1:]).to_event(1))
    numpyro.sample("y", dist.Normal(X @ coef, sigma), obs=y)


MODELS = {"logistic": logistic, "gaussian": gaussian}


def numpyro_vmap(
    workload: str,
    X: np.ndarray,
    y: np.ndarray,
    chains: int,
    budget: tuple[int, int] = (WARMUP, DRAWS),
) -> Sampler:
    return _vmapped(partial(_numpyro_chain, workload, budget=budget), X, y, chains)


def numpyro_jitted_loop(workload: str, X: np.ndarray, y: np.ndarray, chains: int) -> Sampler:
    """One problem at a time, with `MCMC.run` under `jit` so that it compiles once."""
    keys = jax.random.split(jax.random.key(0), (len(X), chains))
    inputs = list(zip(keys, jnp.asarray(X, jnp.float32), jnp.asarray(y, jnp.float32), strict=True))
    problem = jax.jit(jax.vmap(partial(_numpyro_chain, workload), (0, None, None)))
    program = problem.lower(*inputs[0]).compile()
    return lambda: np.stack([program(*each) for each in inputs])


def numpyro_loop(workload: str, X: np.ndarray, y: np.ndarray, chains: int) -> Sampler:
    """The plain loop. `MCMC.run` compiles its own loop on every call, and that is counted."""
    mcmc = _mcmc(workload, num_chains=chains, chain_method="vectorized", jit_model_args=True)

    def problem(index: int) -> np.ndarray:
        mcmc.run(jax.random.key(index), jnp.asarray(X[index]), jnp.asarray(y[index]))
        return np.asarray(_stack(mcmc.get_samples(group_by_chain=True)))

    problem(0)
    return lambda: np.stack([problem(index) for index in range(len(X))])


def blackjax_vmap(workload: str, X: np.ndarray, y: np.ndarray, chains: int) -> Sampler:
    import blackjax
    from blackjax.adaptation.base import get_filter_adapt_info_fn

    model = MODELS[workload]

    def chain(key: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
        def log_density(position: Sites) -> jax.Array:
            return -potential_energy(model, (X, y), {}, position)

        def step(state: tuple, key: jax.Array) -> tuple[tuple, Sites]:
            state, _ = blackjax.nuts(log_density, **tuned).step(key, state)
            return state, state.position

        start_key, warmup_key, draw_key = jax.random.split(key, 3)
        start = jax.random.uniform(start_key, (X.shape[1] + 1,), minval=-2, maxval=2)
        position = {"coef": start[1:]} | ({"variance": start[0]} if model is gaussian else {})
        warmup = blackjax.window_adaptation(
            blackjax.nuts,
            log_density,
            is_mass_matrix_diagonal=False,
            adaptation_info_fn=get_filter_adapt_info_fn(),
        )
        (state, tuned), _ = warmup.run(warmup_key, position, WARMUP)
        _, positions = jax.lax.scan(step, state, jax.random.split(draw_key, DRAWS))
        return _stack(jax.vmap(partial(constrain_fn, model, (X, y), {}))(positions))

    return _vmapped(chain, X, y, chains)


def _numpyro_chain(
    workload: str,
    key: jax.Array,
    X: jax.Array,
    y: jax.Array,
    budget: tuple[int, int] = (WARMUP, DRAWS),
) -> jax.Array:
    mcmc = _mcmc(workload, budget)
    mcmc.run(key, X, y)
    return _stack(mcmc.get_samples())


def _mcmc(workload: str, budget: tuple[int, int] = (WARMUP, DRAWS), **options: object) -> MCMC:
    kernel = NUTS(MODELS[workload], dense_mass=True)
    return MCMC(kernel, num_warmup=budget[0], num_samples=budget[1], progress_bar=False, **options)


def _vmapped(chain: Callable[..., jax.Array], X: np.ndarray, y: np.ndarray, chains: int) -> Sampler:
    keys = jax.random.split(jax.random.key(0), (len(X), chains))
    inputs = keys, jnp.asarray(X, jnp.float32), jnp.asarray(y, jnp.float32)
    program = jax.jit(jax.vmap(jax.vmap(chain, (0, None, None)))).lower(*inputs).compile()
    return lambda: np.asarray(program(*inputs))


def _stack(sites: Sites) -> jax.Array:
    if "variance" not in sites:
        return sites["coef"]
    return jnp.concatenate([sites["coef"], jnp.sqrt(sites["variance"])[..., None]], axis=-1)
