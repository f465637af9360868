"""Normal noise whose sigma has predictors of its own."""

import operator
from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np

from bayesjax.families.base import Moments
from bayesjax.families.shared import LocationScale
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values


class Heteroscedastic(LocationScale):
    """y = eta + sigma e / sqrt(w) for standard Normal e, where log sigma is linear too.

    The last `sigma_columns` columns of X predict log sigma, and the others eta. On a table, write
    `fit_table(..., sigma="~ x")`.
    """

    predictors = ("eta", "log_sigma")
    blocks = ()
    sigma_columns: int | None = None

    @property
    def is_settled(self) -> bool:
        return self.sigma_columns is not None

    def settled(self, y: Array, terms: Sequence[str] | None, labels: Sequence[str] = ()) -> Self:
        own = sum(term.startswith("sigma_") for term in terms or ())
        return self if self.is_settled else type(self)(own)

    def masks(self, k: int) -> list[np.ndarray]:
        own = operator.index(self.sigma_columns or 0)
        if not 0 < own < k:
            raise ValueError(
                f"log sigma needs some of the {k} columns, and so does the mean: give "
                "Heteroscedastic(sigma_columns=...), or for a table sigma='~ x'"
            )
        return [np.arange(k) < k - own, np.arange(k) >= k - own]

    def sigma_at(self, at: Values) -> Array:
        return jnp.exp(at.log_sigma)

    def log_prob(self, y: Array, at: Values) -> Array:
        return -at.log_sigma - at.weight * ((y - at.eta) * jnp.exp(-at.log_sigma)) ** 2 / 2

    def start(self, noise: Array) -> dict[str, Array]:
        return {"log_sigma": jnp.log(noise)}

    def typical(self, moments: Moments) -> dict[str, tuple[Array, Array]]:
        return super().typical(moments) | {"log_sigma": (jnp.log(moments.noise), 1)}
