"""Successes out of trials, with the logit link."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, gammaln

from bayesjax.families.base import Family, Moments
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.special import softplus
from bayesjax.reduce.rows import Rows

ROWS_A_LOG = (8, 10, 9, 7, 6)  # the first that leaves the fewest rows over


class Binomial(Family):
    support = "count"
    columns: ClassVar[tuple[str, ...]] = ("trials",)
    log_concave = True

    def in_support(self, y: Array, at: Values) -> Array:
        return super().in_support(y, at) & (at.trials == jnp.round(at.trials)) & (y <= at.trials)

    def log_prob(self, y: Array, at: Values) -> Array:
        return y * at.eta - at.trials * softplus(at.eta)

    def log_constant(self, y: Array, at: Values) -> Array:
        return gammaln(at.trials + 1) - gammaln(y + 1) - gammaln(at.trials - y + 1)

    def mean(self, at: Values) -> Array:
        return at.trials * jax.nn.sigmoid(at.eta)

    def variance(self, at: Values) -> Array:
        return self.mean(at) * jax.nn.sigmoid(-at.eta)

    def cdf(self, y: Array, at: Values) -> Array:
        below = betainc(jnp.maximum(at.trials - y, 1), y + 1, jax.nn.sigmoid(-at.eta))
        return jnp.where(y >= at.trials, 1, below)

    def sample(self, key: jax.Array, at: Values) -> Array:
        return jax.random.binomial(key, at.trials, jax.nn.sigmoid(at.eta), dtype=at.eta.dtype)

    def linearised(self, y: Array, at: Values) -> tuple[Array, Array]:
        successes, failures = y + 0.5, at.trials - y + 0.5
        information = successes * failures * at.trials / (at.trials + 1) ** 2
        return jnp.log(successes / failures), information

    def typical(self, moments: Moments) -> dict[str, tuple[Array, Array]]:
        return {"eta": (-moments.weights @ moments.rows.offset / moments.total, 1)}


def _sharing_logarithms(
    plain: Callable[..., Array], rows: Rows, power: Array, etas: Sequence[Array]
) -> Array:
    """Each row's 1 + e^-|eta| is at most 2, so several rows can share one logarithm."""
    group = min(ROWS_A_LOG, key=lambda each: len(power) % each)
    length, linear, product = len(power) // group, 0.0, 1.0
    for start in range(0, length * group, length):
        y, used, eta = (a[start : start + length] for a in (rows.y, power, etas[0]))
        linear += used[:, None] * (y[:, None] * eta - jnp.maximum(eta, 0))
        product *= 1 + used[:, None] * jnp.exp(-jnp.abs(eta))
    # A product with ones that each problem has for itself is XLA's quickest sum.
    shared = (power[:length] >= 0).astype(power.dtype) @ (linear - jnp.log(product))
    return shared + plain(*jax.tree.map(lambda a: a[length * group :], (rows, power, etas)))


class Bernoulli(Binomial):
    """One trial, for which all is quicker."""

    columns = ()

    def log_prob(self, y: Array, at: Values) -> Array:
        return y * at.eta - softplus(at.eta)

    def log_probs(self, rows: Rows, etas: Sequence[Array], blocks: Values) -> Array:
        # These are summed, so the digits that log1p would keep are not worth its time.
        eta = etas[0]
        return (
            rows.y[:, None] * eta - (eta + jnp.abs(eta)) / 2 - jnp.log(1 + jnp.exp(-jnp.abs(eta)))
        )

    def summed(
        self, rows: Rows, power: Array, etas: Sequence[Array], blocks: Values, unweighted: bool
    ) -> Array:
        plain = partial(super().summed, blocks=blocks, unweighted=unweighted)
        if not unweighted or len(power) < max(ROWS_A_LOG):
            return plain(rows, power, etas)
        # An accelerator's logarithm is cheap, and only the plain sum spares it storing eta.
        sharing = partial(_sharing_logarithms, plain)
        return jax.lax.platform_dependent(rows, power, etas, cpu=sharing, default=plain)

    def log_constant(self, y: Array, at: Values) -> Array:
        return 0.0

    def cdf(self, y: Array, at: Values) -> Array:
        return jnp.where(y >= 1, 1, jax.nn.sigmoid(-at.eta))

    def sample(self, key: jax.Array, at: Values) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(at.eta))
