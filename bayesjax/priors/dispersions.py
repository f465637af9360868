"""The prior that a batch of negative binomial problems leaves for each one's dispersion."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.deferred import dist
from bayesjax.numerics.pytree import struct
from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, Scales
from bayesjax.priors.weak import WIDTH
from bayesjax.storage.schema import saved_as

# Below the trend the tail is a Student t's, so that a problem whose rows show more noise than the
# rest keeps it. Where the likelihood is flat, such a tail would leave no moments: that is so above
# the trend, and on both sides with a mean count under this.
DF, LEAST_HEAVY_COUNT = 5.0, 1.0
# The area under each half, for a height of 1.
NORMAL_HALF = math.sqrt(math.pi / 2)
STUDENT_HALF = math.sqrt(DF * math.pi) * math.gamma(DF / 2) / math.gamma((DF + 1) / 2) / 2


def log_height(z: Array, heavy: Array) -> Array:
    xp = namespace(z)
    return xp.where(heavy & (z < 0), -(DF + 1) / 2 * xp.log1p(z**2 / DF), -(z**2) / 2)


@struct
class AboutTrend:
    """exp(loc + scale z); shaped like a NumPyro distribution."""

    loc: Array
    scale: Array
    heavy: Array

    @property
    def support(self) -> Any:
        return dist.constraints.positive

    def log_prob(self, x: Array) -> Array:
        area = NORMAL_HALF + jnp.where(self.heavy, STUDENT_HALF, NORMAL_HALF)
        z = (jnp.log(x) - self.loc) / self.scale
        return log_height(z, self.heavy) - jnp.log(area.astype(z.dtype) * self.scale * x)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> Array:
        side, upper, lower = jax.random.split(key, 3)
        normal = jax.random.normal(upper, shape)
        below = jax.random.bernoulli(side, STUDENT_HALF / (STUDENT_HALF + NORMAL_HALF), shape)
        skewed = jnp.where(below, -jnp.abs(jax.random.t(lower, DF, shape)), jnp.abs(normal))
        return jnp.exp(self.loc + self.scale * jnp.where(self.heavy, skewed, normal))


@saved_as("dispersion_trend")
class DispersionTrend(Prior, listed=False):
    """`Weak` coefficients, and a log dispersion that is log `trend`, give or take `scale`."""

    is_normal = True
    follows_rows = True
    pools_noise = True
    mean_count: Array
    trend: Array
    scale: Array

    def density(self, scales: Scales) -> Density:
        own = AboutTrend(jnp.log(self.trend), self.scale, self.mean_count >= LEAST_HEAVY_COUNT)
        return scales.normal(WIDTH, dispersion=own)
