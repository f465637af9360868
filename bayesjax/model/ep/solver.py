"""A latent Gaussian model's corrected EP posterior, by a fast path or a stable fallback."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.operation import Operation
from bayesjax.model.ep import hyperparameter, sweeps
from bayesjax.model.ep.corrections import Corrected, corrected
from bayesjax.model.ep.hyperparameter import Grid
from bayesjax.model.ep.latent import Latent, given_theta
from bayesjax.model.ep.sweeps import Rule
from bayesjax.model.mode import find_mode
from bayesjax.model.start import MAX_FLOAT32_ERROR
from bayesjax.numerics.arrays import Array, cast, column_sums
from bayesjax.numerics.cumulants import MAX_WHOLE, Cubes, count_packed
from bayesjax.numerics.lowering import Like
from bayesjax.numerics.pytree import replace, struct

# Each way sweeps by one rule, and takes its corrections from a finer one that also checks it.
FAST_RULES = Rule.hermite(6), Rule.hermite(10)
STABLE_RULES = Rule.trapezoid(40), Rule.trapezoid(61)
NEWTON_STEPS, FAST_SWEEPS, MOST_SWEEPS = 2, 6, 100
# Sweeps stop after one that moved less than this, in sds. It leaves several times less to go.
FAST_STEP, STABLE_STEP = 0.15, 0.02
# The most that a finer rule may move an answer, in sds. The corrections make up that much.
MAX_MISMATCH = 0.1
# A posterior that needs more correction than this has rows too far from Normal for few nodes.
FAST_CORRECTION = 0.25
# An outer node holds 9% of the variance of theta's own score, and 6% of a t's with 4 df.
MAX_OUTER_SHARE = 0.25
MAX_DROPPED_SKEW = 0.5  # which moves an end of a 95% interval by 0.24 sd


@struct
class Mixture:
    """Over theta. The checks are as in `Corrected`, and `mismatch` is infinite with no mode."""

    shares: Array
    mean: Array  # these three have the parts first
    basis: Array
    cumulants: Array | Cubes
    theta: Grid | None
    log_evidence: Array
    correction: Array
    mismatch: Array
    magnitude: Array
    # 1 where the result cannot hold the answer: a node's weight is off by a factor of 2, an outer
    # node holds `MAX_OUTER_SHARE` of a variance, the grid leaves out mass, or skew is dropped.
    strain: Array


def _mixed(solve: Callable[[Latent, Array], Corrected], model: Latent) -> Mixture:
    """`solve` takes a model and a z from which to start."""
    if not model.family.blocks:
        own = solve(model, None)
        parts = jax.tree.map(
            lambda a: a[None], (jnp.ones_like(own.mismatch), own.mean, own.basis, own.cumulants)
        )
        checks = own.correction, own.mismatch, own.magnitude, own.dropped_skew / MAX_DROPPED_SKEW
        return Mixture(*parts, None, own.log_evidence, *checks)  # type: ignore[call-arg]
    grid = hyperparameter.fitted_grid(model)
    nodes, weights = grid.quantiles(hyperparameter.SCORES), hyperparameter.WEIGHTS

    def at(theta: Array) -> tuple[Corrected, Array]:
        return solve(given := model.given(theta), grid.mode), given.theta_log_prior()

    own, log_prior = jax.vmap(at)(nodes)
    log_ratios, weights = (
        own.log_evidence + log_prior - grid.log_density(nodes),
        weights.astype(nodes.dtype),
    )
    shares, grid = jax.nn.softmax(log_ratios + jnp.log(weights)), grid.times(log_ratios)
    ratio, outer = abs(jnp.log2(shares / weights)).max(), _outer_share(model, shares, own)
    dropped = shares @ own.dropped_skew / MAX_DROPPED_SKEW
    return Mixture(
        *(shares, own.mean, own.basis, own.cumulants, grid),
        log_evidence=jax.nn.logsumexp(log_ratios, b=weights),
        correction=shares @ own.correction,
        mismatch=shares @ own.mismatch,
        magnitude=shares @ own.magnitude,
        strain=jnp.stack([ratio, outer / MAX_OUTER_SHARE, grid.beyond, dropped]).max(),
    )


def _outer_share(model: Latent, shares: Array, parts: Corrected) -> Array:
    """The most that the first or last part holds of any linear predictor's variance."""
    gaps = parts.mean - (shares @ parts.mean)[None]
    rows = jnp.concatenate([parts.basis, gaps[:, None]], axis=1) @ model.columns
    held = shares[:, None] * jax.vmap(column_sums)(rows**2)
    total = column_sums(held)
    return jnp.max(jnp.maximum(held[0], held[-1]) / jnp.where(total > 0, total, 1))


