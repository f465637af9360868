"""The pictures of a comparison: error against cost, traces, marginals, and joint draws."""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata

from bayesjax.report.accuracy import draws_of
from bayesjax.report.findings import Findings, Trial
from bayesjax.report.plots import style
from bayesjax.report.plots.densities import POINTS, density, span
from bayesjax.report.plots.style import COLOURS, GREY, INK, plain

# Smaller errors, such as the exact route's 0, are drawn here, since the axis is logarithmic.
ERROR_FLOOR = 0.002
MARKERS = "osD^vP*Xhp<"
COSTS = {"seconds": "seconds, without compiling", "evaluations": "evaluations of the log density"}
ERRORS = {
    "wasserstein": "Wasserstein error, in sds",
    "mean_error": "error of a mean, in sds",
    "tail_error": "error of a 1% or 99% quantile, in sds",
    "energy": "energy distance",
    "ksd": "kernel Stein discrepancy",
}
BAND = 0.1, 0.5, 0.9
JOINT_DRAWS, CONTOUR_DRAWS, CELLS = 400, 2**16, 120
# Beyond this a pair would be drawn as a line, so the second is shown less its trend on the first.
MAX_CORRELATION = 0.95


def _colour(comparison: Findings, name: str) -> str:
    return COLOURS[list(comparison.largest).index(name) % len(COLOURS)]


def plot_tradeoff(
    comparison: Findings, *, cost: str = "seconds", measure: str = "wasserstein", ax: Any = None
) -> Any:
    """Each route's median error against its cost, with a curve over its budgets.

    Bands hold 80% of the runs. `cost` is "seconds" or "evaluations", and `measure` is a column of
    the summary whose best value is 0. A hollow mark is a route that flagged most of its runs.
    """
    known = [name for name in ERRORS if name in comparison.noise]
    if cost not in COSTS or measure not in known:
        raise ValueError(f"cost must be one of {list(COSTS)}, and measure one of {known}")
    ax, floored = style.axes(ax), False

    def point(trial: Trial) -> list[float]:
        spent = trial.times if cost == "seconds" else trial.evaluations
        errors = (errors := trial.scores.by_run()[measure])[np.isfinite(errors)]
        errors = np.quantile(errors, BAND) if len(errors) else [np.nan] * 3
        return [*np.quantile(spent, BAND), *errors, np.mean(trial.status != 0)]

    for number, name in enumerate(comparison.largest):
        points = np.array([point(t) for t in comparison.trials.values() if t.entry.name == name])
        if not len(points := points[np.isfinite(points).all(1)]):
            continue
        early, spent, late, *errors, flagged = points[np.argsort(points[:, 1])].T
        floored |= errors[1].min() < ERROR_FLOOR
        (low, middle, high), colour = np.maximum(errors, ERROR_FLOOR), _colour(comparison, name)
        look = {"marker": MARKERS[number % len(MARKERS)], "color": colour}
        ax.fill_between(spent, low, high, color=colour, alpha=0.15, lw=0)
        ax.vlines(spent, low, high, colour, lw=0.8)
        ax.hlines(middle, early, late, colour, lw=0.8)
        ax.plot(spent, middle, label=plain(name), **look)
        ax.plot(spent[flagged > 0.5], middle[flagged > 0.5], ls="", mfc="white", **look)
    noise = comparison.noise[measure]
    ax.axhline(noise, color=GREY, ls="--", lw=1, label="noise of finite draws")
    style.log_axis(ax.xaxis)
    style.log_axis(ax.yaxis)
    error = ERRORS[measure] + f"\n(drawn at {ERROR_FLOOR} if less)" * bool(floored)
    title = "The median and 80% of the runs. Hollow marks were mostly flagged"
    style.legend(style.label(ax, COSTS[cost], error, title), 4)
    return ax


def _problem(comparison: Findings, problem: int | None) -> int:
    if problem not in (None, *range(count := len(comparison.reference))):
        raise ValueError(f"problem must be a position among the {count} that were scored")
    return comparison.hardest() if problem is None else problem


def plot_convergence(comparison: Findings, *, problem: int | None = None, ax: Any = None) -> Any:
    """SVI's ELBO and SVGD's kernel Stein discrepancy by step, with a pair of axes for each route.

    `problem` is a position among those that were scored, and by default the hardest.
    """
    if not comparison.paths:
        raise style.NothingToPlot("Only SVI and SVGD have traces, and this comparison has neither.")
    problem, panels = _problem(comparison, problem), style.panels(ax, len(comparison.paths), 2.3)
    for panel, (name, (measure, values)) in zip(panels, comparison.paths.items(), strict=True):
        panel.plot(trace := values[problem], color=_colour(comparison, name), lw=1)
        if measure == "elbo" and np.isfinite(trace).any():  # its first steps can be far below
            low, high = np.quantile(trace[np.isfinite(trace)], [0.03, 1])
            panel.set_ylim(low - (margin := max(0.1 * (high - low), 0.01)), high + margin)
        style.label(panel, "step", measure.upper(), plain(name, 30))
    return panels


