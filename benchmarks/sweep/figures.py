"""The sweep's figures."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bayesjax.report.plots import style
from bayesjax.report.plots.routes import ERROR_FLOOR, MARKERS
from benchmarks.sweep.measure import NOISE
from benchmarks.sweep.plan import COMPARED

AXES = {
    "n": "rows",
    "k": "columns",
    "problems": "problems in the batch",
    "correlation": "correlation of the predictors",
}
ERROR = "Wasserstein error, in sds"


def at_base(rows: pd.DataFrame, *free: str) -> pd.DataFrame:
    """The rows whose batch is the first one, apart from the `free` fields."""
    fixed = [name for name in (*AXES, "family") if name not in free]
    return rows[(rows[fixed] == rows.iloc[0][fixed]).all(axis=1)]


def _look(route: str) -> dict[str, Any]:
    if route == NOISE:
        return {"color": style.GREY, "ls": "--", "lw": 1, "label": "noise of finite draws"}
    number = COMPARED.index(route)
    return {"color": style.COLOURS[number], "marker": MARKERS[number], "ms": 5, "label": route}


def _save(figure: Figure, path: Path) -> None:
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def draw_tradeoff(rows: pd.DataFrame, path: Path) -> None:
    """Error against time, with a curve over each route's budgets, for the first two families."""
    rows = at_base(rows, "family")
    budgets = rows.groupby("family", sort=False).size().sort_values(ascending=False, kind="stable")
    families = budgets.index[:2]
    figure = Figure((9.5, 4.4), layout="constrained")
    panels = figure.subplots(1, len(families), sharey=True, squeeze=False)[0]
    for ax, family in zip(panels, families, strict=True):
        for route, own in rows[rows.family == family].groupby("route", sort=False):
            own = own.assign(error=own.wasserstein.clip(lower=ERROR_FLOOR)).sort_values("ms")
            if route == NOISE:
                ax.axhline(own.error.iloc[0], **_look(route))
                continue
            default, look = own[own.setting == ""], _look(route)
            ax.plot(own.ms, own.error, **look | {"mfc": "white", "label": None})
            ax.plot(default.ms, default.error, **look | {"ms": 7})
        title = "{0}: n = {1.n}, k = {1.k}".format(family, rows.iloc[0])
        style.label(ax, "milliseconds a problem", title=title)
        style.log_axis(ax.xaxis)
    style.log_axis(panels[0].yaxis)
    panels[0].set_ylabel(f"{ERROR}\n(drawn at {ERROR_FLOOR} if less)")
    _save(figure, path)


def draw_scaling(rows: pd.DataFrame, path: Path) -> None:
    """Error and time at the default settings, as each size varies alone."""
    figure = Figure((11, 6), layout="constrained")
    panels = figure.subplots(2, len(AXES), sharex="col", sharey="row")
    for (errors, times), (axis, name) in zip(panels.T, AXES.items(), strict=True):
        varied = at_base(rows[rows.setting == ""], axis)
        for route, own in varied.groupby("route", sort=False):
            own = own.sort_values(axis)
            errors.plot(own[axis], own.wasserstein.clip(lower=ERROR_FLOOR), **_look(route))
            times.plot(own[axis], own.seconds / own.problems * 1000, **_look(route))
        style.label(errors)
        style.label(times, name)
        if axis != "correlation":
            style.log_axis(times.xaxis)
        times.set_xticks(varied[axis].unique())
    names = f"{ERROR}\n(drawn at {ERROR_FLOOR} if less)", "milliseconds a problem"
    for ax, name in zip(panels[:, 0], names, strict=True):
        style.log_axis(ax.yaxis)
        ax.set_ylabel(name)
    _save(figure, path)
