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
from bayesjax.report.case import GRID, HELD, Case, Line, one_case, thinned, typical
from bayesjax.report.named import named
from bayesjax.report.plots import style
from bayesjax.report.plots.model_case import ModelCase
from bayesjax.report.plots.style import BLUE, INK, MAX_VECTOR_MARKS, plain

REPLICATES = 200
MAX_BINS = 30


@dataclass(frozen=True)
class Sweep:
    """One predictor's values with all else held typical: on a grid, then at each row's own."""

    name: str
    x: np.ndarray
    rows: Rows
    alone: bool  # whether there is nothing else to hold


def _with_grid(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values.min() + np.ptp(values) * np.linspace(0, 1, GRID), values])


def _array_sweep(case: Case, x: Any) -> Sweep:
    X = case.rows.X
    varying = np.flatnonzero(np.ptp(X, axis=0) > 0)
    j = case.whole.parameter(int(varying[0]) if x is None and len(varying) else x)
    if j not in varying:
        raise ValueError("A fitted line needs a column of X that varies; choose one with x=.")
    values = _with_grid(X[thinned(len(case.rows.y)), j])
    rows = jax.tree.map(lambda a: np.repeat(typical(a)[None], len(values), 0), case.rows)
    rows.X[:, j] = values
    return Sweep(
        f"X[:, {j}]", values, rows, len(varying) == 1 and not case.rows.uses & {"offset", "varying"}
    )


def numeric_predictors(case: Case | ModelCase) -> list[str]:
    """The columns of a table's formula that hold numbers or dates, and vary in this group."""
    if isinstance(case, ModelCase):
        return case.predictors
    assert case.frame is not None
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
    values, held = _with_grid(frame[x].to_numpy()[thinned(len(case.rows.y))]), {}
    for name, column in zip(frame.column_names, frame.columns, strict=True):
        if pa.types.is_floating(column.type) or pa.types.is_timestamp(column.type):
            usual = column[pc.sort_indices(column)[(len(column) - 1) // 2].as_py()]
        else:
            counts = column.value_counts()
            usual = counts.field("values")[int(np.argmax(counts.field("counts")))]
        held[name] = pa.array(values) if name == x else pa.repeat(usual, len(values))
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
    predictors are held at typical values, and a continuous response is adjusted to them. For a
    NumPyro model pass its data, with any `shared` and `site`.
    """
    return draw_line(any_case(result, data, y, group, options), style.axes(ax), x, level)


def any_case(result: Any, *given: Any) -> Case | ModelCase:
    whole = named(result)
    return ModelCase.of(whole, *given) if whole.is_model else one_case(result, *given)


def _line(case: Case, x: Any, level: float) -> Line:
    sweep = (_array_sweep if case.frame is None else _table_sweep)(case, x)
    own = jax.tree.map(lambda a: a[thinned(len(case.rows.y))], case.rows)
    grid, held = (jax.tree.map(lambda a, s=s: a[s], sweep.rows) for s in np.s_[:GRID, GRID:])
    pred = case.post.predict(grid.X, **grid.extras)
    points, response, scale, shown = own.y, plain(case.response), 1.0, "data"
    if own.trials is not None:
        points, response, scale = own.y / own.trials, f"{response} per trial", grid.trials
    elif not sweep.alone and (case.post.family.has_sigma or case.post.family.reduces):
        shift = 0 if own.offset is None else held.offset - own.offset
        points = own.y + case.post.linear(held.X - own.X).mean + shift
        if case.post.is_multilevel:
            usual, fitted = (case.post.predict(each.X, **each.extras).mean for each in (held, own))
            points = own.y + usual - fitted
        shown = "data, adjusted"
    total, epistemic = (
        np.divide(a, scale) for a in (pred.interval(level), pred.mean_interval(level))
    )
    total = None if case.post.family.name == "bernoulli" else total
    labels = plain(sweep.name) + HELD * (not sweep.alone), response, shown
    return Line(
        sweep.x[:GRID], pred.mean / scale, total, epistemic, (sweep.x[GRID:], points), labels
    )


def draw_line(case: Case | ModelCase, ax: Any, x: Any = None, level: float = 0.95) -> Any:
    line = case.line(x, level) if isinstance(case, ModelCase) else _line(case, x, level)
    bands = (
        (line.total, 0.15, "for a new response (total)"),
        (line.epistemic, 0.4, "for the line (epistemic)"),
    )
    for ends, alpha, text in bands:
        if ends is not None:
            label = f"{100 * level:g}% {text}"
            ax.fill_between(line.x, *ends, color=BLUE, alpha=alpha, lw=0, label=label)
    ax.plot(line.x, line.mean, color=BLUE, label="posterior mean")
    many = len(line.points[0]) > MAX_VECTOR_MARKS
    marks = {"ms": 2 if many else 3.5, "alpha": 0.4 if many else 0.7, "rasterized": many, "mew": 0}
    ax.plot(*line.points, "o", color=INK, label=line.labels[2], **marks)
    if line.x.dtype.kind == "M":
        style.date_axis(ax)
    style.legend(style.label(ax, *line.labels[:2], style.titled("Fitted line", case.label)), 2)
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
    return draw_check(any_case(result, data, y, group, options), style.axes(ax), key)


def _replicated(case: Case | ModelCase, key: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """The responses, their replicates, and whether they are counts."""
    if isinstance(case, ModelCase):
        drawn = case.replicates(key, REPLICATES)
        return case.columns[case.response], drawn, bool(np.all(drawn == drawn.round()))
    rows = jax.tree.map(lambda a: a[thinned(len(case.rows.y))], case.rows)
    pred = case.post.predict(rows.X, **rows.extras)
    return rows.y, pred.sample(key, REPLICATES), case.post.family.discrete


def draw_check(case: Case | ModelCase, ax: Any, key: Any = None) -> Any:
    y, replicates, discrete = _replicated(case, key)
    low, high = np.nanquantile(replicates, [0.002, 0.998])
    low, high = min(low, np.nanmin(y)), max(high, np.nanmax(y))
    bins = int(np.clip(2 * len(y) ** 0.5, 6, MAX_BINS))
    edges = np.linspace(low, high, bins + 1)
    if discrete:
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
    observed = np.histogram(y, edges)[0]
    ax.plot((edges[1:] + edges[:-1]) / 2, observed, "o", ms=4, color=INK, label="observed")
    title = style.titled("Posterior predictive check", case.label)
    style.legend(style.label(ax, plain(case.response), "rows", title))
    return ax
