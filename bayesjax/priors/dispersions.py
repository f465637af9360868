"""The prior that a batch of negative binomial problems leaves for each one's dispersion."""

import math

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import struct
from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, Scales
from bayesjax.priors.weak import WIDTH
from bayesjax.storage.schema import saved_as

# The tails are heavy, so that a problem whose own rows set it apart from the trend keeps its noise.
DF = 5.0
LOG_CONSTANT = math.lgamma((DF + 1) / 2) - math.lgamma(DF / 2) - math.log(DF * math.pi) / 2


@struct
class LogStudent:
    """exp(loc + scale t); shaped like a NumPyro distribution."""

    loc: Array
    scale: Array
    support = dist.constraints.positive

    def log_prob(self, x: Array) -> Array:
        z = (jnp.log(x) - self.loc) / self.scale
        return LOG_CONSTANT - (DF + 1) / 2 * jnp.log1p(z**2 / DF) - jnp.log(self.scale * x)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> Array:
        return jnp.exp(self.loc + self.scale * jax.random.t(key, DF, shape))


@saved_as("dispersion_trend")
class DispersionTrend(Prior, listed=False):
    """`Weak` coefficients, and log dispersion ~ log `trend` + `scale` t(5), by `mean_count`."""

    is_normal = True
    follows_rows = True
    pools_noise = True
    mean_count: Array
    trend: Array
    scale: Array

    def density(self, scales: Scales) -> Density:
        return scales.normal(WIDTH, dispersion=LogStudent(jnp.log(self.trend), self.scale))