def _settled(dtype: Any) -> float:
    """A step after which the answer is a smooth function of the model."""
    return float(jnp.finfo(dtype).eps) ** 0.4


def _fast(precise: bool, model: Latent, start: Array) -> Corrected:
    def newton(_: Array, sites: Array) -> Array:
        return sweeps.taylor_sites(model, sweeps.solve(model, sites).mean)

    if start is None:
        sites = sweeps.taylor_sites(model, jnp.zeros_like(model.centre))
        sites = jax.lax.fori_loop(0, NEWTON_STEPS, newton, sites)
    else:
        sites = sweeps.taylor_sites(model, start @ model.columns)
    until = (_settled(sites.dtype), MOST_SWEEPS) if precise else (FAST_STEP, FAST_SWEEPS)
    sites = sweeps.fixed_point(partial(sweeps.sweep, FAST_RULES[0], model), sites, *until)[0]
    return corrected(model, sites, FAST_RULES[1])


def rounds_little(magnitude: Array, dtype: Any = np.float32) -> Array:
    return magnitude * np.finfo(dtype).eps < MAX_FLOAT32_ERROR


def fast(model: Latent, precise: bool) -> tuple[Mixture, Array]:
    """With few nodes and no line search; and whether that stands."""
    found = _mixed(partial(_fast, precise), model)
    stands = (found.mismatch < MAX_MISMATCH) & (found.correction < FAST_CORRECTION)
    return found, stands & rounds_little(found.magnitude, found.mean.dtype)


def _quickest(model: Latent, precise: bool) -> tuple[Mixture, Array]:
    return cast(fast(model if precise else cast(model, np.float32), precise), model.pull.dtype)


def _stable(tolerance: float, model: Latent, start: Array) -> Corrected:
    fixed, (coarse, fine) = jax.lax.stop_gradient(model), STABLE_RULES
    mode = find_mode(given_theta(fixed), jnp.zeros_like(fixed.pull) if start is None else start)
    sites = sweeps.taylor_sites(fixed, mode.point @ fixed.columns)
    sites = sweeps.fixed_point(partial(sweeps.sweep, coarse, fixed), sites, tolerance, MOST_SWEEPS)[
        0
    ]
    found = corrected(model, sweeps.following(coarse, MOST_SWEEPS, model, sites), fine)
    absent = model.improper & (mode.ran_off | ~mode.found)
    return replace(
        found, mismatch=jnp.where(absent, jnp.inf, jnp.nan_to_num(found.mismatch, nan=1, posinf=1))
    )


def stable(model: Latent, precise: bool) -> Mixture:
    """With many nodes, from its mode."""
    return _mixed(partial(_stable, _settled(model.pull.dtype) if precise else STABLE_STEP), model)


def _shapes(model: Any, precise: bool) -> Mixture:
    (k,), like = model.pull.shape, partial(Like, dtype=model.pull.dtype)
    parts, theta = 1, None
    if model.family.blocks:
        parts, cells = len(hyperparameter.SCORES), like((hyperparameter.CELLS,))
        theta = Grid(like(()), like(()), cells, like((k,)))
    (n,), third = model.power.shape, like((parts, count_packed(k)))
    return Mixture(
        *(like((parts,)), like((parts, k)), like((parts, k, k))),
        Cubes(like((parts, n)), like((parts, n, k))) if k > MAX_WHOLE else third,
        theta,
        *[like(())] * 5,
    )


_either = Operation(_shapes, careful=stable, quick=_quickest, careful_on_cpu=1)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def either(model: Latent, precise: bool) -> Mixture:
    """In one program. Its derivatives are those of the stable way, once that has settled."""
    return _either(model, precise=precise)


@either.defjvp
def _either_jvp(precise: bool, primals: tuple, tangents: tuple) -> tuple[Mixture, Mixture]:
    found = either(*primals, precise)

    def settled(model: Latent) -> Mixture:
        """A problem with no answer would send NaN back to what it shares with the others."""
        return stable(model.harmless_unless(jnp.isfinite(found.mismatch + found.basis.sum())), True)

    with jax.default_matmul_precision("highest"):
        return found, jax.jvp(settled, primals, tangents)[1]
