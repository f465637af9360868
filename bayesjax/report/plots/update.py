"""Prior, likelihood and posterior on one pair of axes."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from bayesjax.engine.mapping import map_problems
from bayesjax.fitting.arrays import fit
from bayesjax.model.conjugate import ConjugatePrior, Zellner
from bayesjax.model.families import Gaussian
from bayesjax.model.independent import Independent, scalar
from bayesjax.model.observed import observe
from bayesjax.model.population import Population
from bayesjax.reduce.batch import reduce_rows
from bayesjax.report.case import Case, extras_of, one_case, require_answer
from bayesjax.report.plots import style
from bayesjax.report.plots.densities import POINTS, density, from_cdf, span
from bayesjax.report.plots.style import BLUE, GREY, ORANGE, plain
from bayesjax.report.routes import quietly
from bayesjax.results.proportion import BetaPosterior
from bayesjax.routes.laplace import Laplace

Density = Callable[[np.ndarray], np.ndarray]


def plot_update(
    result: Any,
    data: Any = None,
    y: Any = None,
    *,
    term: Any = None,
    group: Any = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """The prior, the likelihood and the posterior of one coefficient, or of a proportion.

    A regression needs its data, as for `plot_line`. Its likelihood is averaged over the other
    parameters and scaled to an area of 1: the posterior under a flat prior, by Laplace outside
    the Gaussian family. It is left out where the data alone do not bound the coefficient.
    """
    if isinstance(result, BetaPosterior):
        return _draw_proportion(result if group is None else result[group], ax)
    if data is None:
        raise TypeError("plot_update needs the fitted data too, for the likelihood")
    case = one_case(result, data, y, group, options)
    j = case.whole.parameter(term)
    if j == case.post.k:
        raise ValueError(f"plot_update shows a coefficient, and {term} is not one")
    return draw_update(case, style.axes(ax), j)


def _draw(ax: Any, grid: np.ndarray, prior: Any, likelihood: Any, posterior: Any) -> None:
    if prior is None:
        ax.axhline(0.04 * np.nanmax(posterior), color=GREY, lw=2, label="prior (flat)")
    else:
        ax.plot(grid, prior, color=GREY, lw=2, label="prior")
    if likelihood is not None:
        ax.plot(grid, likelihood, "--", color=ORANGE, label="likelihood (scaled)", zorder=3)
    ax.plot(grid, posterior, color=BLUE, lw=2, label="posterior")
    ax.fill_between(grid, posterior, color=BLUE, alpha=0.15, lw=0)
    ax.set_ylim(bottom=0)


def _draw_proportion(post: BetaPosterior, ax: Any) -> Any:
    if post.shape:
        raise ValueError(f"choose one of the {post.shape} proportions with group=")
    require_answer(post := jax.tree.map(np.asarray, post), "")
    successes, failures = post.successes, post.trials - post.successes
    likelihood = stats.beta(successes + 1, failures + 1)
    ends = np.concatenate([post.quantile([0.001, 0.999]), likelihood.ppf([0.001, 0.999])])
    low, high = ends.min() - np.ptp(ends) / 2, ends.max() + np.ptp(ends) / 2
    grid, ax = np.linspace(max(low, 0), min(high, 1), 2 * POINTS), style.axes(ax)
    _draw(ax, grid, from_cdf(post.prior.cdf, grid), likelihood.pdf(grid), from_cdf(post.cdf, grid))
    title = f"Successes: {successes:,.0f} of {post.trials:,.0f}"
    style.legend(style.label(ax, "probability of success", "density", title))
    return ax


def draw_update(case: Case, ax: Any, j: int) -> Any:
    post, rows, name = case.post, case.rows, plain(case.whole.terms[j])
    ends = span(post, j)
    if not np.isfinite(ends).all():
        raise style.NothingToPlot(f"The data do not identify {name!r}; choose another term.")
    flat = {} if isinstance(post.family, Gaussian) else {"prior": Independent(None)}
    model: dict = flat | {"family": post.family, "method": Laplace() if flat else None}
    if post.prior.knows_noise:
        model["family"] = Gaussian(post.prior.sigma)
    alone = quietly(lambda: fit(rows.X, rows.y, **model, **extras_of(rows)))
    own = span(alone, j, 0.01)
    bounded = np.isfinite(own).all()
    if bounded:
        reach = 3 * np.ptp(ends)  # a far wider likelihood would squeeze the posterior to a spike
        ends = np.append(ends, own if np.ptp(own) < reach else ends + np.array([-reach, reach]))
    grid = np.linspace(ends.min() - np.ptp(ends) / 10, ends.max() + np.ptp(ends) / 10, 2 * POINTS)
    prior, likelihood = _prior(case, j), density(alone, j, grid) if bounded else None
    _draw(ax, grid, prior and prior(grid), likelihood, density(post, j, grid))
    title = style.titled("Prior, likelihood and posterior", case.label)
    style.legend(style.label(ax, name, "density", title))
    return ax


def _prior(case: Case, j: int) -> Density | None:
    """A coefficient's prior density, or None if it is flat."""
    post, prior, rows = case.post, case.post.prior, case.rows

    def one(fn: Callable[..., Any], *args: Any) -> Any:
        return map_problems(fn, (), *args, dtype=np.float64)

    prior = prior.coef if prior.knows_noise else prior
    if isinstance(prior, Independent) and prior.joint is not None:
        root = np.linalg.inv(prior.joint.mixing)
        return stats.norm(prior.joint.loc[j], np.linalg.norm(root[j])).pdf
    if isinstance(prior, Population):
        return None if prior.mean is None else stats.norm(prior.mean[j], prior.sd[j]).pdf
    if isinstance(prior, Independent):
        for stacked, columns in zip(prior.coef, prior.columns or (), strict=True):
            if j in columns:
                return partial(
                    one, _probabilities, jax.tree.map(itemgetter(columns.index(j)), stacked)
                )
        return None
    if not isinstance(prior, ConjugatePrior):
        mixing, centre = one(_normal_belief, prior, rows, post.family)
        root = np.linalg.inv(mixing)
        return stats.norm(root[j] @ centre, np.linalg.norm(root[j])).pdf
    given = one(_conjugate_rows, prior, reduce_rows(rows, (), np.dtype(np.float64)))
    if not given.x[:, j].any():
        return None
    root = np.linalg.pinv(given.x)[j]
    centre, unit = root @ given.y, np.linalg.norm(root)
    if isinstance(prior, Zellner):  # flat on log sigma, so it is drawn at sigma's estimate
        return stats.norm(centre, unit * post.sigma.quantile(0.5)).pdf
    return stats.t(given.df, centre, unit * np.sqrt(given.ss / given.df)).pdf


def _probabilities(distribution: Any, grid: jax.Array) -> jax.Array:
    return jnp.exp(jax.vmap(lambda x: scalar(distribution.log_prob(x)))(grid))


def _normal_belief(prior: Any, rows: Any, family: Any) -> tuple[jax.Array, jax.Array]:
    belief = prior.belief(observe(rows, family, rows.X.dtype), family)
    return belief.mixing, belief.centre


def _conjugate_rows(prior: Any, factor: Any) -> Any:
    return prior.rows(factor)
