"""A latent Gaussian model's corrected EP posterior, by a fast path or a stable fallback."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.operation import Operation
from bayesjax.model.ep import sweeps
from bayesjax.model.ep.corrections import Corrected, corrected
from bayesjax.model.ep.sweeps import Latent, Rule
from bayesjax.model.mode import find_mode
from bayesjax.model.start import MAX_FLOAT32_ERROR
from bayesjax.model.target import Target
from bayesjax.numerics.arrays import Array, cast
from bayesjax.numerics.cumulants import count_packed
from bayesjax.numerics.lowering import Like
from bayesjax.numerics.pytree import replace, struct

# Each way sweeps by one rule, and takes its corrections from a finer one that also checks it.
FAST_RULES = Rule.hermite(6), Rule.hermite(10)
STABLE_RULES = Rule.trapezoid(40), Rule.trapezoid(61)
NEWTON_STEPS, FAST_SWEEPS, STABLE_SWEEPS = 2, 6, 100
# Sweeps stop after one that moved less than this, in sds. It leaves several times less to go.
FAST_STEP, STABLE_STEP = 0.15, 0.02
# The most that a finer rule may move an answer, in sds. The corrections make up that much.
MAX_MISMATCH = 0.1
# A posterior that needs more correction than this has rows too far from Normal for few nodes.
FAST_CORRECTION = 0.25


@struct
class _AsTarget(Target):
    model: Latent

    @property
    def is_concave(self) -> bool:
        return True

    def log_density(self, z: Array) -> Array:
        model = self.model
        prior = z @ (model.pull - model.precision @ z / 2)
        return prior + model.log_likelihoods(z @ model.columns).sum()


def _fast(given: Latent) -> tuple[Corrected, Array]:
    """In float32, from a few unguarded Newton steps."""
    model = cast(given, np.float32)

    def newton(_: Array, sites: Array) -> Array:
        return sweeps.taylor_sites(model, sweeps.solve(model, sites).mean)

    sites = sweeps.taylor_sites(model, jnp.zeros_like(model.centre))
    sites = jax.lax.fori_loop(0, NEWTON_STEPS, newton, sites)
    update = partial(sweeps.sweep, FAST_RULES[0], model)
    found = corrected(
        model, sweeps.fixed_point(update, sites, FAST_STEP, FAST_SWEEPS)[0], FAST_RULES[1]
    )
    stands = (found.mismatch < MAX_MISMATCH) & (found.correction < FAST_CORRECTION)
    return cast(found, given.centre.dtype), stands & (found.rounding < MAX_FLOAT32_ERROR)


def _stable(tolerance: float, model: Latent) -> Corrected:
    """In the model's own precision, from its mode, until a sweep moves less than `tolerance`.

    The `mismatch` is infinite if there is no mode.
    """
    fixed, (coarse, fine) = jax.lax.stop_gradient(model), STABLE_RULES
    mode = find_mode(_AsTarget(None, None, fixed), jnp.zeros_like(fixed.pull))  # type: ignore[arg-type]
    update = partial(sweeps.sweep, coarse, fixed)
    sites = sweeps.taylor_sites(fixed, mode.point @ fixed.columns)
    sites = sweeps.fixed_point(update, sites, tolerance, STABLE_SWEEPS)[0]
    found = corrected(model, sweeps.following(coarse, STABLE_SWEEPS, model, sites), fine)
    exists = mode.found & ~(model.improper & mode.ran_off)
    return replace(found, mismatch=jnp.where(exists, found.mismatch, jnp.inf))


def converged(model: Latent) -> Corrected:
    """With the sites settled so far that it is a smooth function of the model."""
    return _stable(float(jnp.finfo(model.pull.dtype).eps) ** 0.4, model)


def _shapes(model: Any) -> Corrected:
    k, like = model.pull.shape[0], partial(Like, dtype=model.pull.dtype)
    return Corrected(like((k,)), like((k, k)), like((count_packed(k),)), *[like(())] * 4)


_either = Operation(_shapes, careful=partial(_stable, STABLE_STEP), quick=_fast, careful_on_cpu=1)


@jax.custom_jvp
def posterior(model: Latent) -> Corrected:
    """By the fast path where that stands. Its derivatives are always `converged`'s."""
    return _either(model)


@posterior.defjvp
def _posterior_jvp(primals: tuple, tangents: tuple) -> tuple[Corrected, Corrected]:
    with jax.default_matmul_precision("highest"):
        return posterior(*primals), jax.jvp(converged, primals, tangents)[1]
