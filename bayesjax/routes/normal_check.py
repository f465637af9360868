"""Check an approximation against the posterior itself, by importance sampling.

Pareto k-hat alone passes a Normal that is a quarter too narrow. So the approximation's means,
sds and interval ends are also set against importance-corrected ones. Half the draws for that come
from a Normal, and half from a Student-t around it, which reaches tails that the Normal never would.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri

from bayesjax.engine.keys import Seed
from bayesjax.engine.tiles import POINT_VALUES
from bayesjax.model.target import Affine, Start, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.pareto import MAX_PARETO_K, pareto_k
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.status import Status

DRAWS = 1024
TAIL_DF = 4
# Inside the errors that a user should hear of, 0.3 sd and 25%, by the check's own noise.
MAX_MEAN_ERROR = 0.2
MAX_SD_ERROR = 0.15
# The 95% interval's ends, as Normal scores of the mass beyond them. One end may be off by the 0.3
# sd that matters and the check's noise, and the two together may leave the interval holding 92%.
END_SCORE = 1.96
MAX_END_ERROR = 0.35
MAX_WIDTH_ERROR = 0.2
# Heavy tails show best further out. With an sd too small by `MAX_SD_ERROR`, a Normal has this much
# of its mass outside its 99% interval.
FAR_SCORE = 2.576
MAX_FAR_MASS = math.erfc(FAR_SCORE * (1 - MAX_SD_ERROR) / math.sqrt(2))
# With fewer effective draws than this, the corrected moments vouch for nothing.
MIN_EFFECTIVE_DRAWS = 100
EQUAL_RATIOS = 1e-3  # in the log
# k-hat ignores scale, so it counts only where the ratios vary enough to cost this share of draws.
PARETO_K_EFFICIENCY = 0.25


@struct
class Reference:
    """Importance-corrected moments of the unconstrained parameters."""

    mean: Array
    sd: Array
    effective_draws: Array
    log_evidence: Array
    proposal: Affine  # from z to the unconstrained parameters
    z: Array
    change: Array  # each draw's weight, less the weight that it has under the proposal's Normal

    def beyond(self, edge: Array, side: int) -> Array:
        """The mass above (`side` 1) or below (-1) each parameter's `edge`, then its variance."""
        basis, gap = self.proposal.basis, side * (edge - self.proposal.base)
        passed = (side * self.z @ basis > gap[None]).astype(gap.dtype)
        mass = ndtr(-gap / jnp.linalg.norm(basis, axis=0)) + self.change @ passed
        return jnp.stack([mass, self.change**2 @ passed])


def accuracy(truth: Reference, mean: Array, sd: Array) -> Values:
    """`mean_error`, in corrected sds, and `sd_ratio` are by parameter."""
    errors = {"mean_error": (mean - truth.mean) / truth.sd, "sd_ratio": sd / truth.sd}
    return Values(errors, effective_draws=truth.effective_draws, log_evidence=truth.log_evidence)


def is_poor(found: Values, leniency: Array) -> Array:
    close = jnp.abs(found.mean_error) < MAX_MEAN_ERROR * leniency
    close &= jnp.abs(found.sd_ratio - 1) < MAX_SD_ERROR * leniency
    return ~(close.all() & (found.effective_draws >= MIN_EFFECTIVE_DRAWS))


def values_held(target: Target) -> int:
    """By one problem's check: a few arrays of all its draws, and a block of them on every row."""
    return 4 * DRAWS * target.size + 2 * min(DRAWS * target.width, POINT_VALUES)


