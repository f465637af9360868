"""Find a row that gave its problem a status, so that a warning can point to it."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from bayesjax.families.base import Family
from bayesjax.numerics.arrays import Array, is_traced, on_host
from bayesjax.numerics.status import Status
from bayesjax.reduce.rows import Rows

FROM_ROWS = (Status.INVALID_DATA, Status.OUT_OF_SUPPORT)


def first_faults(
    rows: Rows, family: Family, dtype: Any, terms: Sequence[str] | None = None
) -> dict[Status, tuple[int, str]]:
    """For each of `FROM_ROWS`, the first of these flat rows that causes it and what it holds."""
    terms = terms or [f"column {j} of X" for j in range(rows.k)]
    columns = {"the response": rows.y, **dict(zip(terms, rows.X.T, strict=True))}
    columns |= {"the weight": rows.weights, "the offset": rows.offset, "trials": rows.trials}
    if rows.varying is not None:
        names = [f"{t} | {g.name}" for g in rows.varying.groupings for t in g.terms]
        columns |= dict(zip(names, rows.varying.Z.T, strict=True))
    columns = {name: values for name, values in columns.items() if values is not None}
    counted = ~np.any([np.isnan(values) for values in columns.values()], axis=0)
    counted &= columns.get("the weight", 1) != 0
    found: dict[Status, tuple[int, str]] = {}
    with np.errstate(over="ignore"):
        bad = {name: np.isinf(values.astype(dtype) ** 2) for name, values in columns.items()}
    bad["the weight"] = bad.get("the weight", False) | (columns.get("the weight", 1) < 0)
    for name, marks in bad.items():
        for row in np.flatnonzero(counted & marks)[:1]:
            own = int(row), f"{name} is {_shown(columns[name][row])}"
            found[Status.INVALID_DATA] = min(found.get(Status.INVALID_DATA, own), own)
    at = np.flatnonzero(counted & np.isfinite(rows.y))
    if len(at) and not family.reduces:
        some = jax.tree.map(lambda a: a[at], Rows(rows.X[:, :1], rows.y, trials=rows.trials))
        with on_host():
            supported = family.each_row(family.in_support, family.rounded(some.filled(dtype)))
        for row in at[~np.asarray(supported)][:1]:
            out_of = "" if rows.trials is None else f" out of {_shown(rows.trials[row])}"
            found[Status.OUT_OF_SUPPORT] = (
                int(row),
                f"the response is {_shown(rows.y[row])}{out_of}",
            )
    return found


def _shown(value: Any) -> str:
    return str(value).removesuffix(".0")


def examples_in_arrays(rows: Rows, family: Family, dtype: Any, status: Array) -> dict[Status, str]:
    """From the first problem with each status. `rows` has the batch's axes, or some of length 1."""
    if is_traced(rows, status) or not np.any(codes := np.asarray(status)):
        return {}
    examples = {}
    for code in FROM_ROWS:
        for flat in np.flatnonzero(codes == code)[:1]:
            index = tuple(map(int, np.unravel_index(flat, codes.shape)))[: rows.X.ndim - 2]
            own = jax.tree.map(lambda a, index=index: _problem(a, index), rows)
            if fault := first_faults(own, family, dtype).get(code):
                examples[code] = f"{fault[1]} at index {[*index, fault[0]]}"
    return examples


def _problem(leaf: Array, index: tuple[int, ...]) -> np.ndarray:
    return np.asarray(leaf[tuple(i % size for i, size in zip(index, leaf.shape, strict=False))])
