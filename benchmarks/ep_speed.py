"""The default on EP's families, to means, sds and intervals, beside a point estimate."""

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
from bayesjax.numerics.linalg import cholesky, invert_upper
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
        eta = state[0]
        mean = (jax.nn.sigmoid if family == "bernoulli" else jnp.exp)(eta)
        weights = mean * (1 - mean) if family == "bernoulli" else mean
        # JAX's own batched Cholesky can hang when two threads call it at once.
        root = invert_upper(cholesky(X.T * weights @ X + ridge))
        mode = root @ ((weights * eta + y - mean) @ X @ root)
        return X @ mode, mode, root

    start = 0 * y if family == "bernoulli" else jnp.log(y + 0.5), ridge[0], ridge
    _, mode, root = jax.lax.fori_loop(0, NEWTON_STEPS, step, start)
    return mode, jnp.linalg.norm(root, axis=1)


def _on_every_core(fn: Callable[..., Any], X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    """A thread for each core, with its share already in float32 on the device."""
    shares = [[jnp.asarray(a, "f4") for a in np.array_split(each, cores())] for each in (X, y)]
    pool, fn = ThreadPoolExecutor(cores()), jax.jit(fn)
    return lambda: list(pool.map(lambda *own: jax.block_until_ready(fn(*own)), *shares))


def _summary(family: str, X: Any, y: Any) -> tuple:
    post = fit(X, y, bj.Independent(dist.Normal(0.0, WIDTH)), family, key=0)
    coef = post.coef
    return coef.mean, coef.sd, coef.interval(), post.ok


def _ours(family: str, X: np.ndarray, y: np.ndarray, options: Options) -> tuple[Row, Any, Any]:
    """Microseconds a problem from NumPy and under `jit`; and the means and sds."""
    (mean, sd, _, ok), first = timed(call := partial(_summary, family, X, y))
    row = {"name": f"{family}, n = {X.shape[1]}, k = {X.shape[2]}", "first_call_seconds": first}
    row["microseconds"] = 1e6 * best_time(call, options.repeats) / len(X)
    if options.wants("jit"):
        traced = _on_every_core(partial(_summary, family), X, y)
        row["jit_share_ok"] = float(np.concatenate([found[-1] for found in traced()]).mean())
        row["jit_microseconds"] = 1e6 * best_time(traced, options.repeats) / len(X)
    return row | {"share_ok": float(ok.mean())}, mean, sd


def _race(family: str, X: np.ndarray, y: np.ndarray, options: Options) -> Row:
    row, mean, sd = _ours(family, X, y, options)

    def newton(tile: int) -> float:
        def tiled(*data: jax.Array) -> Any:
            return jax.lax.map(lambda one: _newton(family, *one), data, batch_size=tile)

        call = _on_every_core(tiled, X, y)
        modes = np.concatenate([mode for mode, _ in call()])
        assert np.median(abs(modes - mean) / sd) < 0.3
        return 1e6 * best_time(call, options.repeats) / len(X)

    return (
        row | {"newton_microseconds": min(map(newton, TILES))} if options.wants("newton") else row
    )


def logistic(options: Options) -> list[Row]:
    """It uses no name that a release lacks, so this file also times that."""
    return [_ours("bernoulli", *problems.logistic(options.count(10_000), 100, 8, 0.7), options)[0]]


def wide(options: Options) -> list[Row]:
    """The linear predictor is as wide as in `logistic`, so the rows are far from separated."""
    X, rng = problems.logistic(options.count(16), 2000, 200, 0.7)[0], np.random.default_rng(1)
    eta = np.einsum("pnk,pk->pn", X, rng.normal(0, 0.1, (len(X), 200)))
    y = 1.0 * (eta > rng.logistic(size=eta.shape))
    row, mean, sd = _ours("bernoulli", X, y, options)
    truth = fit(X[:2], y[:2], bj.Independent(dist.Normal(0.0, WIDTH)), "bernoulli", bj.MCMC()).coef
    row["mean_gap"] = float(np.max(abs(mean[:2] - truth.mean) / truth.sd))
    return [row | {"median_sd_ratio": float(np.median(sd[:2] / truth.sd))}]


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