def draw_marginal(comparison: Findings, ax: Any, problem: int, j: int) -> Any:
    reference = comparison.reference[problem]
    low, high = span(reference, j, 0.004)
    grid = np.linspace(low - (high - low) / 8, high + (high - low) / 8, POINTS)
    truth = density(reference, j, grid)
    ax.fill_between(grid, truth, color=GREY, alpha=0.3, lw=0, label="reference")
    for name, trial in comparison.largest.items():
        if name != "exact" and trial.post.usable[problem]:
            curve = density(trial.post[problem], j, grid)
            ax.plot(grid, curve, color=_colour(comparison, name), lw=1.3, label=plain(name))
    # A spike runs off the top, and does not flatten the other curves.
    ax.set(yticks=[], ylim=(0, np.fmin(ax.get_ylim()[1], 1.8 * truth.max())))
    ax.locator_params("x", nbins=3)
    ax.spines["left"].set_visible(False)
    return style.label(ax, plain(comparison.parameters[j], 30))


def with_draws(comparison: Findings, problem: int) -> list[str]:
    """The routes that have joint draws to show."""
    posts = {name: trial.post for name, trial in comparison.largest.items()}
    names = [n for n, post in posts.items() if post.usable[problem] and post.form.num_draws != 0]
    return ([name for name in names if name != "exact"] or names) * (comparison.reference.size > 1)


def _most_dependent(draws: np.ndarray) -> list[int]:
    """By the ranks of the values and of their distances from the middle, which a funnel shows."""
    ranks = rankdata(np.hstack([draws, np.abs(draws - np.median(draws, 0))]), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        dependence = np.abs(np.corrcoef(ranks.T)).reshape(2, draws.shape[1], 2, -1).max((0, 2))
    pairs = np.transpose(np.triu_indices(len(dependence), 1))
    return list(pairs[np.nan_to_num(dependence[tuple(pairs.T)]).argmax()])


def _contours(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid's sides, the smoothed counts on it, and the heights that hold 95% and 50%."""
    low, high = np.quantile(draws, [0.01, 0.99], axis=0)
    edges = np.linspace(low - (high - low) / 4, high + (high - low) / 4, CELLS + 1).T
    counts = np.histogramdd(draws, list(edges))[0]
    heights = gaussian_filter(counts, 0.4 * CELLS * len(draws) ** (-1 / 3))
    ordered = np.sort(heights, axis=None)[::-1]
    levels = np.interp([0.95, 0.5], ordered.cumsum() / len(draws), ordered)
    return (edges[:, 1:] + edges[:, :-1]) / 2, heights.T, levels


def plot_draws(
    comparison: Findings, terms: Any = None, *, problem: int | None = None, ax: Any = None
) -> np.ndarray:
    """Each route's draws over the reference's 50% and 95% contours, with a pair of axes for each.

    `terms` names two parameters, by default the most dependent. `problem` is as for
    `plot_convergence`.
    """
    problem, every = _problem(comparison, problem), comparison.parameters
    if not (names := with_draws(comparison, problem)):
        raise style.NothingToPlot("This needs two parameters, and a route that has draws.")
    if terms is not None and (len(terms) != 2 or not set(terms) <= set(every)):
        raise ValueError(f"terms must name two of {every}")
    reference = draws_of(comparison.reference[problem], CONTOUR_DRAWS, 0)
    pair = _most_dependent(reference[:4000]) if terms is None else list(map(every.index, terms))
    x, y = (plain(every[j], 24) for j in pair)
    view = np.eye(len(every))[:, pair]
    if abs(np.corrcoef(reference[:, pair].T)[0, 1]) > MAX_CORRELATION:
        slope = np.polyfit(reference[:, pair[0]], reference[:, pair[1]], 1)[0]
        view[pair[0], 1], y = -slope, f"{y}, less its trend"
    sides, heights, levels = _contours(reference @ view)
    panels = style.panels(ax, len(names), 2.7)
    for name, panel in zip(names, panels, strict=True):
        post = comparison.largest[name].post[problem]
        points = draws_of(post, JOINT_DRAWS, 0) @ view
        panel.plot(*points.T, "o", ms=2.2, mew=0, alpha=0.7, color=_colour(comparison, name))
        panel.contour(*sides, heights, np.unique(levels), colors=INK, linewidths=0.8)
        panel.set(xlim=sides[0, [0, -1]], ylim=sides[1, [0, -1]])
        panel.locator_params(nbins=3)
        style.label(panel, x, y, plain(name, 30) + " (flagged)" * (not post.ok))
    return panels
