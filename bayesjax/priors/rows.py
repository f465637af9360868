"""What the Gaussian priors with a closed form share. Each is a few more rows under the data's."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import struct
from bayesjax.priors.base import Prior
from bayesjax.reduce.factor import Factor
from bayesjax.storage.schema import saved_as


@saved_as("prior_rows")
@struct
class PriorRows:
    """A density proportional to sigma^-(df + rank + 2) exp(-(ss + |y - x b|^2) / 2 sigma^2)."""

    x: Array
    y: Array
    df: Array
    scale: Array
    log_det: Array  # of `x`, if the prior is proper
    valid: Array

    @property
    def ss(self) -> Array:
        return self.df * self.scale**2


class ConjugatePrior(Prior, listed=False):
    # Whether it has no rows, so that each identified coefficient costs the noise one df.
    is_flat: ClassVar[bool] = False

    @abstractmethod
    def rows(self, factor: Factor) -> PriorRows:
        """One problem's prior."""

    @property
    def is_normal(self) -> bool:
        return True

    @property
    def is_conjugate(self) -> bool:
        return self.is_normal

    @property
    def is_proper(self) -> bool:
        return False

    def covers(self, k: int) -> bool:
        return not self.is_flat

    def require_drawable(self) -> None:
        if not self.is_proper:
            raise ValueError(
                f"{type(self).__name__} is improper, so it cannot be drawn from; use Conjugate or "
                "Independent"
            )

    def log_penalty(self, factor: Factor, rank: Array) -> Array:
        """For an improper prior with an evidence: what its coefficients take from that."""
        raise NotImplementedError

    def check(self, family: Any) -> None:
        if not family.reduces:
            raise ValueError(
                f"{type(self).__name__} is a prior for the gaussian family; "
                f"for {family.name} use Weak or Independent"
            )

    def same_as(self, other: Self, factor: Factor) -> Array:
        """Compared on the same rows, so that the way each prior was written does not matter."""
        tolerance = 8 * jnp.finfo(factor.y.dtype).eps
        pair = (jax.tree.leaves(prior.rows(factor)) for prior in (self, other))
        return jnp.stack(
            [jnp.allclose(u, v, tolerance, 0) for u, v in zip(*pair, strict=True)]
        ).all()
