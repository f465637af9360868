"""One term across a batch once it is ranked, and one term over time."""

from typing import Any

import numpy as np

from bayesjax.report.named import named
from bayesjax.report.plots import style
from bayesjax.report.plots.groups import estimates
from bayesjax.report.plots.style import BLUE, GREY, INK, MAX_VECTOR_MARKS, ORANGE, plain
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.timing import series_of

LABELLED = 8  # of the surest groups
MAX_SURETY = 30  # in powers of ten, above which a group is drawn at the top


def plot_rank(fit: Any, term: Any = None, *, rate: float = 0.05, ax: Any = None) -> Any:
    """A volcano plot: each group's shrunk effect, against how sure its sign is.

    Those in the list whose false sign rate is at most `rate` are coloured, and the surest named.
    """
    if (whole := named(fit)).table is None:
        raise TypeError("plot_rank needs the fit of a table")
    term = whole.parameters[whole.parameter(None)] if term is None else term
    table, ax = whole.table.rank_table(term), style.axes(ax)
    x, lfsr, s_value = (table[name].to_numpy() for name in ("shrunk_mean", "lfsr", "s_value"))
    y, listed = -np.log10(np.maximum(lfsr, 10.0**-MAX_SURETY)), s_value <= rate
    many = len(x) > MAX_VECTOR_MARKS
    marks = {"ms": 2.5 if many else 4.5, "alpha": 0.6 if many else 1, "rasterized": many, "mew": 0}
    texts = "the rest", f"{listed.sum():,} in the list of false sign rate {rate:.0%}"
    for part, colour, text in zip((~listed, listed), (GREY, BLUE), texts, strict=True):
        ax.plot(x[part], y[part], "o", color=colour, label=text, **marks)
    keys = GroupKeys({str(j): table[j] for j in range(len(whole.table.keys.keys))})
    placed: list[tuple[float, float]] = []
    for i in np.flatnonzero(listed[:LABELLED]).tolist():
        at = x[i] / np.ptp(ax.get_xlim()), y[i] / np.ptp(ax.get_ylim())
        if all(abs(at[0] - u) > 0.12 or abs(at[1] - v) > 0.04 for u, v in placed):
            placed.append(at)
            look = {"xytext": (3, 2), "textcoords": "offset points", "fontsize": "x-small"}
            ax.annotate(plain(keys.label(i), 16), (x[i], y[i]), **look, **style.literal())
    ax.axvline(0, color=GREY, lw=0.8, zorder=0)
    surety = "-log10 of the local false sign rate" + f"\n(drawn at {MAX_SURETY} if more)" * bool(
        np.any(y >= MAX_SURETY)
    )
    style.legend(
        style.label(
            ax, f"{plain(term)}, shrunk", surety, f"Which effects of {plain(term)} are real"
        ),
        2,
    )
    return ax


def plot_over_time(
    fit: Any, term: Any = None, *, group: Any = None, level: float = 0.95, ax: Any = None
) -> Any:
    """One term's mean and interval at each time of one series, by default the longest.

    `group` is a key without the time, or for arrays an index without the last axis.
    """
    whole, ax = named(fit), style.axes(ax)
    timing = getattr(getattr(whole.table, "spec", None), "timing", None)
    if timing is not None:
        series, first = series_of(whole.table.keys, timing.column)
        start = int(np.bincount(first).argmax()) if group is None else series.position(group)
        if start < 0:
            raise ValueError(f"There is no series {group!r}; see `fit.groups`.")
        at, name, label = np.flatnonzero(first == start), timing.column, series.label(start)
        x = whole.table.keys.keys[name].take(at).to_numpy(zero_copy_only=False)
    elif whole.table is None and whole.shape:
        every = np.arange(len(whole.post)).reshape(whole.shape)
        if (at := every[(0,) * (every.ndim - 1) if group is None else group]).ndim != 1:
            raise ValueError(f"group={group!r} must pick one series of the batch {whole.shape}")
        x, name, label = np.arange(len(at)), "row", ""
    else:
        raise ValueError("This fit is not over time; fit it with time=.")
    post, j = whole.post[at], whole.parameter(term)
    mean, low, high = estimates(post, j, level)
    if not (known := np.isfinite(low + high)).any():
        raise style.NothingToPlot(f"No time has an estimate of {plain(whole.parameters[j])!r}.")
    raster = {"rasterized": len(x) > 10 * MAX_VECTOR_MARKS}
    ax.fill_between(x, low, high, color=BLUE, alpha=0.25, lw=0, label=f"{100 * level:g}%", **raster)
    ax.plot(x, mean, color=INK, lw=1.2, label="posterior mean", **raster)
    if (flagged := known & ~post.ok).any():
        ax.plot(x[flagged], mean[flagged], "o", ms=3, color=ORANGE, label="flagged", **raster)
    # The first few times have few rows, and bands that would flatten the rest.
    reach = 2 * np.median((high - low)[known])
    bottom, top = np.quantile(mean[known], [0.03, 0.97])
    ax.set_ylim(max(bottom - reach, low[known].min()), min(top + reach, high[known].max()))
    if x.dtype.kind == "M":
        style.date_axis(ax)
    title = style.titled(f"{plain(whole.parameters[j])} over time", label)
    style.legend(style.label(ax, plain(name), plain(whole.parameters[j]), title))
    return ax
