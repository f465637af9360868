"""A Normal at each problem's mode, with the curvature there."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.engine.keys import Seed
from bayesjax.methods import importance
from bayesjax.methods.approximate import Approximate, Outcome
from bayesjax.methods.importance import Accuracy
from bayesjax.model.target import Affine, Start
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.pytree import settings, struct
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.posterior.approximations import Normal

SEARCH_STEPS = 100  # of Newton's method, over all of a problem's searches


@struct
class LaplaceDiagnostics(Accuracy):
    pareto_k: Array
    log_evidence: Array  # Laplace's estimate; up to a constant under an improper prior

    def columns(self) -> dict[str, Array]:
        return {n: getattr(self, n) for n in ("pareto_k", "mean_error", "sd_ratio")}


@settings
class Laplace(Approximate):
    """The mode and curvature over the coefficients and log sigma or the log dispersion.

    The answer is deterministic and can be differentiated. Importance sampling checks it, and sets
    `poor_approximation` where it is off.
    """

    needs_key = False

    def gradients(self, size: int) -> int:
        return importance.DRAWS + SEARCH_STEPS * size

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        return self._map(_laplace, start, seed, shared=(shared,))


def _laplace(start: Start, seed: Seed, shared: Any) -> Outcome:
    target = start.target.given(shared)
    fixed, frame = jax.lax.stop_gradient(target), target.frame
    identity = Affine.identity(target.size, frame.base.dtype)
    truth, log_ratios = importance.reference(fixed, identity, seed)
    mean, sd = fixed.frame.base, jnp.linalg.norm(fixed.frame.basis, axis=0)
    found = importance.accuracy(truth, mean, sd)
    poor = found.poor(fixed) | importance.poor_ends(truth, mean, sd, fixed)
    k_hat = importance.pareto_k(log_ratios)
    checks = {
        Status.NO_MODE: ~start.at_mode,
        Status.SEVERAL_MODES: start.several_modes,
        Status.POOR_APPROXIMATION: poor | importance.heavy_ratios(log_ratios, k_hat),
    }
    status = worst(start.status, verdict(checks))
    peak = target.log_density(identity.base) + target.log_constant
    log_evidence = peak + target.size / 2 * math.log(2 * math.pi)
    diagnostics = LaplaceDiagnostics(**vars(found), pareto_k=k_hat, log_evidence=log_evidence)
    return Outcome.judged(Normal(frame.base, frame.basis), diagnostics, status)
