"""One problem against its data: the fitted line, and a posterior predictive check."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.errors import listed, quoted
from bayesjax.reading.options import ReadOptions
from bayesjax.reduce.rows import Rows
from bayesjax.report.case import Case, one_case
from bayesjax.report.plots import style
from bayesjax.report.plots.style import BLUE, INK, MAX_VECTOR_MARKS, plain

GRID = 64
REPLICATES = 200
MAX_BINS = 30
# Of a longer problem, this many evenly spaced rows are drawn or replicated.
MAX_ROWS = 5000


@dataclass(frozen=True)
class Sweep:
    """One predictor's values with all else held typical: on a grid, then at each row's own."""

    name: str
    x: np.ndarray
    rows: Rows
    alone: bool  # whether there is nothing else to hold


def _thinned(case: Case) -> np.ndarray:
    return np.unique(np.linspace(0, len(case.rows.y) - 1, MAX_ROWS).astype(int))


def _typical(column: np.ndarray) -> np.ndarray:
    """The median, as one of the values, so that a count or an indicator stays one."""
    return np.quantile(column, 0.5, axis=0, method="lower")


def _with_grid(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values.min() + np.ptp(values) * np.linspace(0, 1, GRID), values])


def _array_sweep(case: Case, x: Any) -> Sweep:
    X = case.rows.X
    varying = np.flatnonzero(np.ptp(X, axis=0) > 0)
    j = case.whole.parameter(int(varying[0]) if x is None and len(varying) else x)
    if j not in varying:
        raise ValueError("A fitted line needs a column of X that varies; choose one with x=.")
    values = _with_grid(X[_thinned(case), j])
    rows = jax.tree.map(lambda a: np.repeat(_typical(a)[None], len(values), 0), case.rows)
    rows.X[:, j] = values
    return Sweep(
        f"X[:, {j}]", values, rows, len(varying) == 1 and not case.rows.uses & {"offset", "varying"}
    )


def numeric_predictors(case: Case) -> list[str]:
    """The columns of a table's formula that hold numbers or dates, and vary in this group."""
    assert case.whole.table is not None and case.frame is not None
    read = dict.fromkeys(case.whole.table.spec.design.inputs())
    names = [name for name, as_labels in read if not as_labels and (name, True) not in read]
    return [name for name in names if len(case.frame[name].unique()) > 1]


