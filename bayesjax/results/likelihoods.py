"""What each group's own rows say of one effect, which is what a ranking starts from.

A pooled posterior will not do. It has been drawn to a population with no mass at zero, so a group
with no effect can be sure of the population's sign.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesjax.engine.axes import flat_take
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.ragged import assemble
from bayesjax.model.likelihood import normal_likelihood
from bayesjax.model.observed import estimates_noise
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status
from bayesjax.priors.jeffreys import Jeffreys
from bayesjax.priors.population import Moderated
from bayesjax.results.closed import solve_closed
from bayesjax.results.knots import is_logged
from bayesjax.results.marginals import Marginal, Shifted
from bayesjax.results.shrinkage import MAX_DF, Estimates

# The statuses under which a group teaches the others. Its pooling has no bearing on its likelihood.
SOUND = Status.OK, Status.NOT_IDENTIFIED, Status.POOR_POOLING


@dataclass(frozen=True)
class Likelihoods:
    """For a flat batch. `noise` is the estimated factor in each scale, if it is to be moderated."""

    each: Estimates
    sound: np.ndarray
    noise: np.ndarray | None = None

    @staticmethod
    def of(post: Any, marginal: Marginal) -> "Likelihoods":
        """From the posterior of the effect, whose prior counts as data."""
        each, noise = Estimates.of(marginal), None
        if post.family is not None and not post.own_prior.pools_noise:
            if post.sigma is not None and not post.is_multilevel:
                # The scale of the inverse chi-squared that has this median.
                median = np.asarray(post.sigma.quantile(0.5), float)
                noise = median * np.sqrt(special.chdtri(each.df, 0.5) / each.df)
            elif post.is_multilevel or _has_dispersion(post.family):
                noise = _per_row(post, each)
        return Likelihoods(each, np.isin(post.status, SOUND), noise)

    @staticmethod
    def without_population(post: Any, weights: np.ndarray, constant: float) -> "Likelihoods":
        """Of `weights @ coef + constant`, for a fit of which `was_pooled` holds."""
        if post.method.is_exact:
            own = _under_a_flat_prior(post)
            return Likelihoods.of(
                own, Shifted(own.linear(weights), np.asarray(constant, own.dtype))
            )
        if lacks_likelihoods(post):
            raise ValueError(
                "This pooled fit was saved without each group's own likelihood, which a ranking "
                "needs. Fit it again."
            )
        loc = post.checks.likelihood_mean @ weights + constant
        scale = np.linalg.norm(weights @ post.checks.likelihood_root, axis=-1)
        if np.count_nonzero(weights) == 1 and not constant:
            deviance = post.checks.likelihood_deviance[:, np.flatnonzero(weights)[0]]
            # A deviance near zero says nothing of the scale.
            scale = np.where(deviance > 1, np.abs(loc) / np.sqrt(np.maximum(deviance, 1)), scale)
        pooled_df, df, noise = post.population.df, np.full(len(loc), MAX_DF), None
        if post.family.blocks:  # which were held at an estimate
            df = np.maximum(post.n - post.k + (pooled_df or 0.0), 1)
        each = Estimates(loc, np.where(post.usable, scale, np.nan), df.astype(float))
        if post.family.blocks and pooled_df is None:
            noise = _per_row(post, each)
        return Likelihoods(each, np.isin(post.status, SOUND), noise)


def _has_dispersion(family: Any) -> bool:
    return estimates_noise(family) or any(map(is_logged, family.blocks))


def _per_row(post: Any, each: Estimates) -> np.ndarray:
    """Where no one parameter is the noise: the standard error that a single row would give."""
    return each.scale * np.sqrt(np.maximum(post.n, 1))


def was_pooled(post: Any) -> bool:
    """Whether its prior came from a population, in a way that `without_population` can undo."""
    population = post.population
    return population is not None and (post.method.is_exact or population.means is not None)


def lacks_likelihoods(post: Any) -> bool:
    """Whether it is an approximate pooled fit without what `keeping_likelihoods` adds."""
    return was_pooled(post) and not post.method.is_exact and "likelihood_mean" not in post.checks


def _under_a_flat_prior(post: Any) -> Any:
    """An exact fit. Only a group that leaves no residual keeps the population's noise."""
    status, population = solve_closed(post.data, Jeffreys(), post.shape)[0], post.population
    borrows = np.isin(status, (Status.TOO_FEW_ROWS, Status.PERFECT_FIT))
    noise = np.where(borrows, population.df, 0), np.full(post.shape, population.scale)
    prior = Moderated(*(a.astype(post.dtype) for a in noise))
    status, form = solve_closed(post.data, prior, post.shape)
    return replace(post, status=status, form=form, own_prior=prior, learnt=None)


def keeping_likelihoods(post: Any, pieces: Iterable[tuple[np.ndarray, Any]]) -> Any:
    """With what `without_population` needs of an approximate fit, which keeps no rows.

    `pieces` are dense batches of the rows or factors, with their problems' places.
    """
    if not lacks_likelihoods(post):
        return post
    centre = Values({name: block.mean for name, block in post.blocks.items()})
    for block in filter(is_logged, post.layout):  # a log-Normal's median, which needs no draws
        mean = centre[block.name]
        centre[block.name] = mean * (mean / np.hypot(mean, post.blocks[block.name].sd))

    def found(at: np.ndarray, data: Any) -> tuple[np.ndarray, Any]:
        own, shared = (data, flat_take(centre, post.shape, at)), (post.family,)
        return at, map_problems(normal_likelihood, at.shape, *own, shared=shared, dtype=float)

    whole = assemble(len(post), (found(*piece) for piece in pieces))
    return replace(post, checks=post.checks | {f"likelihood_{n}": a for n, a in whole.items()})
