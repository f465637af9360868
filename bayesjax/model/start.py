"""Where every route starts on a regression: whitened at its mode, with a verdict on its model."""

import math
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from bayesjax.families.base import Family
from bayesjax.model.closed_form import closed_form, log_evidence, stacked
from bayesjax.model.mode import find_mode
from bayesjax.model.observed import Observed, observe
from bayesjax.model.other_starts import other_starts
from bayesjax.model.regression import blocks_log_density, blocks_of, mixing_of, regression_target
from bayesjax.model.rivals import settle
from bayesjax.model.rough import linearised_fit, rough_frame, rough_status
from bayesjax.model.scales import density_of
from bayesjax.model.target import Affine, Start, Target
from bayesjax.numerics.arrays import Array, cast, namespace
from bayesjax.numerics.blocks import Blocks, natural
from bayesjax.numerics.least_squares import Solution
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.special import safe_sqrt
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.priors.density import Density
from bayesjax.priors.rows import ConjugatePrior
from bayesjax.reduce.factor import Factor
from bayesjax.storage.schema import saved_as

# Rounding beyond this in the log density would bias a sampler's acceptance test.
MAX_DENSITY_ROUNDING = 0.05
# A sampler's loop may run in float32 if that moves the log density by less than this.
MAX_FLOAT32_ERROR = 2e-3


@saved_as("problem_summary")
@struct
class ProblemSummary:
    """What an approximate route's result keeps of the rows and the prior."""

    n: Array
    span: Solution  # says which combinations of the coefficients are identified
    # The prior's Normal shape over all the parameters, as rows [P p] for -|P theta - p|^2 / 2.
    prior_shape: Array | None

    def slim(self) -> Self:
        """Without what only an update needs, and with zeros for a span that has every direction."""
        xp, span = namespace(self), self.span
        lacks = span.null.any(axis=(-2, -1), keepdims=True)
        span = replace(span, root=xp.where(lacks, span.root, 0), coef=0 * span.coef)
        return replace(self, span=span, prior_shape=None)


def _with_conjugate_rows(factor: Factor, prior: ConjugatePrior, data: Observed) -> tuple:
    """Put the prior among the rows. Also give the rough fit, its noise and the prior's shape."""
    post, rows = closed_form(factor, prior), prior.rows(factor)
    (X, y, _), fit, half = stacked(factor, rows), post.solution, post.df / 2
    log_constant = data.log_constant
    if not prior.is_flat:
        kernel_mass = fit.rank / 2 * math.log(2 * math.pi) - fit.log_det - math.log(2)
        kernel_mass += gammaln(half) - half * jnp.log(half * post.scale**2)
        log_constant = log_evidence(factor, prior) - kernel_mass
    status = jnp.where(post.status == Status.PERFECT_FIT, Status.NO_MODE, post.status)
    X, y = jnp.pad(X, ((0, 1), (0, 0))), jnp.append(y, safe_sqrt(rows.ss))
    data = replace(data, log_constant=log_constant, status=status.astype(jnp.int32))
    own = safe_sqrt(2 * rows.df) * jnp.stack([1, jnp.log(jnp.where(rows.scale > 0, rows.scale, 1))])
    shape = jnp.column_stack([rows.x, jnp.zeros_like(rows.y), rows.y]) / post.scale
    shape = jnp.concatenate([shape, jnp.pad(own, (X.shape[1], 0))[None]])
    fit = replace(fit, root=fit.root * post.scale, slack=fit.slack / post.scale)
    return data.standing_for(X, y, post.df + fit.rank), fit, post.scale, shape


def _prior_shape(density: Density, blocks: Blocks, mixing: Affine, mode: Array) -> Array:
    """A block's is from its curvature at the posterior's mode."""
    loc, tightness, _ = density.normal_shape()
    at = mixing(mode)[len(loc) :]
    slope = jax.grad(partial(blocks_log_density, density, blocks))
    own = safe_sqrt(-jnp.diagonal(jax.jacfwd(slope)(at))) if len(at) else at
    at += jnp.where(own > 0, slope(at), 0) / jnp.where(own > 0, own, 1) ** 2
    rows = jnp.column_stack([mixing.basis.T, jnp.append(loc, at) - mixing.base])
    return jnp.append(tightness, own)[:, None] * rows


def _holds_in_float32(target: Target) -> Array:
    """Whether the log density's differences survive float32, at points a few sds around."""
    dtype = target.log_constant.dtype
    points = np.random.default_rng(0).normal(0, 1.5, (8, target.size)).astype(np.float32)
    own = jax.vmap(target.log_density)(points.astype(dtype))
    gaps = jax.vmap(cast(target, np.float32).log_density)(points).astype(dtype) - own
    # Where the density is negligible, so is its rounding.
    return jnp.all(jnp.abs(gaps) < MAX_FLOAT32_ERROR * (1 + (own.max() - own) / target.size))


def start_regression(
    source: Any, prior: Any, family: Family, like: Array, thorough: bool = True
) -> Start:
    """Whiten one problem's factor or rows, in the precision of `like`, and judge its posterior.

    Unless `thorough`, only the mode nearest to least squares is looked for.
    """
    if prior.knows_noise:
        source, prior = prior.standardised(source), prior.coef
    data, eps = observe(source, family, like.dtype), jnp.finfo(like.dtype).eps
    blocks = blocks_of(family, prior, data.rows.k)
    if prior.is_conjugate:
        data, fit, noise, shape = _with_conjugate_rows(source, prior, data)
        density, centres, status = None, False, data.status
    else:
        density, centres = density_of(prior, data, family)
        fit, noise = linearised_fit(data, family, density)
        status, shape = rough_status(data, density, fit), None
    frame, dropped = rough_frame(data, family, blocks[1:], density, fit, noise)
    mixing = mixing_of(data, density, len(frame.base), centres and family.has_intercept)
    rough = regression_target(data, family, blocks, density, mixing, frame, dropped)
    origin = jnp.zeros(rough.size, like.dtype)
    starts = [origin, *(other_starts(rough, data, prior.follows_rows) if thorough else ())]
    modes = jax.vmap(lambda z: find_mode(rough, z))(jnp.nan_to_num(jnp.stack(starts)))

    improper = density is not None and bool(density.flat.any())
    ran_off = improper & modes.ran_off
    found, perfect = modes.found & is_usable(status) & ~ran_off, jnp.array(False)
    if family.has_sigma:
        sigma = jax.vmap(lambda z: natural(blocks, rough.frame(z)).sigma)(modes.point)
        size = jnp.sqrt(data.weights @ data.rows.y**2 / jnp.maximum(data.n, 1))
        vanishes = sigma < 64 * eps * size
        found &= ~vanishes
        highest = vanishes[jnp.argmax(jnp.nan_to_num(modes.value, nan=-jnp.inf))]
        perfect = (vanishes[0] | highest) & (data.n > fit.rank + 1)
    target, found, rivals = settle(rough, replace(modes, found=found), origin)
    value = jax.lax.stop_gradient(target).log_density(origin)
    checks = {
        Status.NO_MODE: (improper & ~found) | perfect | ~jnp.isfinite(value),
        Status.ILL_CONDITIONED: eps * jnp.abs(value) > MAX_DENSITY_ROUNDING,
    }
    status = worst(status, verdict(checks))
    single = _holds_in_float32(jax.lax.stop_gradient(target)) | ~is_usable(status)
    if density is not None and density.bend is None:
        shape = _prior_shape(density, blocks[1:], mixing, target.frame.base)
    summary = ProblemSummary(data.n, jax.lax.stop_gradient(fit), shape)
    return Start(target, found, status, summary, single, rivals)
