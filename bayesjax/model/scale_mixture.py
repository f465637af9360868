"""A Gaussian problem's exact posterior: a mixture of Normals over sigma and a prior's draws."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from bayesjax.families.base import Family
from bayesjax.model.closed_form import MAX_ROUNDING_SHARE
from bayesjax.model.conditional import (
    Spectrum,
    Stacked,
    given_sigma,
    spectrum,
    stack,
    triangular_spectrum,
)
from bayesjax.model.observed import observe
from bayesjax.model.rough import rough_status
from bayesjax.model.scales import density_of
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Block
from bayesjax.numerics.least_squares import Solution, least_squares
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.quadrature import COARSE, FINE, Panels, Resolution, find_panels
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.priors.density import Density, block_log_density, scalar
from bayesjax.priors.population import LEAST_SHARE
from bayesjax.reduce.factor import Factor

# An expectation that gets this share from the last node of an unbounded tail has not converged.
MAX_TAIL_SHARE = 1e-3


@struct
class Branch:
    """The posterior under one fixed prior."""

    problem: Stacked
    found: Spectrum
    noise: Any  # the distribution of sigma, or None for flat
    panels: Panels

    def log_mass(
        self, low: Array = -jnp.inf, high: Array = jnp.inf, plain: bool = False
    ) -> tuple[Array, Array]:
        """Nodes in log sigma between two limits, and the log of the evidence at each.

        If `plain`, it has a derivative by those limits only.
        """
        x, weights = self.panels.nodes(low, high)
        none = jnp.zeros((0, len(self.found.base)), x.dtype)
        own = (
            self.found.log_evidence(x)
            if plain
            else given_sigma(self.problem, self.found, x, none)[0]
        )
        density = own + _log_prior(self.noise, x)
        return x, jnp.where(
            weights > 0, density + jnp.log(jnp.where(weights > 0, weights, 1)), -jnp.inf
        )


def _log_prior(noise: Any, log_sigma: Array) -> Array:
    sigma = Block("sigma", (), "positive")
    return jax.vmap(lambda u: block_log_density(noise, sigma, u))(log_sigma[:, None])


def branch(
    problem: Stacked, found: Spectrum, density: Density, centre: Array, resolution: Resolution
) -> Branch:
    noise = density.blocks["sigma"]
    support = getattr(noise, "support", None)
    ends = getattr(support, "lower_bound", 0), getattr(support, "upper_bound", math.inf)
    limits = jnp.stack([scalar(jnp.asarray(a, centre.dtype)) for a in ends])
    real = (limits > 0) & (limits < math.inf)
    bounds = jnp.where(real, jnp.log(jnp.where(real, limits, 1)), np.array([-np.inf, np.inf]))
    fixed, prior, centre = jax.lax.stop_gradient((found, noise, centre))
    panels = find_panels(
        lambda x: fixed.log_evidence(x) + _log_prior(prior, x),
        centre,
        bounds.astype(centre.dtype),
        resolution,
    )
    return Branch(problem, fixed, noise, panels)


def population_branch(factor: Factor, draw: Any) -> Branch:
    """For one draw of a population that has coefficients."""
    density = draw.one(factor.x.shape[1])
    problem = stack(factor, density)
    found = triangular_spectrum(jax.lax.stop_gradient(problem))
    squares = found.rss + draw.dfs * draw.scales**2
    centre = jnp.log(squares / (draw.dfs + factor.count)) / 2
    return branch(problem, found, density, centre, COARSE)


def _general_branch(factor: Factor, density: Density, resolution: Resolution) -> tuple:
    problem = stack(factor, density)
    fixed = jax.lax.stop_gradient(problem)
    alone = least_squares(fixed.x, fixed.y, fixed.tolerance, True)
    total = fixed.y @ fixed.y
    exact = (fixed.count <= alone.rank) | (alone.rss <= fixed.tolerance**2 * total)
    variance = jnp.where(exact, total / fixed.count, alone.rss / (fixed.count - alone.rank))
    centre = jnp.log(jnp.where(variance > 0, variance, 1)) / 2
    span = fixed.solved(centre)
    # The prior's mean, with the flat coefficients left where least squares puts them.
    base = least_squares(fixed.P, fixed.p, fixed.tolerance, False).coef
    found = spectrum(fixed, jnp.where(density.flat, span.coef, base), span.root)
    # Rounding leaves a perfect fit some residual, which must not pass for noise.
    perfect = exact & (fixed.count > alone.rank) & (density.blocks["sigma"] is None)
    return branch(problem, found, density, centre, resolution), span, perfect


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

    def expect(self, values: Array) -> Array:
        return jnp.sum(self.weights * values)

    def diverges(self, values: Array) -> Array:
        """Whether the expectation of these positive values is infinite."""
        last = jnp.sum((self.weights * values)[:, -1], where=~self.branches.panels.bounded)
        return last > MAX_TAIL_SHARE * self.expect(values)

    def sigma_bracket(self, q: Array) -> tuple[Array, Array]:
        """About a quantile of log sigma: for each branch, two nodes to either side of its own."""
        totals, edges = self.weights.sum(1, keepdims=True), self.branches.panels.edges
        place = jnp.sum(jnp.cumsum(self.weights, axis=1) < q * totals, axis=1, keepdims=True)
        x = jnp.column_stack([edges[:, 0], edges[:, 0], self.log_sigma, *[edges[:, -1]] * 3])
        low, high = (jnp.take_along_axis(x, place + step, axis=1) for step in (0, 4))
        return low.min(where=totals > 0, initial=jnp.inf), high.max(
            where=totals > 0, initial=-jnp.inf
        )

    def sigma_tail(self, log_sigma: Array, upper: bool, plain: bool = False) -> Array:
        limit = {"low" if upper else "high": log_sigma}
        log_mass = jax.vmap(lambda one: one.log_mass(**limit, plain=plain)[1])(self.branches)
        return jnp.exp(log_mass - self.log_totals[:, None]).sum()


@jax.jit  # so that a fit and each question about it share one trace
def scale_mixture(factor: Factor, prior: Any, family: Family) -> ScaleMixture:
    k, span, perfect = factor.x.shape[1], None, jnp.array(False)
    data = observe(factor, family, factor.x.dtype)
    status = data.status
    if prior.is_population and prior.covers(k):
        branches = jax.vmap(population_branch, (None, 0))(factor, replace(prior, shares=None))
    else:
        if prior.is_population:
            each, resolution = jax.vmap(lambda draw: draw.one(k))(prior), COARSE
        else:
            one, resolution = density_of(prior, data, family)[0], FINE
            each = jax.tree.map(lambda a: jnp.asarray(a)[None], one)
        branches, *rest = jax.vmap(lambda d: _general_branch(factor, d, resolution))(each)
        density, span, perfect = jax.tree.map(lambda a: a[0], (each, *rest))
        status = rough_status(data, density, span)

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
    totals, stated = logsumexp(log_mass, axis=1), getattr(prior, "shares", None)
    shares = jnp.full_like(totals, 1 / len(totals)) if stated is None else stated
    log_shares = jnp.log(jnp.maximum(shares, jnp.finfo(shares.dtype).tiny))
    evidence = logsumexp(totals + log_shares)
    if not (prior.is_population and prior.is_own):
        log_shares += totals - evidence
    if stated is not None:
        slight = log_shares[-1] < math.log(LEAST_SHARE)
        log_shares = jax.nn.log_softmax(log_shares.at[-1].add(jnp.where(slight, -1e4, 0)))
    totals -= log_shares
    weights = jnp.exp(log_mass - totals[:, None])
    return ScaleMixture(branches, log_sigma, weights, totals, evidence, span, status)
