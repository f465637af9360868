"""The posterior of one Gaussian problem under a conjugate prior.

sigma^2 ~ Scaled-Inv-chi^2(df, scale^2) and beta | sigma ~ N(coef, sigma^2 root root').
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from bayesjax.model.conjugate import Conjugate, ConjugatePrior, Jeffreys, PriorRows, Zellner
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import Solution, least_squares, rounding
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.status import Status, is_usable, verdict
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import intercept_mask

# A problem is ill-conditioned when rounding can move its results by this share of their size.
MAX_ROUNDING_SHARE = 1e-3


@struct
class ClosedForm:
    """Finite even when flagged, so NaN is put in only as results leave and no gradient sees it."""

    solution: Solution
    df: Array
    scale: Array
    status: Array

    @property
    def has_centre(self) -> Array:
        return is_usable(self.status)

    @property
    def has_spread(self) -> Array:
        return is_usable(self.status) & (self.status != Status.PERFECT_FIT)


def stacked(factor: Factor, rows: PriorRows) -> tuple[Array, Array, Array]:
    """The prior's rows over the data's, and whether they are small enough to square."""
    X, y = jnp.concatenate([rows.x, factor.x]), jnp.concatenate([rows.y, factor.y])
    x_fits, y_fits = jnp.isfinite(jnp.sum(X**2)), jnp.isfinite(jnp.sum(y**2))
    return jnp.where(x_fits, X, 0), jnp.where(y_fits, y, 0), x_fits & y_fits


def closed_form(factor: Factor, prior: ConjugatePrior) -> ClosedForm:
    rows = prior.rows(factor)
    X, y, finite = stacked(factor, rows)
    k, precision = X.shape[1], jnp.finfo(X.dtype)
    tolerance = rounding(jax.lax.stop_gradient(factor.count), k, X.dtype)
    flat, proper = isinstance(prior, Jeffreys), isinstance(prior, Conjugate)
    solution = least_squares(X, y, tolerance, flat)
    df = factor.count + rows.df - (solution.rank if flat else 0)
    ss = rows.ss + solution.rss

    # The residual is what is left when terms of this size cancel.
    terms = jnp.linalg.norm(jnp.append(solution.lengths * solution.coef, y))
    noise = jnp.sqrt(ss)
    inexact = ~(precision.eps * jnp.maximum(solution.condition, terms / noise) < MAX_ROUNDING_SHARE)
    underflow = (solution.lengths**2 < precision.tiny / precision.eps) & jnp.any(X != 0, axis=0)
    status = verdict(
        {
            Status.INVALID_PRIOR: ~rows.valid,
            Status.INVALID_DATA: ~(factor.valid & finite),
            Status.NO_DATA: (factor.n == 0) & (not proper),
            Status.TOO_FEW_ROWS: ~(df > 0),
            Status.PERFECT_FIT: (noise <= tolerance * terms) & (not proper),
            Status.ILL_CONDITIONED: inexact | underflow.any(),
            Status.NOT_IDENTIFIED: solution.rank < k,
        }
    )
    df = jnp.where(df > 0, df, 1)
    return ClosedForm(solution, df, jnp.sqrt(jnp.where(ss > 0, ss, 1) / df), status)


def log_evidence(factor: Factor, prior: ConjugatePrior) -> Array:
    """log p(y); under `Zellner`, up to a constant that models with an intercept share."""
    post, rows = closed_form(factor, prior), prior.rows(factor)
    half = post.df / 2
    shared = (
        factor.log_weight / 2 + gammaln(half) - half * jnp.log(math.pi * post.df * post.scale**2)
    )
    if isinstance(prior, Zellner):
        # rows.df is -1 where there is an intercept, whose flat prior leaves 1 / sqrt(sum w).
        slopes = post.solution.rank + rows.df
        is_intercept = intercept_mask(factor.constant)
        level = jnp.where(is_intercept, factor.constant, 1)
        total = jnp.sum((factor.x / level[None]) ** 2, where=is_intercept[None]) + 1 + rows.df
        own = -slopes / 2 * jnp.log1p(prior.strength(factor)[0]) - jnp.log(total) / 2
        known = post.has_spread
    else:
        log_det = least_squares(rows.x, rows.y, 0 * half, True).log_det - post.solution.log_det
        own = log_det + rows.df / 2 * jnp.log(math.pi * rows.ss) - gammaln(rows.df / 2)
        known = post.has_spread & (post.solution.rank == len(rows.x))
    return jnp.where(known, shared + own, jnp.nan)