def mirrored_normal(seed: Seed, stream: Array, count: int, size: int, dtype: jnp.dtype) -> Array:
    half = seed.normal(stream, (count // 2, size), dtype)
    return jnp.concatenate([half, -half])


def _log_normal(z: Array) -> Array:
    return -(jnp.sum(z**2, axis=1) + z.shape[1] * math.log(2 * math.pi)) / 2


def _corrected(frame: Affine, z: Array, change: Array) -> tuple[Array, Array]:
    """The means and sds of `frame(z)`, where `change` is as in `Reference`."""
    shifts = z @ frame.basis
    mean = change @ shifts
    variance = jnp.sum(frame.basis**2, axis=0) + change @ shifts**2 - mean**2
    return frame.base + mean, jnp.sqrt(variance)


def reference(target: Target, proposal: Affine, seed: Seed) -> tuple[Reference, Array]:
    """Corrected moments from draws around `proposal(z)`, and its Normal draws' log ratios."""
    size, dtype, half = target.size, proposal.base.dtype, DRAWS // 2
    # A chi-squared variable of even df is -2 times a sum of log uniforms.
    uniform = seed.uniform(0, (half // 2, TAIL_DF // 2)).astype(dtype)
    widths = jnp.tile(jnp.sqrt(TAIL_DF / (-2 * jnp.log(uniform).sum(1))), 2)
    normal, tail = (mirrored_normal(seed, stream, half, size, dtype) for stream in (1, 2))
    z = jnp.concatenate([normal, widths[:, None] * tail])
    squares = jnp.sum(z**2, axis=1)
    log_normal = _log_normal(z)
    log_t = (
        math.lgamma((TAIL_DF + size) / 2)
        - math.lgamma(TAIL_DF / 2)
        - size / 2 * math.log(TAIL_DF * math.pi)
        - (TAIL_DF + size) / 2 * jnp.log1p(squares / TAIL_DF)
    )
    log_mixture = jnp.logaddexp(log_normal, log_t)
    log_target = target.at_points(proposal.columns(z.T))
    weights = jax.nn.softmax(log_target - log_mixture)

    # The Normal's own moments are known, so only the difference from them is estimated.
    frame = target.frame.after(proposal)
    change = weights - jax.nn.softmax(log_normal - log_mixture)
    mean, sd = _corrected(frame, z, change)
    evidence = jax.nn.logsumexp(log_target - log_mixture) - math.log(half) + target.log_constant
    evidence += jnp.log(jnp.abs(jnp.diagonal(proposal.basis))).sum()
    effective = 1 / jnp.sum(weights**2)
    found = Reference(mean, sd, effective, evidence, frame, z, change)
    return found, (log_target - log_normal)[:half]


def poor_ends(truth: Reference, mean: Array, sd: Array, target: Target) -> Array:
    """Whether a Normal's intervals end in the wrong place, as they do under heavy tails."""
    (near, _), (far, variance) = (
        jnp.stack([truth.beyond(mean + side * score * sd, side) for side in (-1, 1)], axis=1)
        for score in (END_SCORE, FAR_SCORE)
    )
    errors = (END_SCORE + ndtri(near)) / target.leniency()[None]
    close = (jnp.abs(errors) < MAX_END_ERROR).all(0) & (errors.mean(0) < MAX_WIDTH_ERROR)
    most = far.sum(0) + 2 * jnp.sqrt(variance.sum(0))
    return ~jnp.all(close & (most < MAX_FAR_MASS * target.leniency()))


def poor_jointly(truth: Reference, proposal: Affine, fitted: Affine, leniency: Array) -> Array:
    """Whether a Normal is off along the whitened axes, or along those of the check's draws.

    A wrong correlation shows there, where every marginal may be right.
    """
    mean, sd = _corrected(proposal, truth.z, truth.change)
    ratios = jnp.linalg.norm(fitted.basis, axis=0) / sd
    if proposal is fitted:
        own = Affine.identity(truth.z.shape[1], sd.dtype)
        ratios = jnp.append(ratios, 1 / _corrected(own, truth.z, truth.change)[1])
    mean_error = jnp.sqrt(jnp.mean(((fitted.base - mean) / sd) ** 2))
    worst = jnp.maximum(mean_error / MAX_MEAN_ERROR, jnp.abs(ratios - 1).max() / MAX_SD_ERROR)
    return ~(worst < leniency.max())


def check_normal(
    start: Start, target: Target, fitted: Affine, seed: Seed, around: Affine | None = None
) -> tuple[Values, dict[Status, Array], Array]:
    """Judge the Normal `fitted(noise)`, by draws `around` another if its own do not reach.

    Give the diagnostics, the checks, and its draws' log ratios without the constant terms.
    """
    target, fitted = jax.lax.stop_gradient((target, fitted))
    truth, log_ratios = reference(target, around or fitted, seed)
    if around is not None:
        z = mirrored_normal(seed, 1, DRAWS // 2, target.size, target.dtype)
        log_ratios = target.at_points(fitted.columns(z.T)) - _log_normal(z)
    frame = target.frame.after(fitted)
    mean, sd = frame.base, jnp.linalg.norm(frame.basis, axis=0)
    # The ratios of an exact answer differ only by rounding, which has no tail to fit.
    shape = jnp.where(jnp.ptp(log_ratios) < EQUAL_RATIOS, 0, pareto_k(log_ratios))
    found = accuracy(truth, mean, sd) | {"pareto_k": shape}
    share = 1 / jnp.sum(jax.nn.softmax(log_ratios) ** 2) / len(log_ratios)
    heavy = ~(found.pareto_k <= MAX_PARETO_K) & ~(share >= PARETO_K_EFFICIENCY)
    poor = is_poor(found, target.leniency()) | poor_ends(truth, mean, sd, target) | heavy
    poor |= poor_jointly(truth, around or fitted, fitted, target.leniency())
    failed = {
        Status.SEVERAL_MODES: start.several_modes,
        Status.POOR_APPROXIMATION: poor | ~start.at_mode,
    }
    return found, failed, log_ratios
