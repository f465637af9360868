"""A population learnt from triangular factors, at O(groups x k^3) an iteration.

The gradient of a group's evidence is the expected gradient of its log prior under its posterior
(Fisher's identity), so nothing is differentiated through an SVD or a quadrature.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp

from bayesjax.engine.axes import flat_take
from bayesjax.engine.mapping import map_problems
from bayesjax.model.closed_form import closed_form
from bayesjax.model.conditional import Spectrum, stack, triangular_spectrum
from bayesjax.model.scale_mixture import population_branch
from bayesjax.numerics.arrays import Array, cast, is_traced
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.quadrature import COARSE
from bayesjax.numerics.status import Status
from bayesjax.priors.density import ScaledInverseChi
from bayesjax.priors.jeffreys import Jeffreys
from bayesjax.priors.population import Pooled, Population
from bayesjax.reduce.factor import Factor
from bayesjax.routes.pooling.hyperposterior import draw_parameters
from bayesjax.routes.pooling.parameters import Parameterisation, Units

# Rounding to steps of h leaves a variance of h^2 / 12. The least that a group can miss a tie by is
# one step in one row, a sum of squares from h^2 / 2 to h^2. So the first is about this share of it.
TIE_SHARE = 1 / 8


@struct
class Residual:
    """All that a group says about its noise when its coefficients are flat."""

    rss: Array
    df: Array


def _moments(found: Spectrum, log_sigma: Array, weights: Array) -> tuple[Array, Array]:
    """The coefficients' posterior mean and covariance."""
    means, variances = found.coordinates(log_sigma)
    mean = means @ weights
    gaps = means - mean[:, None]
    cov = (gaps * weights[None]) @ gaps.T + jnp.diag(variances @ weights)
    return found.base + found.basis @ mean, found.basis @ cov @ found.basis.T


def group_evidence(
    group: Factor | Residual, point: Array, shape: Parameterisation, typical: Array
) -> tuple:
    """One group's log evidence and its gradient. Without a noise part, sigma is 1."""
    if isinstance(group, Residual):

        def evidence(point: Array) -> Array:
            draw = shape.unpack(point, typical)[0]
            half, squares = draw.dfs / 2, draw.dfs * draw.scales**2
            ratio = gammaln(half + group.df / 2) - gammaln(half) - group.df / 2 * jnp.log(squares)
            return ratio - (half + group.df / 2) * jnp.log1p(group.rss / squares)

        return jax.value_and_grad(evidence)(point)

    draw = shape.unpack(point, typical)[0]
    if shape.noise:
        branch = population_branch(group, draw)
        found, (log_sigma, log_mass) = branch.found, branch.log_mass()
    else:
        found = triangular_spectrum(stack(group, draw.one(shape.k)))
        log_sigma = jnp.zeros(1, point.dtype)
        log_mass = found.log_evidence(log_sigma)
    value = logsumexp(log_mass)
    weights = jnp.exp(log_mass - value)
    mean, cov = _moments(found, log_sigma, weights)

    def expected_log_prior(point: Array) -> Array:
        draw = shape.unpack(point, typical)[0]
        mixing = invert_upper(draw.roots)
        squares = jnp.sum((mixing @ (mean - draw.means)) ** 2) + jnp.sum(mixing @ cov * mixing)
        total = jnp.log(jnp.diagonal(mixing)).sum() - squares / 2
        if not shape.noise:
            return total
        noise = weights @ log_sigma, weights @ jnp.exp(-2 * log_sigma)
        return total + ScaledInverseChi(draw.dfs, draw.scales).expected_log_prob(*noise)

    return value, jax.grad(expected_log_prior)(point)


def _unpack(
    point: Array, shape: Parameterisation, typical: Array
) -> tuple[Population, Array, Array]:
    value, gradient = jax.value_and_grad(lambda p: shape.unpack(p, typical)[1])(point)
    return shape.unpack(point, typical)[0], value, gradient


