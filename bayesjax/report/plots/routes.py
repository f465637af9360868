"""The pictures of a comparison: error against time, marginals, and joint draws."""

from typing import Any

import numpy as np
from scipy.stats import gaussian_kde

from bayesjax.report.findings import Findings
from bayesjax.report.plots import style
from bayesjax.report.plots.densities import POINTS, density, span
from bayesjax.report.plots.style import COLOURS, GREY, INK, plain

# Smaller errors, such as the exact route's 0, are drawn here, since the axis is logarithmic.
ERROR_FLOOR = 0.002
MARKERS = "osD^vP*Xhp<"
JOINT_DRAWS, CONTOUR_DRAWS = 400, 4000
# Beyond this a pair would be drawn as a line, so the second is shown less its trend on the first.
MAX_CORRELATION = 0.95


def _colour(comparison: Findings, name: str) -> str:
    return COLOURS[list(comparison.trials).index(name) % len(COLOURS)]


def plot_tradeoff(comparison: Findings, *, ax: Any = None) -> Any:
    """Each route's Wasserstein error against its time: the median, with a line up to the worst."""
    ax, floored = style.axes(ax), False
    for number, (name, trial) in enumerate(comparison.trials.items()):
        errors = [each["wasserstein"] for each in (trial.scores.medians(), trial.scores.extremes())]
        floored |= errors[0] < ERROR_FLOOR
        middle, worst = np.maximum(errors, ERROR_FLOOR)
        seconds, colour = trial.run.seconds, _colour(comparison, name)
        ax.vlines(seconds, middle, worst, colour, lw=1.2)
        ax.plot(seconds, middle, MARKERS[number % len(MARKERS)], color=colour, label=plain(name))
    noise = comparison.noise["wasserstein"]
    ax.axhline(noise, color=GREY, ls="--", lw=1, label=f"noise of {comparison.noise_name}")
    style.log_axis(ax.xaxis)
    style.log_axis(ax.yaxis)
    error = "Wasserstein error, in sds" + f"\n(drawn at {ERROR_FLOOR} if less)" * floored
    title = "Error against time: the median, and a line up to the worst"
    style.legend(style.label(ax, "seconds, without compiling", error, title), 4)
    return ax


def worst_parameters(comparison: Findings, problem: int) -> np.ndarray:
    """The parameters in order of the routes' total error on one problem, largest first."""
    errors = [trial.scores.wasserstein[problem] for trial in comparison.trials.values()]
    return np.argsort(-np.nansum(errors, axis=0), kind="stable")


def draw_marginal(comparison: Findings, ax: Any, problem: int, j: int) -> Any:
    reference = comparison.reference[problem]
    low, high = span(reference, j, 0.004)
    grid = np.linspace(low - (high - low) / 8, high + (high - low) / 8, POINTS)
    truth = density(reference, j, grid)
    ax.fill_between(grid, truth, color=GREY, alpha=0.3, lw=0, label="reference")
    for name, post in comparison.posteriors.items():
        if name != "exact" and post.usable[problem]:
            curve = density(post[problem], j, grid)
            ax.plot(grid, curve, color=_colour(comparison, name), lw=1.3, label=plain(name))
    # A spike runs off the top, and does not flatten the other curves.
    ax.set(yticks=[], ylim=(0, min(ax.get_ylim()[1], 1.8 * truth.max())))
    ax.locator_params("x", nbins=3)
    ax.spines["left"].set_visible(False)
    return style.label(ax, plain(comparison.parameters[j], 30))


def _draws(post: Any, count: int) -> np.ndarray:
    if post.form.num_draws is not None:
        draws = post.joined(post.draws)
        draws = draws.reshape(-1, draws.shape[-1])
        return draws[:: max(len(draws) // count, 1)]
    return post.joined(post.sample(0, CONTOUR_DRAWS))[:count]


def draw_joint(comparison: Findings, panels: dict[str, Any], problem: int) -> None:
    """Each route's draws over the reference's 50% and 95% contours, for its most dependent pair."""
    reference = _draws(comparison.reference[problem], CONTOUR_DRAWS)
    dependence = np.abs(np.triu(np.corrcoef(reference.T), 1))
    pair = list(np.unravel_index(dependence.argmax(), dependence.shape))
    x, y = (plain(comparison.parameters[j], 24) for j in pair)
    view = np.eye(reference.shape[1])[:, pair]
    if dependence.max() > MAX_CORRELATION:
        slope = np.polyfit(reference[:, pair[0]], reference[:, pair[1]], 1)[0]
        view[pair[0], 1], y = -slope, f"{y}, less its trend"
    reference = reference @ view
    smooth = gaussian_kde(reference.T)
    low, high = np.quantile(reference, [0.005, 0.995], axis=0)
    sides = np.linspace(low - (high - low) / 5, high + (high - low) / 5, 70).T
    heights = smooth(np.reshape(np.meshgrid(*sides), (2, -1))).reshape(70, 70)
    levels = np.quantile(smooth(reference[:1000].T), [0.05, 0.5])
    for name, ax in panels.items():
        points = _draws(comparison.posteriors[name][problem], JOINT_DRAWS) @ view
        ax.plot(*points.T, "o", ms=2.2, mew=0, alpha=0.7, color=_colour(comparison, name))
        ax.contour(*sides, heights, levels, colors=INK, linewidths=0.8)
        ax.set(xlim=sides[0, [0, -1]], ylim=sides[1, [0, -1]])
        ax.locator_params(nbins=3)
        style.label(ax, x, y, plain(name, 30))
