"""A small result of each kind, and what is read from it.

`python -m tests.storage.kinds` saves them under `formats/`, once for each new format version.
"""

from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesjax as bj
from bayesjax.storage.schema import VERSION
from tests.support import dense
from tests.support.data import quietly, regressions

FORMATS = Path(__file__).with_name("formats")
X, Y, W = regressions(n=400)
TABLE = pd.DataFrame(
    {
        "shop": np.repeat(["007", "7", "서울"], 40),
        "kind": np.tile(["a", "b"], 60),
        "day": pd.date_range("2024-01-01", periods=120),
        "x": X[0, :120, 1],
        "y": Y[0, :120],
        "w": W[0, :120],
    }
)


def by(method):
    return lambda: bj.fit(X, Y, dense.prior("conjugate"), method=method, weights=W)


def coin(heads):
    numpyro.sample("heads", dist.Binomial(20, numpyro.sample("p", dist.Beta(1, 1))), obs=heads)


def line(x, y):
    numpyro.sample("y", dist.Normal(numpyro.sample("p", dist.Normal(0, 3)) * x), obs=y)


def independent():
    sigma = dist.FoldedDistribution(dist.StudentT(3.0, 0.0, 2.0))
    return bj.fit(X, Y, bj.Independent([None, dist.Normal(0, 2), dist.Normal(1, 3)], sigma))


KINDS = {
    "conjugate": by(bj.Exact()),
    "zellner": lambda: bj.fit(X[0], Y, bj.Zellner()),
    "quadrature": independent,
    "pooled": lambda: bj.fit(X, Y, bj.Pooled(coef=False)),
    "ols": lambda: bj.ols(X, Y),
    "laplace": by(bj.Laplace()),
    "hmc": by(bj.HMC(keep=4)),
    "nuts": by(bj.NUTS(keep=4)),
    "mcmc": by(bj.MCMC(keep=4)),
    "svi": by(bj.SVI()),
    "svgd": by(bj.SVGD()),
    "model": lambda: bj.fit_model(coin, {"heads": [3, 17]}, bj.HMC(num_draws=20)),
    "proportion": lambda: bj.beta_binomial([3, 5, 9], 20, prior=bj.Pooled()),
    "table": lambda: bj.fit_table(
        "y ~ ns(x, 3) + kind + center(day)", TABLE, by="shop", weights="w"
    ),
    "table-pooled-logistic": lambda: bj.fit_table(
        "I(y > x) ~ x", TABLE, by="shop", family="bernoulli", prior=bj.Pooled(), method=bj.Laplace()
    ),
    "weak": lambda: bj.fit(X, Y, bj.Weak()),
    "student": lambda: bj.fit(X, Y, family=bj.StudentT(3), method=bj.Laplace()),
    "counts": lambda: bj.fit(
        X,
        np.round(np.abs(Y)),
        bj.Independent(dist.StudentT(4.0, 0.0, 2.0), dispersion=dist.Gamma(2.0, 0.1)),
        "negative_binomial",
        bj.HMC(num_draws=30),
    ),
    "table-pooled": lambda: bj.fit_table("y ~ x", TABLE, by="shop", prior=bj.Pooled(coef=False)),
}
SINCE_2 = {
    "known-noise": lambda: bj.fit(
        X, Y, bj.Independent(dist.MultivariateNormal(np.zeros(3), np.eye(3))), bj.Gaussian(2.0)
    ),
    "auto": lambda: bj.fit(X[:, :12], np.round(np.abs(Y[:, :12])), family="negative_binomial"),
    "horseshoe": lambda: bj.fit(X, Y, bj.Horseshoe(), method=bj.HMC(num_draws=30)),
    "table-ordinal": lambda: bj.fit_table(
        "I((y > 0) + (y > 1)) ~ x + kind", TABLE, family="ordinal", method=bj.Laplace()
    ),
    "table-model": lambda: bj.fit_model(line, TABLE, bj.HMC(num_draws=20), by="shop"),
    "table-over-time": lambda: bj.fit_table("y ~ x", TABLE, "shop", time="day", window="20d"),
    "dispersions": lambda: bj.fit(
        X, np.round(np.abs(Y)), bj.Pooled(coef=False), "negative_binomial", bj.Laplace()
    ),
    "table-sigma": lambda: bj.fit_table("y ~ x", TABLE, sigma="~ kind", method=bj.Laplace()),
    "table-multilevel": lambda: bj.fit_table(
        "y ~ x + (1 | kind)", TABLE[:-10], by="shop", method=bj.Importance(256)
    ),
    "table-multilevel-logistic": lambda: bj.fit_table(
        "I(y > x) ~ x + (1 | shop) + (1 | kind)",
        TABLE,
        family="bernoulli",
        method=bj.Importance(256),
    ),
}
SINCE_3 = {
    "ep": lambda: bj.fit(X[:, :40], np.round(np.abs(Y[:, :40])), None, "poisson", bj.EP()),
    "stages": lambda: bj.fit(
        X[:2, :32],
        [Y[0, :32] > 0, X[1, :32, 1] > 0],
        bj.Independent(dist.Normal(0, 30)),
        "bernoulli",
    ),
}


def kinds_of(version):
    return KINDS | (SINCE_2 if version >= 2 else {}) | (SINCE_3 if version >= 3 else {})


def readings(result, updated=True):
    """Numbers that between them depend on everything that a result holds. An update's are last."""
    if isinstance(result, bj.TableFit):
        frames = [result.summary(), result.predict(TABLE[::7]).iloc[:, :5]]
        if updated and result.posterior.method == bj.Exact() and not result.spec.timing:
            frames.append(result.update(TABLE[::3]).summary())
        found = [frame.select_dtypes("number").to_numpy(float) for frame in frames]
    elif isinstance(result, bj.ModelFit):
        found = [result.summary().select_dtypes("number").to_numpy(float)]
    elif hasattr(result, "stderr"):
        found = [result.coef, *result.interval()]
    elif hasattr(result, "successes"):
        found = [*result.interval(), *([result.update(1, 2).mean] if updated else [])]
    elif getattr(result, "family", None) is None:
        found = [result.sites["p"].mean, result.draws["p"]]
    else:
        new, own = result.predict(X[0, :5], weights=W[0, :5]), result.sigma or result.dispersion
        found = [*result.coef.interval(), result.coef.cov, (own or result.coef).sd, result.n]
        found += [new.mean, new.epistemic_var, new.aleatoric_var]
        if getattr(result.method, "keep", None) is None:
            found += [*new.interval(), new.log_prob(np.arange(5))]
        if updated and result.method == bj.Exact():
            more = result.update(X[:, :9], Y[:, :9], weights=W[:, :9])
            found += [more.coef.mean, more.coef.sd]
    return np.concatenate([np.ravel(each) for each in found])


if __name__ == "__main__":
    folder = FORMATS / str(VERSION)
    folder.mkdir(exist_ok=True)
    files = {name: folder / f"{name}.bjx" for name in kinds_of(VERSION)}
    for name, make in kinds_of(VERSION).items():
        if not files[name].exists():
            quietly(make).save(files[name])
    found = {name: quietly(readings, bj.load(file)) for name, file in files.items()}
    np.savez(folder / "readings.npz", **found)