def _table_sweep(case: Case, x: Any) -> Sweep:
    fit, frame, choices = case.whole.table, case.frame, numeric_predictors(case)
    assert fit is not None and frame is not None
    if not choices:
        raise ValueError("A fitted line needs a numeric predictor that varies; use plot_forest.")
    x = choices[0] if x is None else x
    if x not in choices:
        raise ValueError(f"x={quoted(x)} is not a number that varies here. Use {listed(choices)}.")
    values, held = _with_grid(frame[x].to_numpy()[_thinned(case)]), {}
    for name, column in zip(frame.column_names, frame.columns, strict=True):
        if pa.types.is_floating(column.type) or pa.types.is_timestamp(column.type):
            typical = column[pc.sort_indices(column)[(len(column) - 1) // 2].as_py()]
        else:
            counts = column.value_counts()
            typical = counts.field("values")[int(np.argmax(counts.field("counts")))]
        held[name] = pa.array(values) if name == x else pa.repeat(typical, len(values))
    alone = len(set(fit.spec.design.inputs())) == 1 and not case.rows.uses & {"offset", "varying"}
    return Sweep(x, values, fit.fitted_rows(pa.table(held), ReadOptions(similar="keep"))[0], alone)


def plot_line(
    result: Any,
    data: Any,
    y: Any = None,
    *,
    x: Any = None,
    group: Any = None,
    level: float = 0.95,
    ax: Any = None,
    **options: Any,
) -> Any:
    """The expected response against one predictor, with its epistemic and its total band.

    Pass the fitted `X, y` (with any weights, offset and trials) or the table. `x` is a column's
    name or number, and `group` a key or an index; by default the group with the most rows. Other
    predictors are held at typical values, and a continuous response is adjusted to them.
    """
    case = one_case(result, data, y, group, options)
    return draw_line(case, style.axes(ax), x, level)


def draw_line(case: Case, ax: Any, x: Any = None, level: float = 0.95) -> Any:
    sweep = (_array_sweep if case.frame is None else _table_sweep)(case, x)
    own = jax.tree.map(lambda a: a[_thinned(case)], case.rows)
    grid, held = (jax.tree.map(lambda a, s=s: a[s], sweep.rows) for s in np.s_[:GRID, GRID:])
    pred = case.post.predict(grid.X, **grid.extras)
    points, response, scale, shown = own.y, plain(case.response), 1.0, "data"
    if own.trials is not None:
        points, response, scale = own.y / own.trials, f"{response} per trial", grid.trials
    elif not sweep.alone and (case.post.family.has_sigma or case.post.family.reduces):
        shift = 0 if own.offset is None else held.offset - own.offset
        points = own.y + case.post.linear(held.X - own.X).mean + shift
        if case.post.is_multilevel:
            typical, fitted = (
                case.post.predict(each.X, **each.extras).mean for each in (held, own)
            )
            points = own.y + typical - fitted
        shown = "data, adjusted"
    at, share = sweep.x[:GRID], f"{100 * level:g}%"
    bands = (
        (pred.interval(level), 0.15, f"{share} for a new response (total)"),
        (pred.mean_interval(level), 0.4, f"{share} for the line (epistemic)"),
    )
    binary = case.post.family.name == "bernoulli"  # whose total band is all of 0 to 1
    for (low, high), alpha, text in bands[binary:]:
        ax.fill_between(at, low / scale, high / scale, color=BLUE, alpha=alpha, lw=0, label=text)
    ax.plot(at, pred.mean / scale, color=BLUE, label="posterior mean")
    many = len(points) > MAX_VECTOR_MARKS
    marks = {"ms": 2 if many else 3.5, "alpha": 0.4 if many else 0.7, "rasterized": many, "mew": 0}
    ax.plot(sweep.x[GRID:], points, "o", color=INK, label=shown, **marks)
    if sweep.x.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    name = plain(sweep.name) + " (other predictors held at typical values)" * (not sweep.alone)
    style.legend(style.label(ax, name, response, style.titled("Fitted line", case.label)), 2)
    return ax


def plot_check(
    result: Any,
    data: Any,
    y: Any = None,
    *,
    group: Any = None,
    key: Any = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """A histogram of the responses, over the range of those of 200 data sets drawn from the fit.

    The arguments are as for `plot_line`. Many points outside the range mean that the model misses
    something, such as a skew or heavy tails.
    """
    return draw_check(one_case(result, data, y, group, options), style.axes(ax), key)


def draw_check(case: Case, ax: Any, key: Any = None) -> Any:
    rows = jax.tree.map(lambda a: a[_thinned(case)], case.rows)
    pred = case.post.predict(rows.X, **rows.extras)
    replicates = pred.sample(key, REPLICATES)
    low, high = np.nanquantile(replicates, [0.002, 0.998])
    low, high = min(low, rows.y.min()), max(high, rows.y.max())
    bins = int(np.clip(2 * len(rows.y) ** 0.5, 6, MAX_BINS))
    edges = np.linspace(low, high, bins + 1)
    if case.post.family.discrete:
        step = np.ceil((np.ceil(high) - np.floor(low) + 1) / bins)
        edges = np.arange(np.floor(low), np.ceil(high) + step + 0.5, step) - 0.5
        ax.xaxis.get_major_locator().set_params(integer=True)
    counts = np.array([np.histogram(each, edges)[0] for each in replicates])
    least, middle, most = np.quantile(counts, [0.05, 0.5, 0.95], axis=0)
    ax.stairs(
        most,
        edges,
        baseline=least,
        fill=True,
        color=BLUE,
        alpha=0.25,
        label="90% of simulated data sets",
    )
    ax.stairs(middle, edges, baseline=None, color=BLUE, label="their median")
    observed = np.histogram(rows.y, edges)[0]
    ax.plot((edges[1:] + edges[:-1]) / 2, observed, "o", ms=4, color=INK, label="observed")
    title = style.titled("Posterior predictive check", case.label)
    style.legend(style.label(ax, plain(case.response), "rows", title))
    return ax
