"""A table's time column: its spans, its values, and which posterior a later row may use."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import InputError, quoted
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys

_DURATION = "such as '26 weeks', '30d' or '12h'"


@saved_as("timing")
@dataclass(frozen=True)
class Timing:
    """Once it is settled, the spans are in the units of `as_numbers`."""

    column: str
    window: Any = None
    half_life: Any = None

    @staticmethod
    def of(column: Any, window: Any, half_life: Any) -> "Timing | None":
        if column is None and window is None and half_life is None:
            return None
        if not isinstance(column, str):
            raise InputError("Name the column of times as `time`, for a window or a half-life.")
        return Timing(column, window, half_life)

    def read(self, columns: Columns) -> pa.Array:
        """As timestamps in microseconds, or numbers."""
        if columns.kind(self.column) == "category":
            raise InputError(
                f"Column {quoted(self.column)} is the time, so it needs numbers or dates."
            )
        if columns.kind(self.column) == "date":
            return columns.moments(self.column)
        values = columns.numbers(self.column)
        if np.isinf(values).any():
            raise InputError(
                f"Column {quoted(self.column)} is the time, and has an infinite value."
            )
        whole = np.all((values == np.round(values)) & (np.abs(values) < 2**53) | np.isnan(values))
        return pa.array(values, from_pandas=True).cast(pa.int64() if whole else pa.float64())

    def settled(self, times: pa.Array) -> "Timing":
        spans = {name: getattr(self, name) for name in ("window", "half_life")}
        convert = _microseconds if pa.types.is_timestamp(times.type) else _number
        found: dict = {n: convert(v, n, self.column) for n, v in spans.items() if v is not None}
        return replace(self, **found)


def _number(value: Any, name: str, column: str) -> float:
    try:
        if isinstance(value, np.timedelta64):
            raise TypeError
        return float(value)
    except (TypeError, ValueError):
        raise InputError(
            f"Column {quoted(column)} holds numbers, so {name} is a number in its units, "
            f"not {value!r}."
        ) from None


def _microseconds(value: Any, name: str, column: str) -> float:
    import pandas

    problem = InputError(
        f"Column {quoted(column)} holds dates, so {name} is a duration, {_DURATION}, not "
        f"{value!r}. Months and years vary in length, so give them in days."
    )
    if isinstance(value, str):
        # A bare number has no unit, and "3m" could be minutes or months.
        if re.search(r"[\d.]\s*m?\s*$", value, re.IGNORECASE) and ":" not in value:
            raise problem
        value = re.sub(
            r"(?<=[\d\s])(weeks?|w)\b", "W", re.sub(r"(?<=[\d\s])d\b", "D", value.lower())
        )
    elif np.asarray(value).dtype.kind in "iufb":
        raise problem
    try:
        return pandas.Timedelta(value) / pandas.Timedelta(1, "us")
    except (TypeError, ValueError):
        raise problem from None


def as_numbers(times: pa.Array) -> np.ndarray:
    ticks = times.cast(pa.int64()) if pa.types.is_timestamp(times.type) else times
    return ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def series_of(keys: GroupKeys, column: str) -> tuple[GroupKeys, np.ndarray]:
    """The keys without the time, and for each the place of its series' first."""
    series = GroupKeys({name: values for name, values in keys.keys.items() if name != column})
    return series, series.find(series) if series.keys else np.zeros(len(keys), int)


def latest_before(
    keys: GroupKeys, column: str, groups: GroupKeys, codes: np.ndarray, times: pa.Array
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its series' last key at an earlier time, or -1; and if the series is known."""
    (series, own), fitted = series_of(keys, column), keys.keys[column]
    if pa.types.is_timestamp(fitted.type) != pa.types.is_timestamp(
        times.type
    ) and times.null_count < len(times):
        kind = "dates" if pa.types.is_timestamp(fitted.type) else "numbers"
        raise InputError(f"Column {quoted(column)} held {kind} in the fit. Write it as {kind}.")
    first = np.append(series.find(groups), -1)[codes].astype(np.int64)
    every, rank = np.unique(as_numbers(fitted), return_inverse=True)
    wanted = first * (len(every) + 1) + np.searchsorted(every, as_numbers(times))
    found = np.searchsorted(own.astype(np.int64) * (len(every) + 1) + rank, wanted) - 1
    return np.where((first >= 0) & (found >= first), found, -1), first >= 0
