"""Time for SVI and SVGD to get means within 0.1 sd and sds within 10% on 99% of `logistic`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoMultivariateNormal
from numpyro.infer.util import potential_energy

from bayesjax.engine.machine import cores
from benchmarks import problems
from benchmarks.approximations import DEFAULTS, LOGISTIC, LONG_NUTS, closeness
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.sampler_peers import logistic
from benchmarks.timing import Row, best_time, timed

JUDGED = 100  # problems that have a long NUTS run to be judged against
PARTICLES = 100

# A peer takes a learning rate, a number of steps, a key and one problem; it gives means and sds.
Peer = Callable[..., tuple[jax.Array, jax.Array]]


def _adam(rate: jax.Array, steps: jax.Array) -> optax.GradientTransformation:
    """With a cosine decay, without which a peer's own noise keeps it from the accuracy asked."""
    return optax.adam(lambda step: rate * (1 + jnp.cos(jnp.pi * step / steps)) / 2)


def numpyro_svi(rate: Any, steps: Any, key: Any, X: Any, y: Any) -> tuple[jax.Array, jax.Array]:
    svi = SVI(logistic, AutoMultivariateNormal(logistic), _adam(rate, steps), Trace_ELBO())
    state = jax.lax.fori_loop(0, steps, lambda _, s: svi.update(s, X, y)[0], svi.init(key, X, y))
    params = svi.get_params(state)
    return params["auto_loc"], jnp.linalg.norm(params["auto_scale_tril"], axis=1)


def blackjax_svgd(rate: Any, steps: Any, key: Any, X: Any, y: Any) -> tuple[jax.Array, jax.Array]:
    import blackjax

    score = jax.grad(lambda coef: -potential_energy(logistic, (X, y), {}, {"coef": coef}))
    svgd = blackjax.svgd(score, _adam(rate, steps))
    state = svgd.init(jax.random.normal(key, (PARTICLES, X.shape[1])), {"length_scale": 1.0})
    particles = jax.lax.fori_loop(0, steps, lambda _, s: svgd.step(s), state).particles
    return particles.mean(0), particles.std(0)


# Each peer, the route it is set against, its problems, learning rates and budgets of steps.
PEERS = {
    "numpyro svi": (
        numpyro_svi,
        "svi",
        JUDGED,
        (0.003, 0.01, 0.03),
        (2000, 4000, 8000, 16_000, 32_000),
    ),
    "blackjax svgd": (blackjax_svgd, "svgd", 8, (0.03, 0.1, 0.3), (100, 400)),
}


def _on_every_core(peer: Peer, X: np.ndarray, y: np.ndarray) -> Callable[..., list[np.ndarray]]:
    program = jax.jit(jax.vmap(peer, (None, None, 0, 0, 0)))
    keys = jax.random.split(jax.random.key(0), len(X))
    shares = [s for s in np.array_split(np.arange(len(X)), cores()) if len(s)]
    inputs = [(keys[s], jnp.asarray(X[s], "float32"), jnp.asarray(y[s], "float32")) for s in shares]

    def run(rate: float, steps: int) -> list[np.ndarray]:
        with ThreadPoolExecutor(len(inputs)) as pool:
            parts = pool.map(lambda each: jax.device_get(program(rate, steps, *each)), inputs)
            return [np.concatenate(moment) for moment in zip(*parts, strict=True)]

    run(0.01, 1)
    return run


def variational(options: Options) -> list[Row]:
    X, y = problems.logistic(options.count(1000), n=100, k=8, correlation=0.7)
    truth = fit(X[:JUDGED], y[:JUDGED], **LOGISTIC, method=LONG_NUTS)
    ours = {}
    for name, method in DEFAULTS.items():
        call = partial(fit, X, y, **LOGISTIC, method=method())
        post, first = timed(call)
        row = {"name": f"bayesjax {name}", "problems": len(X), "first_call_seconds": first}
        row |= closeness(post.coef.mean[:JUDGED], post.coef.sd[:JUDGED], truth)
        ours[name] = row | {"seconds": best_time(call, options.repeats)}
        ours[name]["passed"] = row["share_close"] >= 0.99
    rows = list(ours.values())
    for name, (peer, route, standard, rates, budgets) in PEERS.items():
        if not options.wants(name):
            continue
        few = options.sample(standard, len(truth))
        run = _on_every_core(peer, X[:few], y[:few])
        for steps in (options.size(budget) for budget in budgets):
            tried = []
            for rate in rates:
                moments, seconds = timed(partial(run, rate, steps))
                row = {"name": name, "problems": few, "rate": rate, "steps": steps}
                tried.append(row | closeness(*moments, truth) | {"seconds": seconds})
            best = min(
                tried, key=lambda r: (-r["share_close"], r["mean_error_99"] + r["sd_error_99"])
            )
            if best["share_close"] >= 0.99:
                break
        if best["share_close"] >= 0.99:  # a peer that never gets there has no ratio
            best["speedup"] = best["seconds"] / few * len(X) / ours[route]["seconds"]
        rows.append(best | {"reached": best["share_close"] >= 0.99})
    return rows
