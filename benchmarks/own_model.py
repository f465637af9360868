"""A dose-response curve for each of 200 subjects, by `fit_model` and by a loop over NUTS."""

import hashlib
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

import bayesjax as bj
from benchmarks.options import Options
from benchmarks.peer_processes import run_jax_peer
from benchmarks.sampler_peers import Sampler
from benchmarks.timing import Row, best_time, timed

SITES = "base", "emax", "ed50", "sigma"
JUDGED = 64  # subjects that the peer runs, and that have a long run to be judged against
LONG_RUN = 1000, 20_000
# NUTS's warm-up and draws in one chain, which is its cheapest way to a number of draws.
BUDGETS = (200, 500), (200, 1000), (300, 2000), (300, 4000), (500, 8000), (500, 16_000)


def emax(dose: Any, response: Any = None, used: Any = True) -> None:
    base = numpyro.sample("base", dist.Normal(0.0, 5.0))
    top = numpyro.sample("emax", dist.Normal(10.0, 10.0))
    ed50 = numpyro.sample("ed50", dist.LogNormal(2.0, 1.0))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    mean = base + top * dose / (ed50 + dose)
    numpyro.sample("response", dist.Normal(mean, sigma).mask(used), obs=response)


def subjects(count: int, least: int, most: int) -> pd.DataFrame:
    rng = np.random.default_rng(least)
    subject = np.repeat(np.arange(count), rng.integers(least, most + 1, count))
    dose = rng.choice([0, 1, 3, 10, 30, 100], len(subject)).astype(float)
    base, top, log_ed50 = rng.normal([0, 10, 2], [1, 2, 0.5], (count, 3))[subject].T
    response = rng.normal(base + top * dose / (np.exp(log_ed50) + dose))
    return pd.DataFrame({"subject": subject, "dose": dose, "response": response})


def nuts_loop(budget: tuple[int, int], _: str, dose: Any, response: Any, chains: int) -> Sampler:
    """Padded and masked, with `MCMC.run` under `jit`, so that it compiles once."""

    def one(key: jax.Array, dose: jax.Array, response: jax.Array) -> jax.Array:
        kernel = NUTS(emax, dense_mass=True)
        mcmc = MCMC(kernel, num_warmup=budget[0], num_samples=budget[1], progress_bar=False)
        mcmc.run(key, jnp.nan_to_num(dose), jnp.nan_to_num(response), jnp.isfinite(dose))
        return jnp.stack([mcmc.get_samples()[name] for name in SITES], -1)

    keys = jax.random.split(jax.random.key(budget[1]), len(dose))
    inputs = list(zip(keys, *(jnp.asarray(a, jnp.float32) for a in (dose, response)), strict=True))
    program = jax.jit(one).lower(*inputs[0]).compile()
    return lambda: np.stack([program(*each) for each in inputs])


def _truth(dose: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The means and sds of a long run, which is kept."""
    digest = hashlib.sha256(dose.tobytes() + response.tobytes()).hexdigest()[:16]
    if not (file := Path("results", "references", f"dose-{digest}.npy")).exists():
        draws = run_jax_peer(partial(nuts_loop, LONG_RUN), "", dose, response, 1, 1)[0]
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, [draws.mean(1), draws.std(1)])
    return np.load(file)


def _share_close(mean: np.ndarray, sd: np.ndarray, truth: np.ndarray) -> float:
    errors = (mean - truth[0]) / truth[1], sd / truth[1] - 1
    return float(np.all(np.abs(errors) <= 0.1, axis=(0, 2)).mean())


def _race(table: pd.DataFrame, name: str, options: Options) -> list[Row]:
    def ours() -> pd.DataFrame:
        with warnings.catch_warnings(action="ignore", category=bj.StatusWarning):
            return bj.fit_model(emax, table, by="subject").summary()

    wide = table.set_index(["subject", table.groupby("subject").cumcount()]).unstack()
    few = options.sample(JUDGED, len(wide))
    padded = wide.dose.to_numpy()[:few], wide.response.to_numpy()[:few]
    truth = _truth(*padded)
    summary, first = timed(ours)
    own = {"name": name, "seconds": best_time(ours, options.repeats), "first_call_seconds": first}
    each = summary[:: len(SITES)]
    own |= {"share_ok": float(np.mean(each.status == "ok"))}
    own["stages"] = np.bincount(each.stage, minlength=4)[1:].tolist()
    moments = (
        summary[column].to_numpy().reshape(-1, len(SITES))[:few] for column in ("mean", "sd")
    )
    own["share_close"] = _share_close(*moments, truth)
    for budget in BUDGETS if options.wants("numpyro") else ():
        draws, row = run_jax_peer(partial(nuts_loop, budget), "", *padded, 1, 2)
        close = _share_close(draws.mean(1), draws.std(1), truth)
        if close >= own["share_close"]:
            row |= {"problems": few, "share_close": close}
            row["speedup"] = row["seconds"] * len(wide) / few / own["seconds"]
            return [own, {"name": "numpyro loop", "budget": budget} | row]
    return [own]


def dose_response(options: Options) -> list[Row]:
    return _race(subjects(options.count(200), 8, 24), "8 to 24 points", options) + _race(
        subjects(options.count(200), 30, 100), "30 to 100 points", options
    )
