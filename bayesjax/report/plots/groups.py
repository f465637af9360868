"""One term across all the groups: a forest plot, and what pooling does to it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesjax.reading.errors import counted, listed
from bayesjax.report.named import named
from bayesjax.report.plots import style
from bayesjax.report.plots.style import BLUE, GREY, INK, MAX_VECTOR_MARKS, ORANGE, plain

MAX_LABELS = 40
# With more groups than this, their intervals are drawn for evenly spaced ranks only.
MAX_INTERVALS = 5000


def estimates(post: Any, j: int, level: float) -> np.ndarray:
    """The means and the intervals' ends, `(3, groups)`."""
    return post.gathered(lambda each: np.stack([each.mean, *each.interval(level)]))[..., j]


def _limits(low: np.ndarray, high: np.ndarray, tail: float) -> tuple[float, float]:
    """Limits that a few wild groups do not stretch."""
    low_end, high_end = np.quantile(low, tail), np.quantile(high, 1 - tail)
    margin = 0.1 * (high_end - low_end) or 1.0
    return low_end - margin, high_end + margin


def plot_forest(result: Any, term: Any = None, *, level: float = 0.95, ax: Any = None) -> Any:
    """One term's mean and interval in every group, sorted by mean.

    Up to 40 groups are named. More are drawn as thin lines by rank, on a scale that the wildest
    do not stretch. `term` is a name or a column's number; by default the first slope.
    """
    whole = named(result)
    j = whole.parameter(term)
    values = estimates(whole.post, j, level)
    return _forest(
        ax, plain(whole.parameters[j]), values, whole.post.ok, whole.label, "group", level
    )


