"""Learn the Beta that a batch's proportions come from.

Its parameters are the logit m of its mean and its spread t on the logit scale, t^2 = 1/a + 1/b,
whose priors suit rare events as well as common ones.
"""

import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from bayesjax.model.pooling.checks import proportion_status
from bayesjax.model.pooling.target import Pool
from bayesjax.model.target import Affine
from bayesjax.numerics.arrays import Array, is_traced, namespace
from bayesjax.numerics.pytree import settings, struct
from bayesjax.numerics.special import log_ways
from bayesjax.routes.pooling.population import Search, one
from bayesjax.storage.schema import saved_as

# m ~ Normal(0, 3), and t ~ LogNormal(log 0.4, 1.25), which has 95% between 0.03 and 4.6.
LOGIT_SD, SPREAD_MEDIAN, LOG_SPREAD_SD = 3.0, 0.4, 1.25


@struct
class BetaPool(Pool):
    """Its coordinates are standard Normal under the prior. Its natural parameters are m and t^2."""

    guess: Array  # of m
    count: Array

    def start(self) -> tuple[Affine, Array]:
        frame = Affine(np.array([self.guess / LOGIT_SD, 0]), np.eye(2) / np.sqrt(self.count))
        return frame, np.full(2, 0.5)

    def natural(self, u: Array) -> tuple[Array, Array]:
        spread = SPREAD_MEDIAN * jnp.exp(LOG_SPREAD_SD * u[1])
        return jnp.stack([LOGIT_SD * u[0], spread**2]), -(u[0] ** 2 + u[1] ** 2) / 2

    def evidence(self, groups: tuple[Array, Array], natural: Array) -> tuple[Array, Array]:
        (a, b), (s, n) = _shapes(natural[:, None]), (each[:, None] for each in groups)
        found = log_ways(a, s) + log_ways(b, n - s) - log_ways(a + b, n)
        return found, (s - n * a / (a + b)) ** 2 / (n * (a + b + n))


def _shapes(natural: Array) -> tuple[Array, Array]:
    xp = namespace(natural)
    return (1 + xp.exp(natural[0])) / natural[1], (1 + xp.exp(-natural[0])) / natural[1]


@saved_as("learnt_beta")
@settings
class LearntBeta:
    """Marks a posterior whose prior is pooled, and learns it again after an update."""

    def __call__(self, successes: Array, trials: Array) -> tuple[np.ndarray, np.ndarray, Array]:
        return _learn(successes, trials)


def _learn(successes: Array, trials: Array) -> tuple[np.ndarray, np.ndarray, Array]:
    """Draws of a and b, given the summed evidence of screened counts, and each count's status."""
    if is_traced(successes, trials):
        raise ValueError("Pooled learns from the whole batch, so call it outside jit and vmap")
    successes, trials = (np.asarray(a, np.float64) for a in (successes, trials))
    s, n = successes[trials > 0], trials[trials > 0]
    if len(n) < 2:
        raise ValueError(
            f"Pooled needs 2 or more problems with valid trials, not {len(n)}; give a and b"
        )

    search = Search.of(BetaPool(logit((s.sum() + 0.5) / (n.sum() + 1)), np.float64(len(n))))
    settled, (u, passed) = search.settle((s, n)), search.draws(len(n), single=False)
    a, b = _shapes(one(BetaPool.natural, search.pool, u)[0])
    mean = (np.median(a) + successes) / (np.median(a) + np.median(b) + trials)
    return a, b, proportion_status(successes, trials, mean, settled and passed)
