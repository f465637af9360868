"""The front door for tables."""

from collections.abc import Sequence
from typing import Any

from bayesjax.fitting.groups import fit_groups
from bayesjax.tables.errors import InputError, warn
from bayesjax.tables.formula.design import Design
from bayesjax.tables.formula.evaluate import Functions
from bayesjax.tables.progress import showing_progress
from bayesjax.tables.reading.options import read_options
from bayesjax.tables.result import TableFit
from bayesjax.tables.rows import Layout, first_rows


def fit_table(
    formula: str,
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    prior: Any = None,
    family: Any = "gaussian",
    method: Any = None,
    weights: str | None = None,
    offset: str | None = None,
    trials: str | None = None,
    key: Any = None,
    dtype: Any = None,
    functions: Functions | None = None,
    **reading: Any,
) -> TableFit:
    """Fit one regression for each group of a table.

    Args:
        formula: such as `"y ~ x + log(z) + kind"`.
        data: a pandas, Polars or Arrow table, a dict of columns, or the path of a CSV, TSV,
            Parquet or xlsx file.
        by: the column or columns whose values name the groups; None for one regression.
        prior, family, method, key, dtype: as for `bayesjax.fit`. A prior's values may be dicts by
            term name.
        weights, offset, trials: names of columns, which later tables must have too.
        functions: more functions for the formula, by name. Each takes and gives NumPy arrays.
        reading: `encoding`, `separator`, `decimal`, `date_format`, `missing`, `similar`, `sheet`.

    A table or formula that cannot be used raises `InputError`. Rows with a missing value are left
    out, with a `DataWarning`. Trouble in one group sets its status, with a `StatusWarning`.

    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 6]}
    >>> fit_table("y ~ x", data).summary()["mean"].round(4).tolist()[:2]
    [1.2857, 0.8857]
    """
    if not isinstance(formula, str):
        raise TypeError("fit_table takes the formula first, as text, and then the data.")
    keys = [] if by is None else [by] if isinstance(by, str) else list(by)
    given = {"weights": weights, "offset": offset, "trials": trials}
    roles = {role: name for role, name in given.items() if name is not None}
    if not all(isinstance(name, str) for name in (*keys, *roles.values())):
        raise InputError("by, weights, offset and trials take names of columns, not values.")
    layout = Layout(Design(formula), list(dict.fromkeys(keys)), roles, dict(functions or {}))
    with showing_progress("Reading"):
        layout, rows = first_rows(layout, data, read_options(reading))
    warn(rows.notes)
    with showing_progress("Fitting"):
        posterior = fit_groups(
            rows.X,
            rows.y,
            rows.codes,
            len(rows.groups),
            terms=rows.terms,
            describe=rows.groups.describe,
            ids=rows.groups.hashes,
            prior=prior,
            family=family,
            method=method,
            key=key,
            dtype=dtype,
            **rows.extras,
        )
    return TableFit(posterior, rows.terms, rows.counts, layout, rows.groups, rows.library)
