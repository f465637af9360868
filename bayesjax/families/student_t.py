"""Noise with heavy tails."""

import math

import jax
import jax.numpy as jnp

from bayesjax.families.shared import LocationScale
from bayesjax.numerics import special
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values


class StudentT(LocationScale):
    """The family y = eta + sigma t(df) / sqrt(w), which resists outliers. `df` is fixed."""

    df: float = 4.0

    def __post_init__(self) -> None:
        if not 0 < self.df < math.inf:
            raise ValueError(f"StudentT needs a finite, positive df, not {self.df}")
        object.__setattr__(self, "df", float(self.df))

    @property
    def tail_df(self) -> float:
        return self.df

    def log_prob(self, y: Array, at: Values) -> Array:
        squares = self.standard(y, at) ** 2
        return -jnp.log(at.sigma) - (self.df + 1) / 2 * jnp.log1p(squares / self.df)

    def log_constant(self, y: Array, at: Values) -> Array:
        return jnp.log(at.weight) / 2 + float(special.t_log_pdf(0.0, self.df))

    def variance(self, at: Values) -> Array:
        return (self.df / (self.df - 2) if self.df > 2 else math.inf) * self.scale(at) ** 2

    def cdf(self, y: Array, at: Values) -> Array:
        return special.t_cdf(self.standard(y, at), jnp.asarray(self.df, y.dtype))

    def bracket(self, tail: Array, at: Values) -> tuple[Array, Array]:
        reach = -special.t_quantile(tail, jnp.asarray(self.df, tail.dtype)) * self.scale(at)
        return at.eta - reach, at.eta + reach

    def sample(self, key: jax.Array, at: Values) -> Array:
        return at.eta + self.scale(at) * jax.random.t(key, self.df, (), at.eta.dtype)
