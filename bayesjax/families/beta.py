"""Shares of mean mu and variance mu (1 - mu) / (1 + phi), with the logit link."""

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, logit

from bayesjax.families.base import Moments
from bayesjax.families.shared import Dispersed
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.special import log_beta


def _shapes(at: Values) -> tuple[Array, Array]:
    return at.dispersion * jax.nn.sigmoid(at.eta), at.dispersion * jax.nn.sigmoid(-at.eta)


class Beta(Dispersed):
    support = "unit"

    def log_prob(self, y: Array, at: Values) -> Array:
        a, b = _shapes(at)
        return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) - log_beta(a, b)

    def mean(self, at: Values) -> Array:
        return jax.nn.sigmoid(at.eta)

    def variance(self, at: Values) -> Array:
        return jax.nn.sigmoid(at.eta) * jax.nn.sigmoid(-at.eta) / (1 + at.dispersion)

    def cdf(self, y: Array, at: Values) -> Array:
        return betainc(*_shapes(at), y)

    def sample(self, key: jax.Array, at: Values) -> Array:
        return jax.random.beta(key, *_shapes(at), dtype=at.eta.dtype)

    def linearised(self, y: Array, at: Values) -> tuple[Array, Array]:
        return logit(y), 0.25

    def typical(self, moments: Moments) -> dict[str, tuple[Array, Array]]:
        y, offset = (moments.weights @ a for a in (moments.rows.y, moments.rows.offset))
        return {
            "eta": (logit(jnp.where(y > 0, y / moments.total, 0.5)) - offset / moments.total, 1)
        }
