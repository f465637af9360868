"""A multilevel model written out in NumPyro, non-centred, with the default priors of the docs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

import bayesjax as bj

Factor = tuple[Any, Any]  # Z, whose first column is 1, and the index


@dataclass(frozen=True)
class Model:
    """`X` has an intercept first. `y` may have a leading axis over problems."""

    X: np.ndarray
    y: np.ndarray
    factors: Sequence[Factor]
    family: str = "gaussian"
    centred: bool = False  # for one Z that is X, which suits NUTS if the levels have many rows
    levels: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(int(i.max()) + 1 for _, i in self.factors))

    @property
    def varying(self) -> list[Any]:
        return [bj.Varying(Z, index) for Z, index in self.factors]

    def fit(self, **options: Any) -> Any:
        return bj.fit(self.X, self.y, family=self.family, varying=self.varying, **options)


def _real(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    data = pd.read_csv(folder / "real" / f"{name}.csv")
    return data, np.ones((len(data), 1))


def _index(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, sort=True)[0]


def election88(folder: Path) -> Model:
    data, ones = _real(folder, "election88")
    X = np.column_stack([ones, data[["black", "female", "v_prev_full"]]])
    factors = [(ones, _index(data[name])) for name in ("state", "age", "edu")]
    return Model(X, data.y.to_numpy(float), factors, "bernoulli")


def epilepsy(folder: Path) -> Model:
    data, ones = _real(folder, "epilepsy")
    X = np.column_stack([ones, data.treatment, np.log(data[["baseline", "age"]]), data.visit])
    return Model(
        X, data.seizures.to_numpy(float), [(X[:, [0, 4]], _index(data.patient))], "poisson"
    )


def gapminder(folder: Path) -> Model:
    data, ones = _real(folder, "gapminder")
    X = np.column_stack([ones, data.year])
    return Model(X, data.lifeExp.to_numpy(), [(X, _index(data.country))], centred=True)


def _standard(X: np.ndarray) -> np.ndarray:
    """`X @` this has an intercept, and then columns of mean 0 and sd 1."""
    axes = np.diag([1, *1 / X[:, 1:].std(0)])
    axes[0, 1:] = -X[:, 1:].mean(0) / X[:, 1:].std(0)
    return axes


def density(model: Model, y: jax.Array) -> None:
    """Its site `all` has the parameters of a summary, and then every factor's effects."""
    level, unit = 0.0, 1.0
    if model.family in ("gaussian", "student_t"):
        level, unit = y.mean(), y.std()
    elif model.family in ("poisson", "negative_binomial"):
        level = jnp.log((y.sum() + 0.5) / len(y))
    axes = _standard(model.X)
    standard = numpyro.sample("coef", dist.Normal(0, 2.5).expand([len(axes)]).to_event(1))
    coef = (unit * standard).at[0].add(level)
    eta, sds, cors, effects = (model.X @ axes) @ coef, [], [], []
    for f, ((Z, index), count) in enumerate(zip(model.factors, model.levels, strict=True)):
        q, own = Z.shape[1], _standard(Z)
        root = jnp.diag(numpyro.sample(f"sd{f}", dist.Exponential(1.0).expand([q]).to_event(1)))
        root = root @ numpyro.sample(f"cor{f}", dist.LKJCholesky(q, 2.0)) if q > 1 else root
        if model.centred:
            each = dist.MultivariateNormal(standard, scale_tril=root)
            u = unit * (numpyro.sample(f"u{f}", each.expand([count]).to_event(1)) - standard[None])
        else:
            u = (
                unit
                * numpyro.sample(f"u{f}", dist.Normal().expand([count, q]).to_event(2))
                @ root.T
            )
        eta += jnp.sum((Z @ own) * u[index], axis=1)
        cov = unit**2 * (own @ root) @ (own @ root).T
        sds.append(sd := jnp.sqrt(jnp.diagonal(cov)))
        cors += [(cov[a, b] / (sd[a] * sd[b]))[None] for a, b in combinations(range(q), 2)]
        effects.append((u @ own.T).ravel())
    extra = jnp.zeros(0)
    if model.family in ("gaussian", "student_t"):
        extra = unit * numpyro.sample("sigma", dist.Exponential(1.0))[None]
    elif model.family == "negative_binomial":
        extra = numpyro.sample("dispersion", dist.LogNormal(2.0, 2.0))[None]
    response = {
        "gaussian": lambda: dist.Normal(eta, extra),
        "student_t": lambda: dist.StudentT(4.0, eta, extra),
        "bernoulli": lambda: dist.Bernoulli(logits=eta),
        "poisson": lambda: dist.Poisson(jnp.exp(eta)),
        "negative_binomial": lambda: dist.NegativeBinomial2(jnp.exp(eta), extra),
    }[model.family]()
    numpyro.sample("y", response, obs=y)
    numpyro.deterministic("all", jnp.concatenate([axes @ coef, extra, *sds, *cors, *effects]))


def sampler(model: Model, draws: int, warmup: int = 1000, accept: float = 0.9) -> Any:
    """A compiled function from a key and one problem's `y` to a chain, `(draws, parameters)`."""

    def chain(key: jax.Array, y: jax.Array) -> jax.Array:
        kernel = NUTS(partial(density, model), target_accept_prob=accept)
        mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, y)
        return mcmc.get_samples()["all"]

    return jax.jit(chain)


def estimates(post: Any) -> tuple[np.ndarray, np.ndarray]:
    """Means and sds, in the order of the site `all`."""
    effects = [post.effects(f) for f in range(len(post.prior.groupings))]

    def joined(name: str) -> np.ndarray:
        own = (getattr(each, name).reshape(*post.shape, -1) for each in effects)
        return np.concatenate([post.gathered(lambda each: getattr(each, name)), *own], axis=-1)

    return joined("mean"), joined("sd")


def errors(
    mean: np.ndarray, sd: np.ndarray, chain: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each parameter's error in its mean, in sds, and in its sd; and the chain's least ESS."""
    chain = np.asarray(chain, float)
    least = float(np.min(effective_sample_size(chain[None])))
    return abs(mean - chain.mean(0)) / chain.std(0), abs(sd / chain.std(0) - 1), least