class Evidence:
    """The evidence of a flat batch of groups, as a function of the population's parameters."""

    def __init__(
        self, groups: Factor | Residual, shape: Parameterisation, typical: float = 1.0
    ) -> None:
        self.groups, self.shape = jax.tree.map(lambda a: a[None], groups), shape
        self.count = len(jax.tree.leaves(groups)[0])
        self.common = (shape, np.float64(typical))

    def each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log evidences `(S, G)` and scores `(S, G, p)`, by one program whatever S and G are."""
        work = (self.shape.k + 1) * (4 * COARSE.nodes if self.shape.noise else self.shape.k)
        tile = max(2**15 >> math.ceil(math.log2(work)), 1)
        return map_problems(
            group_evidence,
            (len(points), self.count),
            self.groups,
            points[:, None],
            shared=self.common,
            dtype=np.float64,
            tile=tile,
        )

    def _unpacked(self, points: np.ndarray) -> tuple[Population, np.ndarray, np.ndarray]:
        batch = (len(points),)
        return map_problems(_unpack, batch, points, shared=self.common, dtype=np.float64, tile=32)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (values, scores), (_, log_prior, pull) = self.each(points), self._unpacked(points)
        return values.sum(1) + log_prior, scores.sum(1) + pull, scores

    def population(self, points: np.ndarray) -> Population:
        return self._unpacked(points)[0]

    def learn(self) -> Population:
        points, settled = draw_parameters(self, self.shape.start())
        return replace(self.population(points), settled=settled)


def alone(factor: Factor) -> tuple[Residual, Array]:
    """A group's residual and status under least squares."""
    post = closed_form(factor, Jeffreys())
    return Residual(post.solution.rss, factor.count - post.solution.rank), post.status


def refuse_traced(*inputs: Any) -> None:
    if is_traced(inputs):
        raise ValueError(
            "Pooled learns from the whole batch and cannot be traced; "
            "fit it outside jit and pass post.prior inside"
        )


def learn_gaussian(factor: Factor, pooled: Pooled) -> Population:
    """From a batch of factors of any shape."""
    refuse_traced(factor)
    batch = np.broadcast_shapes(*(a.shape[: factor.n.ndim] for a in jax.tree.leaves(factor)))
    factor = cast(jax.tree.map(np.asarray, factor), np.float64)
    residual, status = map_problems(alone, batch, factor, dtype=np.float64)
    barred = (Status.INVALID_DATA, Status.NO_DATA)
    teaches = np.flatnonzero(~np.isin(status, barred) & (pooled.coef | (residual.df > 0)))
    factor, residual, status = flat_take((factor, residual, status), batch, teaches)
    tied, own = status == Status.PERFECT_FIT, residual.df > 0
    if tied.all():
        raise ValueError(
            "Pooled has nothing to learn from: no group has enough usable rows to leave a residual"
        )
    # A tie's evidence is unbounded as the noise vanishes, but all that it shows is a noise below
    # the response's resolution. So it teaches with the residual that rounding would have hidden.
    noisy, hidden = own & ~tied, 0.0
    if noisy.any():
        rss = residual.rss[noisy]
        hidden = min(TIE_SHARE * rss.min(), np.median(rss / residual.df[noisy]))
    elif tied.any():  # nothing shows the resolution, so the result is marked as not settled
        hidden = TIE_SHARE * Units.of(factor).size ** 2
    residual = replace(residual, rss=np.where(tied, hidden * residual.df, residual.rss))
    typical = np.sqrt(np.median(residual.rss[own] / residual.df[own])) if own.any() else None
    if not pooled.coef:
        return Evidence(residual, Parameterisation(0, True), typical or 1.0).learn()
    last = np.where(tied, np.sqrt(residual.rss), factor.y[:, -1])
    factor = replace(factor, y=np.column_stack([factor.y[:, :-1], last]))
    units, shape = Units.of(factor), Parameterisation(factor.x.shape[-1], True)
    found = Evidence(units.standardise(factor), shape, typical / units.size if typical else 0.7)
    learnt = units.restore(found.learn())
    return replace(learnt, settled=learnt.settled and bool(noisy.any() or not tied.any()))
