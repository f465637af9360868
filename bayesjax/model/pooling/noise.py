"""A population of noise variances, which is scaled inverse chi-squared."""

import jax.numpy as jnp
import numpy as np

from bayesjax.model.pooling.target import Pool
from bayesjax.model.target import Affine
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import static, struct
from bayesjax.numerics.special import STIRLING_SHIFT, log_ways

LOG_DF_PRIOR = (2.3, 1.0)  # Normal
LOG_SCALE_SD = 2.5  # Normal, about the groups' median residual sd
LEAST_KEPT = 0.25  # of the draws' least df and sum of squares, in a group's own prior


@struct
class Residual:
    """A likelihood of tau^(df / 2) exp(-tau rss / 2), for the noise's precision tau."""

    rss: Array
    df: Array

    def log_evidence(self, df: Array, variance: Array) -> Array:
        """Under a population's draws, which lie along a last axis."""
        (rss, own), half = (a[..., None] / 2 for a in (self.rss, self.df)), df / 2
        half, variance = (a[(None,) * self.rss.ndim] for a in (half, variance))
        ratio = log_ways(half, own) + own * (jnp.log(own + STIRLING_SHIFT) - 1)
        rate = half * variance
        return ratio - (half + own) * jnp.log1p(rss / rate) - own * jnp.log(rate)

    def own_prior(self, dfs: Array, scales: Array, weights: Array) -> tuple[Array, Array]:
        """The one df and scale that give one group the mean and variance of tau that all do."""
        shape, rate = (dfs + self.df) / 2, (dfs * scales**2 + self.rss) / 2
        mean = weights @ (shape / rate)
        variance = weights @ (shape / rate**2 + (shape / rate - mean) ** 2)
        df = jnp.maximum(2 * mean**2 / variance - self.df, LEAST_KEPT * dfs.min())
        squares = jnp.maximum(
            (df + self.df) / mean - self.rss, LEAST_KEPT * jnp.min(dfs * scales**2)
        )
        return df, jnp.sqrt(squares / df)


@struct
class NoisePool(Pool):
    """Its natural parameters are 1 / df and the log of the scale."""

    typical: Array
    count: Array  # of the groups
    least_df: float = static(default=0.0)

    def start(self) -> tuple[Affine, Array]:
        widths = np.array([3.0, 1.0]) / np.sqrt(self.count + 9)
        return Affine(np.array([LOG_DF_PRIOR[0], 0.0]), np.diag(widths)), np.ones(2)

    def natural(self, u: Array) -> tuple[Array, Array]:
        squares = ((u[0] - LOG_DF_PRIOR[0]) / LOG_DF_PRIOR[1]) ** 2 + (u[1] / LOG_SCALE_SD) ** 2
        return jnp.stack(
            [1 / (jnp.exp(u[0]) + self.least_df), u[1] + jnp.log(self.typical)]
        ), -squares / 2

    def evidence(self, groups: Residual, natural: Array) -> tuple[Array, Array]:
        found = groups.log_evidence(1 / natural[0], jnp.exp(2 * natural[1]))
        return found, -found
