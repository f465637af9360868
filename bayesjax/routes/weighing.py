"""One problem's weighted points, what they say, and whether that can be trusted."""

import math
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.model.proposal import SCRAMBLINGS
from bayesjax.model.target import Start, Target
from bayesjax.numerics import histogram
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values, marked
from bayesjax.numerics.pareto import MAX_PARETO_K, pareto_k
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import safe_sqrt
from bayesjax.numerics.status import Status, verdict
from bayesjax.results.convergence import MIN_ESS
from bayesjax.results.knots import ENDS, LEVELS, SCORES, logged_values
from bayesjax.results.tabulated import standardised

TAIL = 0.025
END_DENSITY = NormalDist().pdf(NormalDist().inv_cdf(TAIL))
# The Monte Carlo error allowed in an end of a 95% interval, in sds. A Normal's has this from
# `MIN_ESS` independent draws, and a long tail needs more.
MAX_END_ERROR = 0.13
# Unless the posterior is log-concave, the points must be worth this many times more draws.
STRICTNESS = 1.5
# k-hat ignores scale, so it counts only where some weight is this many times the mean.
HEAVY_WEIGHT = 8.0


def log_weights(target: Target, proposal: Any, seed: Seed, count: int, single: bool) -> tuple:
    """The proposal's bent noise, its points' log weights less `log_constant`, and their reports."""
    bent, log_density = proposal.points(seed, count)
    if not target.is_curved and not target.is_transported:  # these very points are kept
        bent = bent.astype(np.float16).astype(bent.dtype)
    values, reports = target.moved(proposal.frame, 0).weighed(bent, single)
    return bent, jnp.where(values < jnp.inf, values, -jnp.inf) - log_density, reports


@struct
class Summary:
    """Of the reported values. Where `is_logged`, the last two are of its log or a spread's root."""

    mean: Array
    sd: Array
    knots: Array  # standardised
    standard: Array  # (p, points), in float32
    mass: Array  # its histograms, by scrambling


def _moments(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    mean = values @ weights
    centred = values - mean[:, None]
    return mean, safe_sqrt(centred**2 @ weights), centred


def summarised(target: Target, values: Array, weights: Array) -> Summary:
    """`values` are `(p, points)`."""
    values, logged = jnp.where(weights[None] > 0, values, 1), logged_values(target.layout)
    mean, sd, centred = _moments(values, weights)
    centre, unit = mean, sd
    rooted = marked(target.layout, lambda block: block.constraint == "spread")
    if logged.any():
        moved = jnp.where(rooted[logged, None], jnp.sqrt(values[logged]), jnp.log(values[logged]))
        own = _moments(moved, weights)
        centre, unit, centred = (
            a.at[logged].set(b) for a, b in zip((mean, sd, centred), own, strict=True)
        )
    standard = (centred / jnp.where(unit > 0, unit, 1)[:, None]).astype(np.float32)
    weights = weights.astype(np.float32)
    mass = histogram.histograms(standard, weights, SCRAMBLINGS)
    knots = centre[:, None] + unit[:, None] * histogram.quantiles(mass.sum(1), LEVELS)
    if rooted.any():  # the lowest bin may reach below zero, where a flat density would not
        least = (
            knots[rooted, len(LEVELS) // 2, None] * np.sqrt(LEVELS / 4).astype(knots.dtype)[None]
        )
        knots = knots.at[rooted].set(2 * jnp.log(jnp.maximum(knots[rooted], least)))
    return Summary(mean, sd, standardised(knots, mean, sd, logged), standard, mass)


def judged(
    target: Target, found: Summary, weights: Array, log_ratios: Array, draws: float
) -> tuple[Values, Array]:
    """The diagnostics and the status, for an answer that also has the noise of so many `draws`.

    Each error is found twice. The scramblings' scatter is the real Monte Carlo error, but it has
    only 7 degrees of freedom. The formula for independent points is steadier, and errs high.
    """
    weights = weights.astype(np.float32)
    mass, count, scale = found.mass.sum(1), len(weights), (TAIL * (1 - TAIL)) ** -0.5
    knots, below = histogram.quantiles(mass, LEVELS), histogram.passed(mass, LEVELS[list(ENDS)])
    x = jnp.broadcast_to(histogram.centres(mass.shape[1]).astype(np.float32), mass.shape)
    # By bin: the value, its square and each tail, scaled to a variance of 1 under a Normal.
    terms = jnp.stack([x, x**2 / math.sqrt(2), scale * below[:, 0], scale * below[:, 1]])
    terms -= jnp.sum(terms * mass[None], axis=2, keepdims=True)
    real = SCRAMBLINGS * jnp.einsum("tpb,psb->tps", terms, found.mass).var(2, ddof=1) + 1 / draws
    squares = histogram.histograms(found.standard, weights**2)[:, 0]
    independent = jnp.sum(terms**2 * squares[None], axis=2) + 1 / draws
    slopes = jnp.stack(
        [(knots[:, e + 1] - knots[:, e - 1]) / float(SCORES[e + 1] - SCORES[e - 1]) for e in ENDS]
    )
    ends = independent[2:] * (slopes / (scale * END_DENSITY)) ** 2

    # Mirrored points are not independent, so the tail is that of their pairs.
    pairs = jax.nn.softmax(log_ratios).astype(np.float32).reshape(SCRAMBLINGS, 2, -1).sum(1)
    varies, shape = found.sd > 0, pareto_k(jnp.log(pairs.ravel()))
    strictness = 1 if target.is_log_concave else STRICTNESS
    needed = MIN_ESS * target.needs
    close = (real * needed < 1).all(0) & (independent * strictness * needed < 1).all(0)
    close &= (ends * target.needs < MAX_END_ERROR**2).all(0)
    heavy = ~(shape <= MAX_PARETO_K) & (weights.max() * count > HEAVY_WEIGHT)
    sound = (close | ~varies).all() & varies.any() & jnp.isfinite(found.mean + found.sd).all()
    bulk, tail = (jnp.where(varies, each.max(0), jnp.nan) for each in (real[:2], real[2:]))
    checks = Values(
        rhat=jnp.sqrt(1 + SCRAMBLINGS * bulk),
        ess_bulk=1 / bulk,
        ess_tail=1 / tail,
        effective_draws=1 / (weights @ weights),
        pareto_k=shape,
    )
    checks = jax.tree.map(lambda a: a.astype(target.dtype), checks)
    return checks, verdict({Status.POOR_APPROXIMATION: ~sound | heavy})


def misses_a_mode(start: Start, target: Target, z: Array, weights: Array) -> Array:
    """Whether the points in some rival mode are too few to have measured its share."""
    rivals = start.rivals
    if rivals is None:
        return jnp.array(False)
    inside = jax.vmap(lambda point: rivals.holds(target.frame, point), 1, 1)(z)
    own = jnp.where(jnp.concatenate([inside, ~inside]), weights[None], 0)
    effective = own.sum(1) ** 2 / jnp.maximum(jnp.sum(own**2, axis=1), 1e-30)
    shares = jnp.concatenate([rivals.share, (rivals.share > 0) * (1 - rivals.share)])
    return jnp.any(effective < MIN_ESS * shares)
