"""One problem with the rows that it was fitted to, for the plots that show data."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from bayesjax.engine.axes import flat_take, lift
from bayesjax.numerics.status import Status
from bayesjax.reading.columns import Columns
from bayesjax.reading.options import ReadOptions, read_options
from bayesjax.reduce.rows import OPTIONAL, Rows
from bayesjax.report.named import Named, named
from bayesjax.tables.result import TableFit
from bayesjax.tables.rows import later_rows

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


def extras_of(rows: Rows) -> dict[str, Any]:
    return {name: getattr(rows, name) for name in OPTIONAL if name in rows.uses}


def used_rows(rows: Rows) -> np.ndarray:
    columns = [rows.y, *extras_of(rows).values(), rows.X.sum(-1)]
    used = np.isfinite(sum(columns))
    for column in (rows.weights, rows.trials):
        used = used if column is None else used & (column != 0)
    return used


def array_rows(whole: Named, X: Any, y: Any, given: dict[str, Any], where: np.ndarray) -> Rows:
    """The rows of the problems at the flat indices `where`."""
    if y is None:
        raise TypeError("for a fit of arrays, pass both the X and the y that were fitted")
    for name in given.keys() - OPTIONAL:
        raise TypeError(f"there is no argument {name!r}; rows may have {', '.join(OPTIONAL)}")
    rows, own = whole.post.check_fitted_rows(X, y, *map(given.get, OPTIONAL))
    if np.broadcast_shapes(own, whole.shape) != whole.shape:
        raise ValueError(f"the rows have batch shape {own}, but the fit has {whole.shape}")
    rows = flat_take(lift(rows, own, whole.shape), whole.shape, where)
    return jax.tree.map(lambda a: a.astype(float), rows)


def plain_table(fit: TableFit, data: Any, reading: dict[str, Any]) -> pa.Table:
    """The columns that a fit uses, with their types settled, so that a file is read only once."""
    spec, design = fit.spec, fit.spec.design
    if design.formula.many:
        raise ValueError("This needs a fit of one response; fit the one that you want by itself.")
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


def table_rows(fit: TableFit, frame: pa.Table) -> tuple[Rows, np.ndarray]:
    """A `plain_table` as arrays, with each row's group or -1."""
    read = later_rows(fit.spec, fit.keys.keys, frame, ReadOptions(similar="keep"), response=True)
    return Rows(read.X, read.y, **read.extras), read.codes_among(fit.keys)


def one_case(result: Any, data: Any, y: Any, group: Any, options: dict[str, Any]) -> Case:
    """`options` are an array fit's weights, offset and trials, or a table's reading options."""
    whole = named(result)
    position = whole.position(group)
    post, label, frame = whole.post[position], whole.label(position), None
    require_answer(post, label)
    if whole.table is None:
        rows = array_rows(whole, data, y, options, np.array([position]))
        rows, response = jax.tree.map(lambda a: a[0], rows), "y"
        kept = used_rows(rows)
    else:
        if y is not None:
            raise TypeError("for a fit of a table pass the table alone, and name the other options")
        frame = plain_table(whole.table, data, options)
        rows, codes = table_rows(whole.table, frame)
        kept = used_rows(rows) & (codes == position)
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
