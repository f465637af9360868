"""A Gaussian problem's exact posterior: a mixture of Normals over sigma and a prior's draws."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp

from bayesjax.model.belief import Belief
from bayesjax.model.closed_form import MAX_ROUNDING_SHARE
from bayesjax.model.conditional import (
    Blocks,
    Spectrum,
    blocks,
    given_sigma,
    spectrum,
    triangular_spectrum,
)
from bayesjax.model.families import Gaussian
from bayesjax.model.independent import Independent, scalar
from bayesjax.model.observed import observe
from bayesjax.model.population import Population
from bayesjax.model.priors import Prior
from bayesjax.model.regression import belief_of, belief_status
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import Solution, least_squares
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.quadrature import COARSE, FINE, Panels, Resolution, find_panels
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.reduce.factor import Factor

# An expectation that gets this share from the last node of an unbounded tail has not converged.
MAX_TAIL_SHARE = 1e-3


@struct
class Branch:
    """The posterior under one fixed prior."""

    problem: Blocks
    found: Spectrum
    parts: Independent
    panels: Panels

    def log_mass(self, low: Array = -jnp.inf, high: Array = jnp.inf) -> tuple[Array, Array]:
        """Nodes in log sigma between two limits, and the log of the evidence at each."""
        x, weights = self.panels.nodes(low, high)
        none = jnp.zeros((0, len(self.found.base)), x.dtype)
        density = given_sigma(self.problem, self.found, x, none)[0] + _log_prior(self.parts, x)
        return x, jnp.where(
            weights > 0, density + jnp.log(jnp.where(weights > 0, weights, 1)), -jnp.inf
        )


def _log_prior(parts: Independent, log_sigma: Array) -> Array:
    return jax.vmap(lambda x: parts.extra_log_density("sigma", x))(log_sigma)


def branch(
    problem: Blocks, found: Spectrum, parts: Independent, centre: Array, resolution: Resolution
) -> Branch:
    fixed, noise, centre = jax.lax.stop_gradient((found, parts, centre))
    support = getattr(noise.sigma, "support", None)
    limits = getattr(support, "lower_bound", 0), getattr(support, "upper_bound", math.inf)
    bounds = jnp.log(
        jnp.stack([jnp.maximum(scalar(jnp.asarray(a, centre.dtype)), 0) for a in limits])
    )
    panels = find_panels(
        lambda x: fixed.log_evidence(x) + _log_prior(noise, x), centre, bounds, resolution
    )
    return Branch(problem, fixed, parts, panels)


def population_branch(factor: Factor, draw: Population) -> Branch:
    """For one draw of a population that has coefficients."""
    belief = draw.one(factor.x.shape[1])
    problem = blocks(factor, belief)
    found = triangular_spectrum(jax.lax.stop_gradient(problem))
    squares = found.rss + draw.dfs * draw.scales**2
    centre = jnp.log(squares / (draw.dfs + factor.count)) / 2
    return branch(problem, found, belief.parts, centre, COARSE)


def _general_branch(factor: Factor, belief: Belief, resolution: Resolution) -> tuple:
    problem = blocks(factor, belief)
    fixed = jax.lax.stop_gradient(problem)
    alone = least_squares(fixed.x, fixed.y, fixed.tolerance, True)
    total = fixed.y @ fixed.y
    exact = (fixed.count <= alone.rank) | (alone.rss <= fixed.tolerance**2 * total)
    variance = jnp.where(exact, total / fixed.count, alone.rss / (fixed.count - alone.rank))
    centre = jnp.log(jnp.where(variance > 0, variance, 1)) / 2
    span = fixed.stacked(centre)
    # The prior's mean, with the flat coefficients left where least squares puts them.
    flat = belief.parts.flat(len(span.coef))
    base = least_squares(fixed.P, fixed.p, fixed.tolerance, False).coef
    found = spectrum(fixed, jnp.where(flat, span.coef, base), span.root)
    # Rounding leaves a perfect fit some residual, which must not pass for noise.
    perfect = exact & (fixed.count > alone.rank) & (belief.parts.sigma is None)
    return branch(problem, found, belief.parts, centre, resolution), span, perfect


@struct
class ScaleMixture:
    """`branches` is by the prior's draws; `log_sigma` and `weights` are `(draws, nodes)`."""

    branches: Branch
    log_sigma: Array
    weights: Array
    log_totals: Array  # what divides each draw's masses to give `weights`
    log_evidence: Array
    span: Solution | None  # None if the prior identifies everything
    status: Array

    def components(self, a: Array) -> tuple[Array, Array]:
        """The mean and variance of `a @ coef` in each component."""
        each = jax.vmap(given_sigma, (0, 0, 0, None))
        _, mean, variance = each(
            self.branches.problem, self.branches.found, self.log_sigma, a[None]
        )
        return mean[:, 0], variance[:, 0]

    def identifies(self, A: Array) -> Array:
        known = jnp.ones(len(A), bool) if self.span is None else self.span.identifies(A)
        return known & is_usable(self.status)

    def expect(self, values: Array) -> Array:
        return jnp.sum(self.weights * values)

    def diverges(self, values: Array) -> Array:
        """Whether the expectation of these positive values is infinite."""
        last = jnp.sum((self.weights * values)[:, -1], where=~self.branches.panels.bounded)
        return last > MAX_TAIL_SHARE * self.expect(values)

    def sigma_tail(self, log_sigma: Array, upper: bool) -> Array:
        limit = {"low" if upper else "high": log_sigma}
        log_mass = jax.vmap(lambda one: one.log_mass(**limit)[1])(self.branches)
        return jnp.exp(log_mass - self.log_totals[:, None]).sum()


