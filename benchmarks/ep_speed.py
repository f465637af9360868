"""EP as a whole call, to means, sds and intervals, beside the default and a point estimate."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import bayesjax as bj
from bayesjax.engine.machine import cores
from benchmarks import problems
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.timing import Row, best_time, timed

WIDTH, NEWTON_STEPS = 2.5, 6
SHAPES = {(30, 3): 20_480, (100, 8): 10_240, (1000, 16): 512}
TILES = 8, 32, 128  # the peer takes its best


def _newton(family: str, X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mode, and the sds from its curvature."""
    ridge = jnp.eye(X.shape[1]) / WIDTH**2

    def step(_: int, state: tuple) -> tuple:
        mean = (jax.nn.sigmoid if family == "bernoulli" else jnp.exp)(X @ state[0])
        weights = mean * (1 - mean) if family == "bernoulli" else mean
        factor = jnp.linalg.cholesky(X.T * weights @ X + ridge)
        gradient = (y - mean) @ X - ridge @ state[0]
        return state[0] + jax.scipy.linalg.cho_solve((factor, True), gradient), factor

    mode, factor = jax.lax.fori_loop(0, NEWTON_STEPS, step, (0 * ridge[0], ridge))
    root = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(mode)), lower=True)
    return mode, jnp.linalg.norm(root, axis=0)


def _on_every_core(fn: Callable[..., Any], X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    """A thread for each core, with its share already in float32 on the device."""
    shares = [[jnp.asarray(a, "f4") for a in np.array_split(each, cores())] for each in (X, y)]
    pool, fn = ThreadPoolExecutor(cores()), jax.jit(fn)
    return lambda: list(pool.map(lambda *own: jax.block_until_ready(fn(*own)), *shares))


def _summary(family: str, method: Any, X: Any, y: Any) -> tuple:
    post = fit(X, y, bj.Independent(dist.Normal(0.0, WIDTH)), family, method)
    coef = post.coef
    return coef.mean, coef.sd, coef.interval(), post.ok


def _race(family: str, X: np.ndarray, y: np.ndarray, options: Options) -> Row:
    ours = partial(_summary, family, bj.EP())
    (mean, sd, _, ok), first = timed(partial(ours, X, y))
    seconds = {"": best_time(partial(ours, X, y), options.repeats)}
    traced = _on_every_core(ours, X, y)
    traced()
    seconds["jit_"] = best_time(traced, options.repeats)
    default = partial(_summary, family, None, X, y)
    gap = float(np.max(abs(default()[0] - mean)[ok] / sd[ok]))
    seconds["default_"] = best_time(default, 2)

    def newton(tile: int) -> float:
        def tiled(*data: jax.Array) -> Any:
            return jax.lax.map(lambda one: _newton(family, *one), data, batch_size=tile)

        call = _on_every_core(tiled, X, y)
        modes = np.concatenate([mode for mode, _ in call()])
        assert np.median(abs(modes - mean) / sd) < 0.3
        return best_time(call, options.repeats)

    seconds["newton_"] = min(map(newton, TILES))
    row = {"name": f"{family}, n = {X.shape[1]}, k = {X.shape[2]}", "first_call_seconds": first}
    row |= {f"{name}microseconds": 1e6 * each / len(X) for name, each in seconds.items()}
    return row | {"share_ok": float(ok.mean()), "gap_in_sds": gap, "passed": gap < 0.2}


def speed(options: Options) -> list[Row]:
    rows = []
    for family, ((n, k), count) in product(("bernoulli", "poisson"), SHAPES.items()):
        X, y = problems.logistic(options.count(count), n, k, 0.7)
        if family == "poisson":
            rng = np.random.default_rng(1)
            eta = np.einsum("pnk,pk->pn", X, rng.normal(0, 0.5 / k**0.5, (len(X), k)))
            y = 1.0 * rng.poisson(np.exp(eta))
        rows.append(_race(family, X, y, options))
    return rows
