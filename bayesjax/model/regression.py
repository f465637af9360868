"""A regression's log density, and the starting point from which every route sees it whitened."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from bayesjax.model.belief import Belief
from bayesjax.model.closed_form import MAX_ROUNDING_SHARE, closed_form, log_evidence, stacked
from bayesjax.model.conjugate import ConjugatePrior, Jeffreys
from bayesjax.model.families import Family, StudentT
from bayesjax.model.independent import Independent
from bayesjax.model.known_noise import KnownNoise
from bayesjax.model.mode import find_mode
from bayesjax.model.observed import Observed, observe
from bayesjax.model.priors import Prior
from bayesjax.model.rivals import settle
from bayesjax.model.starts import robust_fits, weighted_fit
from bayesjax.model.target import Affine, Start, Target
from bayesjax.model.weak import Weak
from bayesjax.numerics.arrays import Array, cast
from bayesjax.numerics.least_squares import Solution, beyond_squares, least_squares, rounding
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.numerics.special import safe_sqrt
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows

# Rounding beyond this in the log density would bias a sampler's acceptance test.
MAX_DENSITY_ROUNDING = 0.05
# A sampler's loop may run in float32 if that moves the log density by less than this.
MAX_FLOAT32_ERROR = 2e-3
# How many times the usual error an approximation is allowed in log sigma or the log dispersion.
EXTRA_LENIENCY = 1.5
# Where to look for a start inside the prior's support, in log sigma from the residuals' own.
EXTRA_OFFSETS = (0, -1, 1, -2, 2, -4, 4, -8, 8, -16, 16)


@struct
class RegressionTarget(Target):
    """The parameters are the coefficients, then log sigma or the log dispersion if there is one."""

    # Each row's linear predictor, what the prior's parts apply to, and the log extra parameter.
    # They are one map because a product of small matrices costs about the same whatever its size.
    linear: Affine
    rows: Rows  # without X, which `linear` has absorbed
    power: Array
    hidden: Array
    parts: Independent | None  # None if the prior is among the rows
    dropped: Array  # columns that repeat others; they get a unit Normal and touch nothing
    family: Family = static()

    def log_density(self, z: Array) -> Array:
        k, extra = len(self.dropped), self.family.extra
        eta, mixed = jnp.split(self.linear(z), [len(self.power)])
        log_extra = mixed[k] if extra else 0
        total = jnp.sum(self.power * self.family.kernel(eta, log_extra, self.rows))
        total -= self.hidden * log_extra
        if self.parts is None or self.parts.flat(k).any():
            total -= jnp.sum(self.dropped * mixed[:k] ** 2) / 2
        if self.parts is not None:
            total += self.parts.coef_log_density(mixed[:k])
            total += self.parts.extra_log_density(extra, log_extra) if extra else 0
        return total

    def report(self, z: Array) -> Array:
        values, k = self.frame(z), len(self.dropped)
        return jnp.append(values[:k], jnp.exp(values[k:]))

    def leniency(self) -> Array:
        return super().leniency().at[len(self.dropped) :].set(EXTRA_LENIENCY)


@struct
class Facts:
    n: Array
    span: Solution  # says which combinations of the coefficients are identified
    # The prior's Normal shape over all the parameters, as rows [P p] for -|P theta - p|^2 / 2.
    prior: Array | None

    @staticmethod
    def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
        return {"prior": None} | fields


def _with_conjugate_rows(
    factor: Factor, prior: ConjugatePrior, data: Observed
) -> tuple[Observed, Solution, Array]:
    """Put the prior among the rows. The closed form says whether the posterior exists."""
    post, rows = closed_form(factor, prior), prior.rows(factor)
    X, y, _ = stacked(factor, rows)
    root_ss = jnp.sqrt(jnp.where(rows.ss > 0, rows.ss, 1)) * (rows.ss > 0)
    joined = Rows(jnp.pad(X, ((0, 1), (0, 0))), jnp.append(y, root_ss)).filled(y.dtype)
    rank, half = post.solution.rank, post.df / 2
    log_constant = data.log_constant
    if not isinstance(prior, Jeffreys):
        kernel_mass = (
            rank / 2 * math.log(2 * math.pi)
            - post.solution.log_det
            + gammaln(half)
            - half * jnp.log(half * post.scale**2)
            - math.log(2)
        )
        log_constant = log_evidence(factor, prior) - kernel_mass
    status = jnp.where(post.status == Status.PERFECT_FIT, Status.NO_MODE, post.status)
    data = replace(
        data,
        rows=joined,
        power=jnp.ones_like(joined.y),
        hidden=post.df + rank - len(joined.y),
        log_constant=log_constant,
        status=status.astype(jnp.int32),
    )
    return data, post.solution, post.scale


def _linearised_fit(data: Observed, family: Family, belief: Belief) -> tuple[Solution, Array]:
    """Least squares on the link's scale under the prior's Normal shape, and the noise taken."""
    data, belief = jax.lax.stop_gradient((data, belief))
    rows, k, dtype = data.rows, data.rows.k, data.power.dtype
    tolerance = rounding(data.n, k, dtype)
    response, precision = family.linearised(rows)
    root = jnp.sqrt(data.weights * precision)
    X, y = rows.X * root[:, None], (response - rows.offset) * root
    noise = jnp.ones((), dtype)
    if family.extra == "sigma":
        alone = least_squares(jnp.pad(X, ((0, k), (0, 0))), jnp.pad(y, (0, k)), tolerance, False)
        exact = (data.n <= alone.rank) | (alone.rss <= tolerance**2 * (y @ y))
        variance = jnp.where(exact, y @ y / data.n, alone.rss / (data.n - alone.rank))
        noise = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    loc, tightness = belief.parts.normal_shape(k, dtype)
    X = jnp.concatenate([tightness[:, None] * belief.mixing, X / noise])
    y = jnp.concatenate([tightness * (loc + belief.centre), y / noise])
    fit = least_squares(jnp.nan_to_num(X), jnp.nan_to_num(y), tolerance, False)
    return replace(fit, root=fit.root / noise, slack=fit.slack * noise), noise


def belief_status(data: Observed, family: Family, belief: Belief, fit: Solution) -> Array:
    k, parts = data.rows.k, belief.parts
    loc, tightness = parts.normal_shape(k, data.power.dtype)
    free = parts.flat(k).sum() - (k - fit.rank)
    flat_sigma = family.extra == "sigma" and parts.sigma is None
    checks = {
        Status.INVALID_PRIOR: ~jnp.all(
            jnp.isfinite(loc + tightness) & ((tightness > 0) | parts.flat(k))
        ),
        Status.NO_DATA: (data.n == 0) & (flat_sigma or parts.flat(k).any()),
        Status.TOO_FEW_ROWS: flat_sigma & (data.n <= free + 1),
        Status.ILL_CONDITIONED: (fit.condition * jnp.finfo(loc.dtype).eps > MAX_ROUNDING_SHARE)
        | beyond_squares(jnp.column_stack([data.rows.X, data.rows.y])),
        Status.NOT_IDENTIFIED: fit.rank < k,
    }
    return worst(belief.status, verdict(checks))


def _target(
    data: Observed, family: Family, belief: Belief | None, fit: Solution, noise: Array
) -> RegressionTarget:
    """The density in coordinates that least squares has roughly whitened, whatever the units."""
    fit, noise = jax.lax.stop_gradient((fit, noise))
    rows, k, dtype = data.rows, data.rows.k, noise.dtype
    dropped = (jnp.diagonal(fit.root) == 0).astype(dtype)
    extra = int(family.extra is not None)
    extra_sd = (1 + (0.2 if family.discrete else 2) * data.n.astype(dtype)) ** -0.5
    root = noise * fit.root + jnp.diag(dropped)
    basis = jnp.pad(root.T, (0, extra))
    frame = Affine(
        jnp.append(fit.coef, jnp.log(noise))[: k + extra],
        basis.at[k, k].set(extra_sd) if extra else basis,
    )
    design = Affine(rows.offset, jnp.pad(rows.X.T * (1 - dropped[:, None]), ((0, extra), (0, 0))))
    mixing = Affine.identity(k + extra, dtype)
    log_constant = data.log_constant - dropped.sum() * math.log(2 * math.pi) / 2
    if belief is not None:
        mixing = Affine(
            jnp.pad(-belief.centre, (0, extra)), mixing.basis.at[:k, :k].set(belief.mixing.T)
        )
        if belief.tilt is not None:
            lean, level = belief.tilt
            mixing = Affine(mixing.base.at[:k].add(-lean * level), mixing.basis.at[k, :k].set(lean))
        log_constant += belief.log_det
    target = RegressionTarget(
        frame=frame,
        log_constant=log_constant + jnp.log(jnp.abs(jnp.diagonal(frame.basis))).sum(),
        linear=jax.tree.map(lambda *a: jnp.concatenate(a, -1), design, mixing).after(frame),
        rows=replace(rows, X=None, offset=None),
        power=data.power,
        hidden=data.hidden,
        parts=None if belief is None else belief.parts,
        dropped=dropped,
        family=family,
    )
    if not extra or belief is None:
        return target
    offsets = jnp.asarray(EXTRA_OFFSETS, dtype)
    densities = jax.vmap(lambda v: belief.parts.extra_log_density(str(family.extra), v))
    inside = jnp.isfinite(densities(frame.base[k] + offsets))
    shift = jnp.zeros(k + 1, dtype).at[k].set(offsets[jnp.argmax(inside)] / extra_sd)
    return target.moved(Affine(shift, jnp.eye(k + 1, dtype=dtype)), jnp.zeros((), dtype))


def belief_of(prior: Any, data: Observed, family: Family) -> Belief:
    if isinstance(prior, Independent):
        return Belief.of(prior, data.rows.k, data.power.dtype)
    return prior.belief(data, family)


def _holds_in_float32(target: Target) -> Array:
    """Whether the log density's differences survive float32, at points a few sds around."""
    dtype = target.log_constant.dtype
    points = np.random.default_rng(0).normal(0, 1.5, (8, target.size)).astype(np.float32)
    own = jax.vmap(target.log_density)(points.astype(dtype))
    gaps = jax.vmap(cast(target, np.float32).log_density)(points).astype(dtype) - own
    # Where the density is negligible, so is its rounding.
    return jnp.all(jnp.abs(gaps) < MAX_FLOAT32_ERROR * (1 + (own.max() - own) / target.size))