def plot_effects(
    result: Any,
    factor: Any = None,
    term: Any = None,
    *,
    group: Any = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """One varying term's deviation at each level of a factor, drawn as `plot_forest` is.

    By default it is the first term of the first factor, in the group with the most rows.
    """
    whole = named(result)
    if not whole.post.is_multilevel:
        raise ValueError("This fit has no varying effects; to compare groups, use plot_forest.")
    groupings, position = whole.post.own_prior.groupings, whole.position(group)
    names = [each.name for each in groupings]
    post, factor = whole.post[position], 0 if factor is None else factor
    found = post.effects(factor)
    own = groupings[names.index(factor) if factor in names else factor]
    if (term := own.terms[0] if term is None else str(term)) not in own.terms:
        raise ValueError(f"The terms that vary by {own.name} are {listed(own.terms)}.")
    values, label = np.stack([found.mean, *found.interval(level)])[..., own.terms.index(term)], str
    if whole.table is not None:
        spec, key = whole.table.spec, whole.table.keys.take(np.array([position]))
        levels = spec.levels[own.name].alone(key, spec.by).keys
        values, label = values[:, : len(levels)], levels.label  # type: ignore[assignment]
    ok = np.full(values.shape[1], post.ok)
    return _forest(ax, plain(f"{term} | {own.name}"), values, ok, label, "level", level)


def _forest(
    ax: Any,
    name: str,
    values: np.ndarray,
    sound: np.ndarray,
    label: Callable[[int], str],
    noun: str,
    level: float,
) -> Any:
    known = np.flatnonzero(np.isfinite(values).all(0))
    if not len(known):
        raise style.NothingToPlot(f"No {noun} has an estimate of {name!r}; see the fit's statuses.")
    order = known[np.argsort(values[0, known], kind="stable")]
    few = len(order) <= MAX_LABELS
    rank = np.unique(np.linspace(1, len(order), MAX_INTERVALS).round().astype(int))
    (mean, low, high), ok = values[:, order[rank - 1]], sound[order[rank - 1]]
    ax = style.axes(ax, (6.8, forest_height(len(order))))
    raster = {"rasterized": len(rank) > MAX_VECTOR_MARKS}
    lines = {"lw": 1.6} if few else {"lw": np.clip(150 / len(rank), 0.3, 1.2), "alpha": 0.45}
    for part, colour, text in ((ok, BLUE, "ok"), (~ok, ORANGE, "flagged")):
        if part.any():
            ax.hlines(rank[part], low[part], high[part], colour, **lines, **raster)
            ax.plot([], [], color=colour, label=text)
    ax.plot(mean, rank, "o", ms=4 if few else 1.2, color=INK, **raster)
    title = f"{name}: mean and {100 * level:g}% interval in {counted(len(order), noun)}"
    remarks = [f"{len(sound) - len(order):,} have no estimate"] * (len(order) < len(sound))
    if few:
        names = [plain(label(i), 30) for i in order]
        ax.set_yticks(rank, names, **style.literal())
        ax.set_ylim(0.4, len(order) + 0.6)
    else:
        ax.set_xlim(left := _limits(low, high, 0.05))
        beyond = int(np.sum((values[0, order] < left[0]) | (values[0, order] > left[1])))
        remarks += [f"{beyond:,} have a mean beyond the axis"] * (beyond > 0)
        remarks += [f"{len(rank):,} evenly spaced ranks are drawn"] * (len(rank) < len(order))
    if ax.get_xlim()[0] < 0 < ax.get_xlim()[1]:
        ax.axvline(0, color=GREY, lw=0.8, zorder=0)
    title += "\n" + "; ".join(remarks) if remarks else ""
    style.label(ax, name, "" if few else f"{noun}s, ranked by mean", title)
    if not ok.all():
        style.legend(ax)
    return ax


def forest_height(groups: int) -> float:
    return 1.5 + 0.2 * groups if groups <= MAX_LABELS else 4.2


def plot_shrinkage(separate: Any, pooled: Any, term: Any = None, *, ax: Any = None) -> Any:
    """Each group's estimate on its own and after pooling, against its number of rows.

    The two are fits of the same groups, the second under `Pooled()`.
    """
    alone, together = named(separate), named(pooled)
    same_keys = not (alone.table and together.table) or list(alone.table) == list(together.table)
    if (alone.shape, alone.terms) != (together.shape, together.terms) or not same_keys:
        raise ValueError("The separate and the pooled fit must have the same groups and terms.")
    j = alone.parameter(term)
    before, after = (each.post.gathered(lambda m: m.mean)[:, j] for each in (alone, together))
    shown = np.isfinite(after) & (together.post.n > 0)
    if not shown.any():
        raise ValueError("The pooled fit has no estimates to plot; see its statuses.")
    n, before, after = together.post.n[shown], before[shown], after[shown]
    # Groups of one size are spread a little, by the golden ratio, so that they do not coincide.
    n = n * np.exp(0.12 * (np.arange(len(n)) * 0.618034 % 1 - 0.5))
    many, ax, name = len(n) > MAX_VECTOR_MARKS, style.axes(ax), plain(alone.parameters[j])
    marks = {"ms": 2 if many else 4.5, "alpha": 0.45 if many else 1, "rasterized": many, "mew": 0}
    if not many:
        ax.vlines(n, before, after, GREY, lw=0.7)
    for values, colour, text in ((before, ORANGE, "separate"), (after, BLUE, "pooled")):
        ax.plot(n, values, "o", color=colour, **marks)
        ax.plot([], [], "o", color=colour, label=text)
    population = together.post.population
    if population is not None and population.mean is not None and j < together.post.k:
        ax.axhline(population.mean[j], color=INK, lw=1, ls="--", label="population mean")
    title, both = f"What pooling does to {name}", np.append(before[np.isfinite(before)], after)
    if len(n) > MAX_LABELS:
        ax.set_ylim(limits := _limits(both, both, 0.01))
        beyond = int(np.sum((before < limits[0]) | (before > limits[1])))
        title += f"\n{beyond:,} separate estimates lie beyond the axis" * (beyond > 0)
    style.log_axis(ax.xaxis)
    style.legend(style.label(ax, "rows in the group", name, title))
    return ax