def scale_mixture(factor: Factor, prior: Prior, own_rows_seen: bool) -> ScaleMixture:
    """With `own_rows_seen` the draws were learnt from these rows too, so stay equally likely."""
    k, span, perfect = factor.x.shape[1], None, jnp.array(False)
    data = observe(factor, Gaussian(), factor.x.dtype)
    status = data.status
    if isinstance(prior, Population) and prior.means is not None:
        branches = jax.vmap(population_branch, (None, 0))(factor, prior)
    else:
        pooled = isinstance(prior, Population)
        if isinstance(prior, Population):
            beliefs = jax.vmap(lambda draw: draw.one(k))(prior)
        else:
            beliefs = jax.tree.map(
                lambda a: jnp.asarray(a)[None], belief_of(prior, data, Gaussian())
            )
        branches, *rest = jax.vmap(
            lambda b: _general_branch(factor, b, COARSE if pooled else FINE)
        )(beliefs)
        belief, span, perfect = jax.tree.map(lambda a: a[0], (beliefs, *rest))
        status = worst(status, belief_status(data, Gaussian(), belief, span))

    log_sigma, log_mass = jax.vmap(Branch.log_mass)(branches)
    below, above = branches.panels.open_ends.any(0)
    finite = jnp.isfinite(jax.lax.stop_gradient(logsumexp(log_mass)))
    size = jnp.linalg.norm(branches.problem.y[0]) / jnp.sqrt(jnp.maximum(factor.count, 1))
    swamped = jnp.finfo(size.dtype).eps * size / jnp.exp(branches.panels.anchors.max())
    checks = {
        Status.TOO_FEW_ROWS: above & finite,
        Status.NO_MODE: below | perfect | ~finite,
        Status.ILL_CONDITIONED: swamped > MAX_ROUNDING_SHARE,
    }
    status = worst(status, verdict(checks))
    log_mass = jnp.where(is_usable(status), log_mass, 0)
    each, log_draws = logsumexp(log_mass, axis=1), math.log(len(log_mass))
    totals = each + log_draws if own_rows_seen else jnp.full_like(each, logsumexp(each))
    weights = jnp.exp(log_mass - totals[:, None])
    return ScaleMixture(
        branches, log_sigma, weights, totals, logsumexp(each) - log_draws, span, status
    )