def _other_starts(
    rough: RegressionTarget, data: Observed, family: Family, belief: Belief, scaled: bool
) -> list[Array]:
    """Points from which a search may reach another mode. A `scaled` prior follows the rows."""
    rough, data, belief = jax.lax.stop_gradient((rough, data, belief))
    n, k, dtype = len(data.power), data.rows.k, data.power.dtype
    eta, mixed = (
        Affine(rough.linear.base[part], rough.linear.basis[:k, part])
        for part in (slice(n), slice(n, n + k))
    )

    def point(z: Array, log_extra: Array) -> Array:
        if family.extra is None:
            return z
        return jnp.append(z, (log_extra - rough.frame.base[k]) / rough.frame.basis[k, k])

    starts: list[Array] = []
    if isinstance(family, StudentT):
        starts += map(point, *robust_fits(eta, data, family.df))
    # With no extra parameter the likelihood is log-concave, and a Normal prior keeps it so.
    if scaled or belief.parts.flat(k).all() or (family.extra is None and belief.parts.is_normal):
        return starts
    response, precision = family.linearised(data.rows)
    weights, (loc, tightness) = data.weights * precision, belief.parts.normal_shape(k, dtype)
    by_rows = weighted_fit(eta.basis.T, response - eta.base, weights)
    by_prior = weighted_fit(mixed.basis.T, loc - mixed.base, tightness**2)
    for z in (by_rows, by_prior):
        log_misfit = jnp.log(weights @ (response - eta(z)) ** 2 / jnp.maximum(data.n, 1))
        starts.append(point(z, -log_misfit if family.discrete else log_misfit / 2))
    return starts


