"""The caller's own functions, which must treat each row by itself."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bayesjax.formula.syntax import Node
from bayesjax.reading.errors import InputError, quoted

_TRIAL_ROWS = 1_000
# As a share of the result's spread. A sum in float32 may round differently for fewer rows.
_TOLERANCE = 1e-5


def call(
    function: Callable[..., Any],
    arguments: list[Any],
    keywords: dict[str, Any],
    rows: np.ndarray | None = None,
) -> Any:
    """The function of these rows, or of all. It gets copies, which it may change."""

    def own(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(own, value))
        if np.ndim(value) == 0:
            return value
        return np.array(value if rows is None else np.asarray(value)[rows])

    return function(*map(own, arguments), **{name: own(v) for name, v in keywords.items()})


def require_row_by_row(
    node: Node, result: Any, on_rows: Callable[[np.ndarray], Any], complete: np.ndarray
) -> None:
    """Refuse a function whose `result` on the whole table is not what it gives on parts of it."""
    if isinstance(result, str) or not complete.any():
        return
    whole = np.asarray(result, np.float64)
    by_row = whole.shape[:1] == complete.shape
    finite = whole[np.isfinite(whole)]
    tolerance = _TOLERANCE * finite.std() if finite.size else 0.0
    refusal = (
        f"{quoted(node)} {{}} on part of the rows, so predictions and updates would be wrong. "
        "A function in `functions` must work out each row from that row alone. Use center, scale, "
        "poly, bs or ns, which remember the fitted rows, or put fixed numbers in the function."
    )
    for rows in _trials(whole if by_row else np.zeros(len(complete)), np.flatnonzero(complete)):
        try:
            part = np.asarray(on_rows(rows), np.float64).ravel()
        except Exception as error:  # the caller's code may raise anything
            raise InputError(refusal.format(f"fails ({error})")) from error
        expected = (whole[rows] if by_row else whole).ravel()
        if part.shape != expected.shape or not np.allclose(
            part, expected, rtol=1e-9, atol=tolerance, equal_nan=True
        ):
            raise InputError(refusal.format("gives other values"))


def _trials(values: np.ndarray, usable: np.ndarray) -> Iterator[np.ndarray]:
    """Rows out of order show lags and running sums. Lone extremes show ranks and clipping."""
    rng = np.random.default_rng(0)
    yield rng.choice(usable, min((len(usable) + 1) // 2, _TRIAL_ROWS), replace=False)
    first = values.reshape(len(values), -1)[usable, :1].sum(axis=1)
    for place in dict.fromkeys([0, len(usable) - 1, first.argmin(), first.argmax()]):
        yield usable[[place]]
