"""Prior, likelihood and posterior on one pair of axes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from bayesjax.engine.mapping import map_problems
from bayesjax.fitting.arrays import fit
from bayesjax.model.observed import observe
from bayesjax.model.scales import density_of
from bayesjax.numerics.deferred import dist
from bayesjax.priors.density import log_prob
from bayesjax.priors.independent import Independent
from bayesjax.reduce.batch import reduce_rows
from bayesjax.report.case import Case, one_case, require_answer
from bayesjax.report.plots import style
from bayesjax.report.plots.densities import POINTS, density, from_cdf, span
from bayesjax.report.plots.style import BLUE, GREY, ORANGE, plain
from bayesjax.report.routes import quietly
from bayesjax.results.proportion import BetaPosterior
from bayesjax.routes.laplace import Laplace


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
    if j >= case.post.k:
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
    if post.is_multilevel:
        raise style.NothingToPlot("With varying effects, one term has no likelihood of its own.")
    ends = span(post, j)
    if not np.isfinite(ends).all():
        raise style.NothingToPlot(f"The data do not identify {name!r}; choose another term.")
    model: dict = {"family": post.family}
    if post.prior.knows_noise:
        model["family"] = type(post.family)(post.prior.sigma)
    elif not post.family.reduces:
        model |= {"prior": Independent(None), "method": Laplace()}
    alone = quietly(lambda: fit(rows.X, rows.y, **model, **rows.extras))
    own = span(alone, j, 0.01)
    bounded = np.isfinite(own).all()
    if bounded:
        reach = 3 * np.ptp(ends)  # a far wider likelihood would squeeze the posterior to a spike
        ends = np.append(ends, own if np.ptp(own) < reach else ends + np.array([-reach, reach]))
    grid = np.linspace(ends.min() - np.ptp(ends) / 10, ends.max() + np.ptp(ends) / 10, 2 * POINTS)
    prior, likelihood = _prior(case, j, grid), density(alone, j, grid) if bounded else None
    _draw(ax, grid, prior, likelihood, density(post, j, grid))
    title = style.titled("Prior, likelihood and posterior", case.label)
    style.legend(style.label(ax, name, "density", title))
    return ax


def _prior(case: Case, j: int, grid: np.ndarray) -> np.ndarray | None:
    """A coefficient's prior density, or None if it is flat."""
    post, prior, rows = case.post, case.post.prior, case.rows
    if not prior.is_conjugate or prior.knows_noise:
        found = map_problems(_densities, (), prior, rows, post.family, grid, dtype=np.float64)
        return None if np.isnan(found[j]).all() else found[j]
    factor = reduce_rows(rows, (), np.dtype(np.float64))
    given = map_problems(_conjugate_rows, (), prior, factor, dtype=np.float64)
    if not given.x[:, j].any():
        return None
    root = np.linalg.pinv(given.x)[j]
    centre, unit = root @ given.y, np.linalg.norm(root)
    if not prior.is_proper:  # flat on log sigma, so it is drawn at sigma's estimate
        return stats.norm.pdf(grid, centre, unit * post.sigma.quantile(0.5))
    return stats.t.pdf(grid, given.df, centre, unit * np.sqrt(given.ss / given.df))


def _densities(prior: Any, rows: Any, family: Any, grid: jax.Array) -> jax.Array:
    """`(k, grid)`, and NaN where flat. Mixed values that are not Normal are the coefficients."""
    own = density_of(prior, observe(rows, family, grid.dtype), family)[0]
    if not all(type(d) is dist.Normal for d in own.stacks) or own.flat.any():
        found = jnp.full((rows.k, len(grid)), jnp.nan)
        for d, columns in own.kinds:
            found = found.at[columns].set(
                jax.vmap(jax.vmap(log_prob, (None, 0)), (0, None))(d, grid)
            )
        return jnp.exp(found)
    P, p, _ = own.rows()
    root = jnp.linalg.inv(P)
    sds = jnp.sqrt(
        (jnp.ones_like(p)[None] if own.bend is None else own.bend.spreads(own.blocks)) ** 2
        @ root.T**2
    )
    each = jax.lax.map(lambda x: jax.scipy.stats.norm.pdf(x, (root @ p)[None], sds).mean(0), grid)
    return each.T


def _conjugate_rows(prior: Any, factor: Any) -> Any:
    return prior.rows(factor)