def _with_extra(P: Array, p: Array, tightness: Array, pull: Array) -> Array:
    rows = jnp.column_stack([P, jnp.zeros_like(p), p])
    return jnp.concatenate([rows, jnp.pad(jnp.stack([tightness, pull]), (P.shape[1], 0))[None]])


def _shape(belief: Belief, family: Family, target: Target) -> Array:
    """For `Facts.prior`. The extra parameter's is from its curvature at the posterior's mode."""
    loc, tightness = belief.parts.normal_shape(len(belief.centre), belief.centre.dtype)
    P, p = tightness[:, None] * belief.mixing, tightness * (loc + belief.centre)
    if family.extra is None:
        return jnp.column_stack([P, p])
    at = jax.lax.stop_gradient(target.frame.base[-1])
    density = partial(belief.parts.extra_log_density, family.extra)
    slope, bend = jax.value_and_grad(jax.grad(density))(at)
    tightness = safe_sqrt(-bend)
    pull = tightness * at + jnp.where(tightness > 0, slope, 0) / jnp.where(
        tightness > 0, tightness, 1
    )
    return _with_extra(P, p, tightness, pull)


def _conjugate_shape(factor: Any, prior: Any, noise: Array) -> Array:
    rows = prior.rows(factor)
    tightness = safe_sqrt(2 * rows.df)
    pull = tightness * jnp.log(jnp.where(rows.scale > 0, rows.scale, 1))
    return _with_extra(rows.x / noise, rows.y / noise, tightness, pull)


