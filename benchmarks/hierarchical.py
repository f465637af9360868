"""Simulated populations of small groups, and the full hierarchical model in NumPyro."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy.special import expit

from benchmarks import problems

MOST_ROWS = 30
MEAN = np.array([0.5, 1.0, -0.5])
SD = np.array([1.0, 0.5, 0.0])  # the last coefficient is the same in every group
CORRELATION = 0.4  # of the first two
NOISE_DF = 8


@dataclass(frozen=True)
class Groups:
    """Padded to `(groups, MOST_ROWS)`, with NaN in `y`."""

    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray

    def flat(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each real row's group, predictors and response."""
        real = ~np.isnan(self.y)
        return np.nonzero(real)[0], self.X[real], self.y[real]


def simulate(count: int, family: str, seed: int, sd: np.ndarray = SD) -> Groups:
    rng = np.random.default_rng(seed)
    X, z = problems.design(rng, (count, MOST_ROWS, 3)), rng.standard_normal((count, 3))
    z[:, 1] = CORRELATION * z[:, 0] + np.sqrt(1 - CORRELATION**2) * z[:, 1]
    coef = MEAN + sd * z
    eta = np.einsum("gnk,gk->gn", X, coef)
    sigma = np.sqrt(NOISE_DF / rng.chisquare(NOISE_DF, (count, 1)))
    y = rng.normal(eta, sigma) if family == "gaussian" else rng.binomial(1, expit(eta))
    used = np.arange(MOST_ROWS) < rng.integers(1, MOST_ROWS + 1, (count, 1))
    return Groups(X, np.where(used, y, np.nan), coef)


def model(
    group: jax.Array, X: jax.Array, y: jax.Array, count: int, family: str, centred: bool
) -> None:
    """With textbook weak priors, for columns and a response of about unit scale."""
    k = X.shape[1]
    mean = numpyro.sample("mean", dist.Normal(0, 10).expand([k]).to_event(1))
    sd = numpyro.sample("sd", dist.HalfCauchy(1.0).expand([k]).to_event(1))
    root = sd[:, None] * numpyro.sample("correlation", dist.LKJCholesky(k, 2.0))
    if centred:
        coef = numpyro.sample(
            "coef", dist.MultivariateNormal(mean, scale_tril=root).expand([count])
        )
    else:
        z = numpyro.sample("z", dist.Normal().expand([count, k]))
        coef = numpyro.deterministic("coef", mean[None] + z @ root.T)
    eta = jnp.sum(X * coef[group], axis=1)
    if family == "gaussian":
        df = numpyro.sample("df", dist.Gamma(2.0, 0.1))
        scale = numpyro.sample("scale", dist.HalfCauchy(1.0))
        variance = numpyro.sample(
            "variance", dist.InverseGamma(df / 2, df * scale**2 / 2).expand([count])
        )
        response = dist.Normal(eta, jnp.sqrt(variance)[group])
    else:
        response = dist.Bernoulli(logits=eta)
    used = ~jnp.isnan(y)
    numpyro.sample("y", response.mask(used), obs=jnp.where(used, y, 0))


@partial(jax.jit, static_argnames=("count", "family", "centred", "draws"))
def sample(
    group: jax.Array,
    X: jax.Array,
    y: jax.Array,
    count: int,
    family: str = "gaussian",
    centred: bool = False,
    draws: int = 1000,
) -> jax.Array:
    """One chain of the groups' coefficients, `(draws, groups, k)`, after 1,000 warm-up steps."""
    kernel = NUTS(partial(model, count=count, family=family, centred=centred))
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0), group, X, y)
    return mcmc.get_samples()["coef"]


def sample_padded(groups: Groups, family: str) -> np.ndarray:
    """Keeps the padding, so that every population of one size shares a program."""
    count = len(groups.y)
    index = np.repeat(np.arange(count), MOST_ROWS)
    return np.asarray(sample(index, groups.X.reshape(-1, 3), groups.y.ravel(), count, family))
