"""Problems that are far from Normal, in every family, and long runs that say what is true."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy.special import expit

import bayesjax as bj
from benchmarks import problems
from benchmarks.routes import fit

CACHE = Path("results/references")
ROWS = (8, 12, 20, 40)
# Of the wider problems: the family, n, k, and how many there are for each thousand narrow ones.
WIDE = (("bernoulli", 80, 8, 400), ("poisson", 100, 16, 150), ("bernoulli", 400, 64, 50))
# Of each thousand. A third of these have funnels that defeat every chain, at seconds a problem.
HETEROSCEDASTIC = 400
# With this many effective draws, a reference's own error in an interval's end is 0.05 sd.
LEAST_ESS = 3000
# Leapfrog steps, draws and the acceptance rate: for all, and then for those that are not sound.
REFERENCE_RUNS = ((8, 3000, 0.93), (30, 8000, 0.99))


@dataclass(frozen=True)
class Hard:
    name: str
    X: np.ndarray
    y: np.ndarray
    columns: dict[str, np.ndarray]
    model: dict[str, Any]

    def fit(self, method: Any, where: Any = slice(None), key: int = 0) -> Any:
        columns = {name: column[where] for name, column in self.columns.items()}
        return fit(self.X[where], self.y[where], method=method, key=key, **columns, **self.model)


def predictors(rng: np.random.Generator, count: int, n: int, k: int) -> tuple[np.ndarray, ...]:
    """Strong correlation, a row of high leverage, large effects and rare events, all mixed."""
    X = np.concatenate([problems.design(rng, (count, n, k), c) for c in (0.0, 0.9, 0.99)])
    X = X[rng.permutation(len(X))[:count]]
    X[rng.random(count) < 0.25, 0, 1:] *= 8
    coef = (
        rng.standard_normal((count, k)) * rng.choice([0.5, 1.5, 4.0], (count, 1)) * (3 / k) ** 0.5
    )
    rare = np.where(rng.random((count, 1)) < 0.25, -3.0, 0.0)
    return X, np.einsum("pnk,pk->pn", X, coef), rare


def _responses(rng: np.random.Generator, eta: np.ndarray, rare: np.ndarray) -> dict[str, Any]:
    """By family. A third of the negative binomial problems have no overdispersion."""
    shape, phi = eta.shape, rng.choice([0.7, 5.0, 1e6], (len(eta), 1))
    rate = np.exp(np.clip(eta / 3, -6, 6) + rare + 1)
    share, spread = expit(np.clip(eta / 3 + rare / 2, -4, 4)), np.minimum(3 * phi, 200)
    return {
        "bernoulli": rng.binomial(1, expit(eta + rare)),
        "binomial": rng.binomial(5, expit(eta + rare)),
        "poisson": rng.poisson(rate),
        "negative_binomial": rng.poisson(3 * rate * rng.gamma(phi, 1 / phi, shape)),
        "gamma": rate * rng.gamma(spread / 3, 3 / spread, shape),
        "beta": np.clip(rng.beta(share * spread, (1 - share) * spread), 1e-6, 1 - 1e-6),
        "ordinal": np.digitize(eta + rare + rng.logistic(size=shape), [-1.5, 0, 1.5]),
        "student_t": eta + rng.standard_t(2, shape),
        "gaussian": eta + rng.standard_normal(shape),
        "heteroscedastic": eta + rng.standard_normal(shape),
    }


def hard_problems(count: int, seed: int) -> Iterator[Hard]:
    """`count` of each family with k = 4 and 8 to 40 rows, and then the wider ones."""
    rng, n = np.random.default_rng(seed), max(ROWS)
    X, eta, rare = predictors(rng, count, n, 4)
    rows = {"weights": np.arange(n) < rng.choice(ROWS, (count, 1))}
    heavy = bj.Independent(dist.StudentT(4.0, 0.0, 3.0))
    for name, y in _responses(rng, eta, rare).items():
        design, columns, model = X, rows, {"family": name}
        if name == "binomial":
            columns, model = rows | {"trials": np.full(y.shape, 5)}, model | {"prior": heavy}
        elif name == "gaussian":
            model["prior"] = heavy
        elif name == "ordinal":
            design, model = X[..., 1:], {"family": bj.Ordinal(levels=range(4))}
        elif name == "heteroscedastic":
            design, model = X[..., [0, 1, 2, 0, 3]], {"family": bj.Heteroscedastic(2)}
            some = slice(-(-count * HETEROSCEDASTIC // 1000))
            design, y, columns = design[some], y[some], {"weights": rows["weights"][some]}
        yield Hard(name, design, y.astype(float), columns, model)
    for family, n, k, share in WIDE:
        X, eta, rare = predictors(rng, max(count * share // 1000, 1), n, k)
        y = _responses(rng, eta, rare)[family].astype(float)
        yield Hard(f"{family}, k = {k}", X, y, {}, {"family": family})


def readings(post: Any) -> np.ndarray:
    """`(4, problems, parameters)`: means, sds and the ends of 95% intervals."""
    return post.gathered(lambda m: np.stack([m.mean, m.sd, *m.interval()]))


def truth(hard: Hard) -> np.ndarray:
    """`readings` of long runs of HMC, kept on disk. They are NaN where those were not sound."""
    described = repr((hard.name, REFERENCE_RUNS, LEAST_ESS)).encode()
    file = (
        CACHE / f"{hashlib.sha256(described + hard.X.tobytes() + hard.y.tobytes()).hexdigest()}.npy"
    )
    if file.exists():
        return np.load(file)
    waiting, found = np.arange(len(hard.y)), None
    for steps, draws, accept in REFERENCE_RUNS:
        settings = {"num_warmup": draws // 4, "num_draws": draws, "target_accept": accept}
        post = hard.fit(bj.HMC(num_steps=steps, adapt_metric=True, keep=0, **settings), waiting, 99)
        checks = post.diagnostics
        sound = post.ok & (np.minimum(checks.ess_bulk, checks.ess_tail).min(-1) >= LEAST_ESS)
        found = np.full_like(readings(post), np.nan) if found is None else found
        found[:, waiting[sound]], waiting = readings(post)[:, sound], waiting[~sound]
        if not len(waiting):
            break
    CACHE.mkdir(parents=True, exist_ok=True)
    np.save(file, found)
    return found