def start_regression(
    source: Factor | Rows, prior: Prior, family: Family, like: Array, thorough: bool = True
) -> Start:
    """Whiten one problem, in the precision of `like`, and judge whether it has a posterior.

    Unless `thorough`, only the mode nearest to least squares is looked for.
    """
    if isinstance(prior, KnownNoise):
        assert isinstance(source, Factor)
        source, prior = prior.standardised(source), prior.coef
    data, eps = observe(source, family, like.dtype), jnp.finfo(like.dtype).eps
    if isinstance(prior, ConjugatePrior):
        assert isinstance(source, Factor)
        data, fit, noise = _with_conjugate_rows(source, prior, data)
        belief, status, improper = None, data.status, False
    else:
        belief = belief_of(prior, data, family)
        fit, noise = _linearised_fit(data, family, belief)
        status = worst(data.status, belief_status(data, family, belief, fit))
        improper = bool(belief.parts.flat(data.rows.k).any())
    rough = _target(data, family, belief, fit, noise)
    origin = jnp.zeros(rough.size, like.dtype)
    starts = [origin]
    if thorough and belief is not None:
        starts += _other_starts(rough, data, family, belief, isinstance(prior, Weak))
    modes = jax.vmap(lambda z: find_mode(rough, z))(jnp.nan_to_num(jnp.stack(starts)))

    # A flat prior with all but no curvature means that the search ran off towards infinity.
    ran_off = improper & (jnp.trace(modes.inverse, axis1=1, axis2=2) > eps**-0.6)
    found, perfect = modes.found & is_usable(status) & ~ran_off, jnp.array(False)
    if family.extra == "sigma":
        sigma = jnp.exp(jax.vmap(rough.frame)(modes.point)[:, -1])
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
    span = jax.lax.stop_gradient(fit)
    status = worst(status, verdict(checks))
    single = _holds_in_float32(jax.lax.stop_gradient(target)) | ~is_usable(status)
    shape = (
        _conjugate_shape(source, prior, noise) if belief is None else _shape(belief, family, target)
    )
    return Start(target, found, status, Facts(data.n, span, shape), single, rivals)
