"""The prior of a Gaussian problem whose sigma is known."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.model.belief import Belief
from bayesjax.model.conjugate import ConjugatePrior, Jeffreys, PriorRows, floats, require
from bayesjax.model.independent import Independent
from bayesjax.model.priors import Prior
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.reduce.factor import Factor


@struct
class KnownNoise(ConjugatePrior):
    """A prior on the coefficients, with `sigma`. It has a closed form if that prior is Normal."""

    coef: Independent
    sigma: Array
    is_proper: bool = static(default=False)  # known once it is bound
    knows_noise = True

    @staticmethod
    def of(prior: Prior, sigma: Any) -> "KnownNoise":
        prior = prior.coef if isinstance(prior, KnownNoise) else prior
        prior = Independent(None) if isinstance(prior, Jeffreys) else prior
        if not isinstance(prior, Independent) or prior.sigma is not None:
            raise ValueError(
                "Gaussian(sigma=...) fixes the noise, so the prior must be on the coefficients "
                "alone: leave it out for a flat one, or write Independent(dist.Normal(0, 1))"
            )
        sigma = floats(sigma, "sigma")
        require(sigma, "sigma", owner="the family")
        return KnownNoise(prior, sigma)

    @property
    def is_normal(self) -> bool:  # type: ignore[override]
        return self.coef.is_normal

    @property
    def is_diagonal(self) -> bool:  # type: ignore[override]
        return self.is_proper and self.coef.joint is None

    def inputs(self) -> Any:
        return self.coef.inputs(), self.sigma

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        coef, own = self.coef.bind(k, terms)
        batch = broadcast_batches({"the prior": own, "the family's sigma": self.sigma.shape})
        sigma = lift(self.sigma, self.sigma.shape, batch)
        return replace(
            self, coef=lift(coef, own, batch), sigma=sigma, is_proper=not coef.flat(k).any()
        ), batch

    def checked_sigma(self) -> tuple[Array, Array]:
        """sigma, or 1 in its place, and whether it is valid."""
        valid = jnp.isfinite(self.sigma) & (self.sigma > 0)
        return jnp.where(valid, self.sigma, 1), valid

    def rows(self, factor: Factor) -> PriorRows:
        k, dtype = factor.x.shape[1], factor.x.dtype
        sigma, valid = self.checked_sigma()
        belief = Belief.of(self.coef, k, dtype)
        loc, tightness = belief.parts.normal_shape(k, dtype)
        flat = belief.parts.flat(k)
        valid &= jnp.all(jnp.isfinite(loc + tightness) & ((tightness > 0) | flat)) & (
            belief.status == 0
        )
        loc, tightness = jnp.where(valid, loc, 0), sigma * jnp.where(valid, tightness, 1)
        return PriorRows(
            x=tightness[:, None] * belief.mixing,
            y=tightness * (loc + belief.centre),
            df=jnp.asarray(jnp.inf, dtype),
            scale=sigma,
            log_det=belief.log_det + jnp.log(jnp.where(flat, 1, tightness)).sum(),
            valid=valid,
        )

    def standardised(self, factor: Factor) -> Factor:
        """The same likelihood, for noise of sd 1."""
        sigma, valid = self.checked_sigma()
        log_weight = factor.log_weight - 2 * factor.count * jnp.log(sigma)
        return replace(
            factor,
            x=factor.x / sigma,
            y=factor.y / sigma,
            log_weight=log_weight,
            valid=factor.valid & valid,
        )
