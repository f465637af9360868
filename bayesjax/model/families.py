"""Response distributions. Each is written once, elementwise, and serves every route.

`eta` is the linear predictor with its offset. `log_extra` is the log of the family's own
parameter, sigma or the dispersion, and is ignored by a family that has none.
"""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, gammaln, ndtr

from bayesjax.numerics import special
from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.pytree import replace, settings
from bayesjax.reduce.rows import Rows

# A count may be this far from whole: the rounding of (s / n) * n, even if s / n was kept in
# float32, and never enough to take in a true fraction.
COUNT_ROUNDING, MAX_COUNT_ERROR = 2.0**-22, 0.01


def as_count(x: Array) -> Array:
    """`x`, made whole where it is so to within rounding."""
    xp = namespace(x)
    finite = xp.where(xp.isfinite(x), x, 0)
    error = xp.abs(finite - xp.round(finite))
    allowed = xp.minimum(COUNT_ROUNDING * xp.maximum(xp.abs(finite), 1), MAX_COUNT_ERROR)
    return xp.where((error > 0) & (error <= allowed), xp.round(finite) + 0, x)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + e^x), with a derivative that costs one exponential and no logarithm."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda dx, _, x: dx * jax.nn.sigmoid(x))


class Family:
    name: ClassVar[str]
    extra: ClassVar[str | None] = None
    # A discrete family's weights multiply the log likelihood; the others' are precisions.
    discrete: ClassVar[bool] = True

    def check_columns(self, uses: frozenset[str]) -> None:
        if "trials" in uses and self.name != "binomial":
            raise ValueError(f"trials go with the binomial family, not {self.name}")
        if "trials" not in uses and self.name == "binomial":
            raise ValueError("the binomial family needs trials; for 0/1 data use bernoulli")

    def rounded(self, rows: Rows) -> Rows:
        """Filled rows, with the rounding taken out of their counts."""
        if not self.discrete:
            return rows
        return replace(rows, y=as_count(rows.y), trials=as_count(rows.trials))

    def in_support(self, rows: Rows) -> Array:
        return (rows.y >= 0) & (rows.y == jnp.round(rows.y))

    def kernel(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        """The part of each row's log density that depends on the parameters."""
        raise NotImplementedError

    def constant(self, rows: Rows) -> Array:
        """The rest of each row's log density."""
        raise NotImplementedError

    def mean(self, eta: Array, rows: Rows) -> Array:
        raise NotImplementedError

    def variance(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        raise NotImplementedError

    def cdf(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        raise NotImplementedError

    def sample(self, key: jax.Array, eta: Array, log_extra: Array, rows: Rows) -> Array:
        raise NotImplementedError

    def linearised(self, rows: Rows) -> tuple[Array, Array]:
        """A response on the scale of eta, and its precision, from which a search can start."""
        raise NotImplementedError


class _LocationScale(Family):
    extra = "sigma"
    discrete = False

    def in_support(self, rows: Rows) -> Array:
        return jnp.isfinite(rows.y)

    def mean(self, eta: Array, rows: Rows) -> Array:
        return eta

    def linearised(self, rows: Rows) -> tuple[Array, Array]:
        return rows.y, jnp.ones_like(rows.y)

    @staticmethod
    def _standard(eta: Array, log_extra: Array, rows: Rows) -> Array:
        return (rows.y - eta) * jnp.sqrt(rows.weights) * jnp.exp(-log_extra)


@settings
class Gaussian(_LocationScale):
    """The family y = eta + sigma e / sqrt(w), for standard Normal e.

    `sigma` is estimated unless it is given, as a number or as `(...)` with one for each problem.
    """

    name = "gaussian"
    sigma: Any = None

    @staticmethod
    def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
        return {"sigma": None} | fields

    def kernel(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return -log_extra - self._standard(eta, log_extra, rows) ** 2 / 2

    def constant(self, rows: Rows) -> Array:
        return jnp.log(rows.weights / (2 * math.pi)) / 2

    def variance(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return jnp.exp(2 * log_extra) / rows.weights

    def cdf(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return ndtr(self._standard(eta, log_extra, rows))

    def sample(self, key: jax.Array, eta: Array, log_extra: Array, rows: Rows) -> Array:
        noise = jax.random.normal(key, eta.shape, eta.dtype)
        return eta + noise * jnp.exp(log_extra) / jnp.sqrt(rows.weights)


@settings
class KnownGaussian(Gaussian):
    """What a fit makes of `Gaussian(sigma=...)`. Its prior holds sigma, which may be traced."""

    extra = None  # type: ignore[assignment]


@settings
class StudentT(_LocationScale):
    """The family y = eta + sigma t(df) / sqrt(w), which resists outliers. `df` is fixed."""

    name = "student_t"
    df: float = 4.0

    def __post_init__(self) -> None:
        if not 0 < self.df < math.inf:
            raise ValueError(f"StudentT needs a finite, positive df, not {self.df}")
        object.__setattr__(self, "df", float(self.df))

    def kernel(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        z = self._standard(eta, log_extra, rows)
        return -log_extra - (self.df + 1) / 2 * jnp.log1p(z**2 / self.df)

    def constant(self, rows: Rows) -> Array:
        return jnp.log(rows.weights) / 2 + float(special.t_log_pdf(0.0, self.df))

    def variance(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        inflation = self.df / (self.df - 2) if self.df > 2 else math.inf
        return inflation * jnp.exp(2 * log_extra) / rows.weights

    def cdf(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return special.t_cdf(self._standard(eta, log_extra, rows), jnp.asarray(self.df, eta.dtype))

    def sample(self, key: jax.Array, eta: Array, log_extra: Array, rows: Rows) -> Array:
        noise = jax.random.t(key, self.df, eta.shape, eta.dtype)
        return eta + noise * jnp.exp(log_extra) / jnp.sqrt(rows.weights)


@settings
class Binomial(Family):
    name = "binomial"

    def in_support(self, rows: Rows) -> Array:
        whole = rows.trials == jnp.round(rows.trials)
        return super().in_support(rows) & whole & (rows.y <= rows.trials)

    def kernel(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return rows.y * eta - rows.trials * softplus(eta)

    def constant(self, rows: Rows) -> Array:
        return gammaln(rows.trials + 1) - gammaln(rows.y + 1) - gammaln(rows.trials - rows.y + 1)

    def mean(self, eta: Array, rows: Rows) -> Array:
        return rows.trials * jax.nn.sigmoid(eta)

    def variance(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return self.mean(eta, rows) * jax.nn.sigmoid(-eta)

    def cdf(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        failures = rows.trials - rows.y
        below = betainc(jnp.maximum(failures, 1), rows.y + 1, jax.nn.sigmoid(-eta))
        return jnp.where(failures <= 0, 1, below)

    def sample(self, key: jax.Array, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return jax.random.binomial(key, rows.trials, jax.nn.sigmoid(eta), dtype=eta.dtype)

    def linearised(self, rows: Rows) -> tuple[Array, Array]:
        successes, failures = rows.y + 0.5, rows.trials - rows.y + 0.5
        information = successes * failures * rows.trials / (rows.trials + 1) ** 2
        return jnp.log(successes / failures), information


@settings
class Bernoulli(Binomial):
    name = "bernoulli"

    def kernel(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return rows.y * eta - softplus(eta)

    def constant(self, rows: Rows) -> Array:
        return jnp.zeros_like(rows.y)

    def cdf(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return jnp.where(rows.y >= 1, 1, jax.nn.sigmoid(-eta))

    def sample(self, key: jax.Array, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(eta)).astype(eta.dtype)


@settings
class Poisson(Family):
    name = "poisson"

    def kernel(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return rows.y * eta - jnp.exp(eta)

    def constant(self, rows: Rows) -> Array:
        return -gammaln(rows.y + 1)

    def mean(self, eta: Array, rows: Rows) -> Array:
        return jnp.exp(eta)

    def variance(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return jnp.exp(eta)

    def cdf(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return special.gamma_tail(jnp.exp(eta), rows.y + 1, upper=True)

    def sample(self, key: jax.Array, eta: Array, log_extra: Array, rows: Rows) -> Array:
        # JAX draws Poisson counts in float32, which is wrong for large rates. There a Normal
        # corrected for skew is within 1e-5 of the Poisson in probability.
        switch, rate = 1e4, jnp.exp(eta)
        small = jax.random.poisson(key, jnp.minimum(rate, switch)).astype(eta.dtype)
        z = jax.random.normal(key, eta.shape, eta.dtype)
        return jnp.where(rate < switch, small, jnp.round(rate + rate**0.5 * z + (z**2 - 1) / 6))

    def linearised(self, rows: Rows) -> tuple[Array, Array]:
        return jnp.log(rows.y + 0.5), rows.y + 0.5


@settings
class NegativeBinomial(Poisson):
    name = "negative_binomial"
    extra = "dispersion"

    def kernel(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        phi = jnp.exp(log_extra)
        return (
            special.log_rising(phi, rows.y)
            + rows.y * eta
            - (phi + rows.y) * softplus(eta - log_extra)
        )

    def variance(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return jnp.exp(eta) + jnp.exp(2 * eta - log_extra)

    def cdf(self, eta: Array, log_extra: Array, rows: Rows) -> Array:
        return betainc(jnp.exp(log_extra), rows.y + 1, jax.nn.sigmoid(log_extra - eta))

    def sample(self, key: jax.Array, eta: Array, log_extra: Array, rows: Rows) -> Array:
        rate_key, count_key = jax.random.split(key)
        noise = jax.random.loggamma(rate_key, jnp.exp(log_extra), eta.shape, eta.dtype)
        return super().sample(count_key, eta + noise - log_extra, log_extra, rows)

    def linearised(self, rows: Rows) -> tuple[Array, Array]:
        return jnp.log(rows.y + 0.5), (rows.y + 0.5) / (rows.y + 1.5)


FAMILIES = {
    family.name: family
    for family in (Gaussian(), StudentT(), Bernoulli(), Binomial(), Poisson(), NegativeBinomial())
}


def as_family(family: Any) -> Family:
    if isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(
            f"family must be one of {list(FAMILIES)} or such as bj.StudentT(df) or "
            f"bj.Gaussian(sigma), not {family!r}"
        )
    return FAMILIES[family]
