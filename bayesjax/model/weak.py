"""The default prior where there is no closed form."""

import jax.numpy as jnp
import numpyro.distributions as dist

from bayesjax.model.belief import Belief, standard_normal
from bayesjax.model.families import Binomial, Family
from bayesjax.model.observed import Observed
from bayesjax.model.priors import Prior
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.status import Status, verdict
from bayesjax.reduce.rows import intercept_mask, is_level

WIDTH = 2.5


def _root_or(square: Array, usable: Array, fallback: Array) -> Array:
    return jnp.where(usable, jnp.sqrt(jnp.where(usable, square, 1)), fallback)


@struct
class Weak(Prior):
    """Proper and weak, scaled to each problem's own columns, so that their units do not matter.

    Each slope is Normal(0, 2.5 s_y / s_j), for the column's weighted sd s_j. The linear predictor
    at the columns' weighted means is Normal(m_y, 2.5 s_y). With no intercept nothing is centred,
    and the weights' total is taken as n times their geometric mean.

    - Gaussian and Student-t: m_y and s_y are the mean and sd of y less the offset, and sigma is
      Exponential with mean s_y sqrt(mean weight).
    - Logit link: s_y = 1, and m_y is minus the mean offset.
    - Log link: s_y = 1, m_y = log((sum y + 1/2) / sum exp(offset)), and the dispersion is
      LogNormal(2, 2).

    Another constant column, of value c, has s_j = |c| (1 if c = 0) and sets `not_identified`.
    """

    def belief(self, data: Observed, family: Family) -> Belief:
        rows, weights = data.rows, data.weights
        is_intercept = intercept_mask(data.constant)
        centred = is_intercept.any()
        level = jnp.sum(jnp.where(is_intercept, data.constant, 0)) + ~centred
        # A factor's rows have no column of ones but the intercept's image, which serves as well.
        ones = jnp.sum(rows.X, axis=1, where=is_intercept[None]) / level
        count = jnp.maximum(data.n, 1).astype(weights.dtype)
        total = jnp.where(centred, weights @ ones**2, count * data.typical_weight)
        total = jnp.where(total > 0, total, 1)

        def moments(columns: Array) -> tuple[Array, Array]:
            means = (weights * ones) @ columns / total
            return means, weights @ (columns - jnp.outer(ones, means)) ** 2 / total

        means, variances = moments(rows.X)
        fixed = jnp.isfinite(data.constant) | ~(variances > 0)
        size = jnp.where(is_level(data.constant), jnp.abs(data.constant), 1)
        spreads = _root_or(variances, ~fixed, size)

        sigma, varies, y_spread = None, jnp.array(True), jnp.ones((), total.dtype)
        if not family.discrete:
            (y_centre,), (y_variance,) = moments((rows.y - rows.offset)[:, None])
            varies = y_variance > (16 * jnp.finfo(total.dtype).eps * y_centre) ** 2
            y_spread = _root_or(y_variance, varies, 1)
            sigma = dist.Exponential(jnp.sqrt(count / total) / y_spread, validate_args=False)
        elif isinstance(family, Binomial):
            y_centre = -weights @ rows.offset / total
        else:
            exposure = weights @ jnp.exp(rows.offset)
            y_centre = jnp.log((weights @ rows.y + 0.5) / jnp.where(exposure > 0, exposure, 1))

        width = WIDTH * y_spread
        mixing = jnp.where(is_intercept[:, None], means[None], jnp.diag(spreads)) / width
        checks = {
            Status.NO_DATA: data.n == 0,
            Status.TOO_FEW_ROWS: ~varies & (data.n == 1),
            Status.NO_MODE: ~varies,
            Status.NOT_IDENTIFIED: jnp.any(fixed & ~is_intercept),
        }
        return Belief(
            parts=standard_normal(rows.k, total.dtype, sigma),
            mixing=mixing,
            centre=jnp.where(is_intercept, y_centre / width, 0),
            log_det=jnp.log(spreads / width).sum(),
            status=verdict(checks),
        )
