"""The posterior of one Gaussian problem under a conjugate prior.

sigma^2 ~ Scaled-Inv-chi^2(df, scale^2) and beta | sigma ~ N(coef, sigma^2 root root'). Known noise
is the limit of infinite df.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.least_squares import Solution, rounding, square_range
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import log_rising
from bayesjax.numerics.status import Status, is_usable, verdict
from bayesjax.priors.rows import ConjugatePrior, PriorRows
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.solve import Solved, solve, stack

# A problem is ill-conditioned when rounding can move its results by this share of their size.
MAX_ROUNDING_SHARE = 1e-3


@struct
class ClosedForm:
    """Finite even when flagged, so NaN is put in only as results leave and no gradient sees it."""

    solved: Solved
    tolerance: Array
    df: Array
    scale: Array
    status: Array

    @property
    def solution(self) -> Solution:
        return self.solved.solution(self.tolerance)

    @property
    def has_centre(self) -> Array:
        return is_usable(self.status)

    @property
    def has_spread(self) -> Array:
        return is_usable(self.status) & (self.status != Status.PERFECT_FIT)


def tolerance_of(factor: Factor) -> Array:
    count = factor.count if namespace(factor) is np else jax.lax.stop_gradient(factor.count)
    return rounding(count, factor.x.shape[-1], factor.y.dtype)


def stacked(factor: Factor, rows: PriorRows) -> tuple[Array, Array, Array]:
    return stack(factor.x, rows.x, factor.y, rows.y)


def closed_form(factor: Factor, prior: ConjugatePrior, full: bool = True) -> ClosedForm:
    rows = prior.rows(factor)
    solved = solve(factor.x, factor.y, rows.x, rows.y, tolerance_of(factor), full)
    return judged(solved, factor, rows, prior)


def judged(solved: Solved, factor: Factor, rows: PriorRows, prior: ConjugatePrior) -> ClosedForm:
    """Elementwise over any batch axes, in NumPy or JAX."""
    xp, k, tolerance = namespace(solved), factor.x.shape[-1], tolerance_of(factor)
    df = factor.count + rows.df - (solved.rank if prior.is_flat else 0)
    has_df = df > 0
    df = xp.where(has_df, df, 1)
    if prior.knows_noise:
        noise, scale = rows.scale * xp.sqrt(xp.maximum(factor.count, 1)), rows.scale
    else:
        noise = xp.sqrt(rows.ss + solved.rss)
        variance = rows.scale**2 * (rows.df / df) + solved.rss / df
        scale = xp.sqrt(xp.where(variance > 0, variance, 1))
    allowed = MAX_ROUNDING_SHARE / xp.finfo(scale.dtype).eps
    precise = (solved.condition < allowed) & (solved.terms < allowed * noise)
    faint = noise**2 < square_range(scale.dtype)[0]
    estimated = not (prior.is_proper or prior.knows_noise)
    checks = {
        Status.INVALID_PRIOR: ~rows.valid,
        Status.INVALID_DATA: ~(factor.valid & solved.finite),
        Status.NO_DATA: (factor.n == 0) & (not prior.is_proper),
        Status.TOO_FEW_ROWS: ~has_df,
        Status.PERFECT_FIT: (noise <= tolerance * solved.terms) & estimated,
        Status.ILL_CONDITIONED: ~precise | solved.extreme | faint,
        Status.NOT_IDENTIFIED: solved.rank < k,
    }
    return ClosedForm(solved, tolerance, df, scale, verdict(checks))


def proper_evidence(
    factor: Factor, rows: PriorRows, prior: ConjugatePrior, rss: Array, log_det_ratio: Array
) -> Array:
    """log p(y), given half the log determinant of the posterior's precision over the prior's.

    No terms cancel however large df is.
    """
    misfit, n = rss / rows.scale**2, factor.count
    constant = factor.log_weight / 2 - n * (jnp.log(rows.scale) + math.log(2 * math.pi) / 2)
    if prior.knows_noise:
        return constant - log_det_ratio - misfit / 2
    tail = log_rising(rows.df / 2, n / 2) - (rows.df + n) / 2 * jnp.log1p(misfit / rows.df)
    return constant - log_det_ratio + tail


def evidence_of(post: ClosedForm, factor: Factor, rows: PriorRows, prior: ConjugatePrior) -> Array:
    """log p(y); for an improper prior, up to a constant."""
    solved, half = post.solved, post.df / 2
    if prior.is_proper:
        value = proper_evidence(factor, rows, prior, solved.rss, solved.log_det - rows.log_det)
        return jnp.where(post.has_spread & (solved.rank == len(solved.coef)), value, jnp.nan)
    value = gammaln(half) - half * jnp.log(math.pi * post.df * post.scale**2)
    value += factor.log_weight / 2 - prior.log_penalty(factor, solved.rank)
    return jnp.where(post.has_spread, value, jnp.nan)


def log_evidence(factor: Factor, prior: ConjugatePrior) -> Array:
    return evidence_of(closed_form(factor, prior, False), factor, prior.rows(factor), prior)
