"""One problem with the rows that it was fitted to, for the plots that show data."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from bayesjax.numerics.status import Status
from bayesjax.reading.columns import Columns
from bayesjax.reading.options import ReadOptions, read_options
from bayesjax.reduce.rows import Rows
from bayesjax.report.named import Named, named
from bayesjax.tables.result import TableFit

GRID = 64  # points along a fitted line
# Of a longer problem, this many evenly spaced rows are drawn or replicated.
MAX_ROWS = 5000
HELD = " (other predictors held at typical values)"
_MICROSECONDS_A_DAY = 86_400e6


@dataclass(frozen=True)
class Case:
    """`post` has no batch axis, and `rows` are those that it used, which `frame` holds by name."""

    whole: Named
    post: Any
    label: str
    response: str
    rows: Rows
    frame: pa.Table | None = None


@dataclass(frozen=True)
class Line:
    """The expected response along `x`, with its intervals, and the data as points."""

    x: np.ndarray
    mean: np.ndarray
    total: Any  # for a new response; None if that is all of 0 to 1
    epistemic: Any
    points: tuple[np.ndarray, np.ndarray]
    labels: tuple[str, str, str]  # of the two axes, and of the points


def thinned(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, MAX_ROWS).astype(int))


def typical(column: np.ndarray) -> np.ndarray:
    """The median, as one of the values, so that a count or an indicator stays one."""
    return np.quantile(column, 0.5, axis=0, method="lower")


def plain_table(fit: TableFit, data: Any, reading: dict[str, Any]) -> pa.Table:
    """The columns that a fit uses, with their types settled, so that a file is read only once."""
    spec, design = fit.spec, fit.spec.design
    names = spec.wanted(response=True)
    columns = Columns(
        data, names, spec.inherited(read_options(reading)), design.spellings() | fit.keys.keys
    )
    labelled = {name for name, as_labels in spec.inputs(response=True) if as_labels}

    def column(name: str) -> pa.Array:
        if name in labelled:
            labels = columns.labels(name)
            return labels.values.take(pa.array(labels.codes, mask=labels.codes < 0))
        numbers = columns.numbers(name)
        if design.kinds.get(name) != "date":
            return pa.array(numbers)
        return pa.array(np.round(numbers * _MICROSECONDS_A_DAY).astype("datetime64[us]"))

    return pa.table({name: column(name) for name in names})


def one_case(result: Any, data: Any, y: Any, group: Any, options: dict[str, Any]) -> Case:
    """`options` are an array fit's weights, offset and trials, or a table's reading options."""
    whole = named(result)
    if whole.is_model:
        raise TypeError("this plot is of a regression; for a NumPyro model see plot_line")
    position = whole.position(group)
    post, label, frame = whole.post[position], whole.label(position), None
    require_answer(post, label)
    if whole.table is None:
        rows = result.fitted_rows(data, y, options, np.array([position]))
        rows, response = jax.tree.map(lambda a: a[0], rows), "y"
        kept = rows.used()
    else:
        if y is not None:
            raise TypeError("for a fit of a table pass the table alone, and name the other options")
        frame = plain_table(whole.table, data, options)
        rows, codes = whole.table.fitted_rows(frame, ReadOptions(similar="keep"))
        kept = rows.used() & (codes == position)
        frame, response = frame.filter(kept), str(whole.table.spec.design.formula.responses[0])
    if not kept.any():
        raise ValueError(f"The data have no complete row for {label or 'this problem'}.")
    return Case(whole, post, label, response, jax.tree.map(lambda a: a[kept], rows), frame)


def require_answer(post: Any, label: str) -> None:
    if not post.usable:
        status = Status(int(post.status))
        raise ValueError(
            f"There is nothing to plot for {label or 'this problem'} ({status.label}): "
            f"{status.remedy}."
        )
