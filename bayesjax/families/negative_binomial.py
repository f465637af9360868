"""Counts of mean mu and variance mu + mu^2 / phi, with the log link."""

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc

from bayesjax.families.shared import Counts, Dispersed
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.special import STIRLING_SHIFT, log_ways


class NegativeBinomial(Counts, Dispersed):
    log_concave_in_eta = True

    def log_prob(self, y: Array, at: Values) -> Array:
        phi, excess = at.dispersion, at.eta - jnp.log(at.dispersion)
        # This is -phi softplus(excess) - y softplus(-excess), so large counts cancel nothing.
        above = excess > 0
        both = jnp.log1p(jnp.exp(jnp.where(above, -excess, excess)))
        return log_ways(phi, y) - jnp.where(above, phi, -y) * excess - (phi + y) * both

    def log_constant(self, y: Array, at: Values) -> Array:
        return y * (jnp.log(y + STIRLING_SHIFT) - 1) + super().log_constant(y, at)

    def variance(self, at: Values) -> Array:
        return jnp.exp(at.eta) + jnp.exp(2 * at.eta - jnp.log(at.dispersion))

    def cdf(self, y: Array, at: Values) -> Array:
        return betainc(at.dispersion, y + 1, jax.nn.sigmoid(jnp.log(at.dispersion) - at.eta))

    def sample(self, key: jax.Array, at: Values) -> Array:
        rate_key, key = jax.random.split(key)
        noise = jax.random.loggamma(rate_key, at.dispersion, (), at.eta.dtype)
        return super().sample(key, at | {"eta": at.eta + noise - jnp.log(at.dispersion)})

    def linearised(self, y: Array, at: Values) -> tuple[Array, Array]:
        return jnp.log(y + 0.5), (y + 0.5) / (y + 1.5)
