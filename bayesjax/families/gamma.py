"""Positive amounts of mean mu and variance mu^2 / (phi w), with the log link."""

import jax
import jax.numpy as jnp

from bayesjax.families.base import Moments
from bayesjax.families.shared import Dispersed
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.special import gamma_tail, log_gamma_scale


class Gamma(Dispersed):
    support = "positive"
    precisions = True
    log_concave_in_eta = True

    def log_prob(self, y: Array, at: Values) -> Array:
        shape, excess = at.dispersion * at.weight, jnp.log(y) - at.eta
        return shape * (excess - jnp.expm1(excess)) + log_gamma_scale(shape)

    def log_constant(self, y: Array, at: Values) -> Array:
        return -jnp.log(y)

    def mean(self, at: Values) -> Array:
        return jnp.exp(at.eta)

    def variance(self, at: Values) -> Array:
        return jnp.exp(2 * at.eta) / (at.dispersion * at.weight)

    def cdf(self, y: Array, at: Values) -> Array:
        shape = at.dispersion * at.weight
        return gamma_tail(y * shape * jnp.exp(-at.eta), shape, upper=False)

    def sample(self, key: jax.Array, at: Values) -> Array:
        shape = at.dispersion * at.weight
        return jax.random.gamma(key, shape, (), at.eta.dtype) * jnp.exp(at.eta) / shape

    def linearised(self, y: Array, at: Values) -> tuple[Array, Array]:
        return jnp.log(y), 1.0

    def typical(self, moments: Moments) -> dict[str, tuple[Array, Array]]:
        rate = moments.weights @ (moments.rows.y * jnp.exp(-moments.rows.offset)) / moments.total
        return {"eta": (jnp.log(jnp.where(rate > 0, rate, 1)), 1)}
