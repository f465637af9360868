"""The parts that several families have in common."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, ndtr, ndtri

from bayesjax.families.base import Family, Moments
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Block, Values
from bayesjax.numerics.deferred import dist


class LocationScale(Family, listed=False):
    """y = eta + sigma e / sqrt(w). The noise e is standard Normal unless a subclass says not."""

    support = "real"
    precisions = True

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (Block("sigma", (), "positive"),)

    def sigma_at(self, at: Values) -> Array:
        return at.get("sigma", 1.0)

    def scale(self, at: Values) -> Array:
        return self.sigma_at(at) / jnp.sqrt(at.weight)

    def standard(self, y: Array, at: Values) -> Array:
        return (y - at.eta) * jnp.sqrt(at.weight) * (1 / self.sigma_at(at))

    def log_prob(self, y: Array, at: Values) -> Array:
        return -jnp.log(self.sigma_at(at)) - self.standard(y, at) ** 2 / 2

    def log_constant(self, y: Array, at: Values) -> Array:
        return jnp.log(at.weight / (2 * math.pi)) / 2

    def mean(self, at: Values) -> Array:
        return at.eta

    def variance(self, at: Values) -> Array:
        return self.scale(at) ** 2

    def cdf(self, y: Array, at: Values) -> Array:
        return ndtr(self.standard(y, at))

    def bracket(self, tail: Array, at: Values) -> tuple[Array, Array]:
        return at.eta + ndtri(tail) * self.scale(at), at.eta - ndtri(tail) * self.scale(at)

    def sample(self, key: jax.Array, at: Values) -> Array:
        return at.eta + self.scale(at) * jax.random.normal(key, (), at.eta.dtype)

    def linearised(self, y: Array, at: Values) -> tuple[Array, Array]:
        return y, 1.0

    def start(self, noise: Array) -> dict[str, Array]:
        return {"sigma": noise}

    def typical(self, moments: Moments) -> dict[str, tuple[Array, Array]]:
        return {"eta": (moments.mean, moments.sd)}

    def default_priors(self, moments: Moments) -> dict[str, Any]:
        return {"sigma": dist.Exponential(1 / moments.noise, validate_args=False)}


class Dispersed(Family, listed=False):
    """With a dispersion phi, which makes the response less noisy as it grows."""

    blocks = (Block("dispersion", (), "positive"),)

    def start(self, noise: Array) -> dict[str, Array]:
        return {"dispersion": noise**-2}

    def default_priors(self, moments: Moments) -> dict[str, Any]:
        return {"dispersion": dist.LogNormal(2.0, 2.0, validate_args=False)}


class Counts(Family, listed=False):
    """A count of mean exp(eta), which is Poisson given its rate."""

    support = "count"

    def log_constant(self, y: Array, at: Values) -> Array:
        return -gammaln(y + 1)

    def mean(self, at: Values) -> Array:
        return jnp.exp(at.eta)

    def sample(self, key: jax.Array, at: Values) -> Array:
        # JAX draws Poisson counts in float32, which is wrong for large rates. There a Normal
        # corrected for skew is within 1e-5 of the Poisson in probability.
        switch, rate = 1e4, jnp.exp(at.eta)
        small = jax.random.poisson(key, jnp.minimum(rate, switch)).astype(rate.dtype)
        z = jax.random.normal(key, (), rate.dtype)
        return jnp.where(rate < switch, small, jnp.round(rate + rate**0.5 * z + (z**2 - 1) / 6))

    def typical(self, moments: Moments) -> dict[str, tuple[Array, Array]]:
        exposure = moments.weights @ jnp.exp(moments.rows.offset)
        rate = (moments.weights @ moments.rows.y + 0.5) / jnp.where(exposure > 0, exposure, 1)
        return {"eta": (jnp.log(rate), 1)}
