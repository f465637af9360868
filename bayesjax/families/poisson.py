"""Counts whose variance is their mean, with the log link."""

import jax.numpy as jnp

from bayesjax.families.shared import Counts
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.special import gamma_tail


class Poisson(Counts):
    log_concave = True

    def log_prob(self, y: Array, at: Values) -> Array:
        return y * at.eta - jnp.exp(at.eta)

    def variance(self, at: Values) -> Array:
        return jnp.exp(at.eta)

    def cdf(self, y: Array, at: Values) -> Array:
        return gamma_tail(jnp.exp(at.eta), y + 1, upper=True)

    def linearised(self, y: Array, at: Values) -> tuple[Array, Array]:
        return jnp.log(y + 0.5), y + 0.5
