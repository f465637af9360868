"""The prior of a Gaussian problem whose sigma is known."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.blocks import Block
from bayesjax.numerics.pytree import replace, static
from bayesjax.priors.base import Prior, floats, require
from bayesjax.priors.density import Density, Scales
from bayesjax.priors.rows import ConjugatePrior, PriorRows
from bayesjax.reduce.factor import Factor
from bayesjax.storage.schema import saved_as


@saved_as("known_noise")
class KnownNoise(ConjugatePrior, listed=False):
    """A prior on the coefficients, with `sigma`. It has a closed form if that prior is Normal."""

    knows_noise = True
    coef: Prior
    sigma: Array
    is_proper: bool = static(default=False)  # known once it is bound

    @staticmethod
    def of(prior: Prior, sigma: Any) -> "KnownNoise":
        if prior.is_conjugate or prior.learns or prior.is_population:
            raise ValueError(
                "Gaussian(sigma=...) fixes the noise, so the prior must be on the coefficients "
                "alone: leave it out for a flat one, or write Independent(dist.Normal(0, 1))"
            )
        require(sigma := floats(sigma, "sigma"), "sigma", owner="the family")
        return KnownNoise(prior, sigma)

    @property
    def is_normal(self) -> bool:
        return self.coef.is_normal and not self.coef.follows_rows

    @property
    def is_diagonal(self) -> bool:
        return self.is_proper and self.coef.is_diagonal

    def has_evidence(self, k: int, family: Any) -> bool:
        return self.is_proper

    def blocks(self, k: int) -> tuple[Block, ...]:
        return self.coef.blocks(k)

    def is_curved(self, k: int) -> bool:
        return self.coef.is_curved(k)

    def bounded(self) -> tuple[int, ...]:
        return self.coef.bounded()

    def check(self, family: Any) -> None:
        super().check(family)
        self.coef.check(family)

    def require_drawable(self) -> None:
        self.coef.require_drawable()

    def inputs(self) -> Any:
        return self.coef.inputs(), self.sigma

    def density(self, scales: Scales) -> Density:
        return self.coef.density(scales)

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        coef, own = self.coef.bind(k, terms)
        batch = broadcast_batches({"the prior": own, "the family's sigma": self.sigma.shape})
        coef, sigma = lift(coef, own, batch), lift(self.sigma, self.sigma.shape, batch)
        return replace(self, coef=coef, sigma=sigma, is_proper=coef.covers(k)), batch

    def checked_sigma(self) -> tuple[Array, Array]:
        """sigma, or 1 in its place, and whether it is valid."""
        valid = jnp.isfinite(self.sigma) & (self.sigma > 0)
        return jnp.where(valid, self.sigma, 1), valid

    def rows(self, factor: Factor) -> PriorRows:
        (sigma, valid), (_, k) = self.checked_sigma(), factor.x.shape
        density = self.density(Scales.plain(k, factor.x.dtype))
        P, p, log_det = density.rows()
        df, log_det = jnp.asarray(jnp.inf, factor.x.dtype), log_det + k * jnp.log(sigma)
        return PriorRows(sigma * P, sigma * p, df, sigma, log_det, valid & (density.status == 0))

    def standardised(self, factor: Factor) -> Factor:
        """The same likelihood, for noise of sd 1."""
        sigma, valid = self.checked_sigma()
        log_weight = factor.log_weight - 2 * factor.count * jnp.log(sigma)
        x, y = factor.x / sigma, factor.y / sigma
        return replace(factor, x=x, y=y, log_weight=log_weight, valid=factor.valid & valid)
