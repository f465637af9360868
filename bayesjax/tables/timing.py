"""A table's time column: its spans, its values, and which posterior a later row may use."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.reading.columns import Columns
from bayesjax.reading.dates import TICKS_A_DAY, days_of
from bayesjax.reading.errors import InputError, quoted
from bayesjax.reading.spans import NANOSECONDS_A_DAY, read_span
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys

# In seconds. A series whose offsets from UTC differ by more was written in several zones.
MAX_CLOCK_CHANGE = 7_200


@saved_as("timing")
@dataclass(frozen=True)
class Timing:
    """Once it is settled, the spans are in the units of `ticks`."""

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

    def read(self, columns: Columns) -> "RowTimes":
        times = columns.times(self.column)
        if times is None:
            raise InputError(
                f"Column {quoted(self.column)} is the time, so it needs numbers or dates."
            )
        if pa.types.is_timestamp(times.type):
            return RowTimes(times, columns.utc_offsets(self.column))
        if pa.types.is_floating(times.type):
            if np.isinf(times.to_numpy(zero_copy_only=False)).any():
                raise InputError(
                    f"Column {quoted(self.column)} is the time, and has an infinite value."
                )
            times = _whole_if_exact(times)
        return RowTimes(times)

    def settled(self, times: "RowTimes") -> tuple["Timing", "RowTimes"]:
        """With the span in the units of `ticks`, and the times as that span measures them."""
        name = "window" if self.window is not None else "half_life"
        value, values = getattr(self, name), times.values
        if value is None:
            return self, RowTimes(values)
        number, span = _number(value), read_span(value)
        if number is not None and not pa.types.is_timestamp(values.type):
            return replace(self, **{name: number}), RowTimes(as_keys(values))  # type: ignore[arg-type]
        if not pa.types.is_temporal(values.type):
            raise InputError(
                f"Column {quoted(self.column)} holds numbers, so {name} is a number in its units, "
                f"such as 26 or 1.5, not {value!r}."
            )
        if span is None:
            raise InputError(
                f"Column {quoted(self.column)} holds {_kind(values)}, so {name} is a duration, "
                f"such as '26 weeks', '30d' or '1.5h', not {value!r}. Months and years vary in "
                "length, so give them in days."
            )
        length = span.nanoseconds / (NANOSECONDS_A_DAY / TICKS_A_DAY[values.type.unit])
        return replace(self, **{name: length}), times if span.in_days else RowTimes(values)  # type: ignore[arg-type]


@dataclass(frozen=True)
class RowTimes:
    """Each row's timestamp, duration or number; and for a timestamp, its clock's lead on UTC."""

    values: pa.Array
    utc_offsets: np.ndarray | None = None  # in seconds

    def take(self, rows: np.ndarray) -> "RowTimes":
        offsets = None if self.utc_offsets is None else self.utc_offsets[rows]
        return RowTimes(self.values.take(rows), offsets)

    def clock_shifts(self, codes: np.ndarray) -> np.ndarray | None:
        """In ticks, what each row's clock adds to its time; or None if no clock was changed."""
        import pandas

        if self.utc_offsets is None or not self.utc_offsets.any():
            return None
        by_series = pandas.Series(self.utc_offsets).groupby(codes)
        spread = (by_series.transform("max") - by_series.transform("min")).to_numpy()
        a_second = int(TICKS_A_DAY[self.values.type.unit]) // 86_400
        return np.where(spread <= MAX_CLOCK_CHANGE, self.utc_offsets, 0) * a_second


def _number(value: Any) -> float | None:
    """By its text, so that a float32's 0.3 is 0.3."""
    try:
        return None if isinstance(value, np.timedelta64) else float(str(value))
    except ValueError:
        return None


def _kind(times: pa.Array) -> str:
    if pa.types.is_temporal(times.type):
        return "dates" if pa.types.is_timestamp(times.type) else "durations"
    return "numbers"


def as_keys(times: pa.Array) -> pa.Array:
    """Durations become days, as they do in a formula."""
    if not pa.types.is_duration(times.type):
        return times
    return _whole_if_exact(pa.array(days_of(times), from_pandas=True))


def _whole_if_exact(floats: pa.Array) -> pa.Array:
    values = floats.to_numpy(zero_copy_only=False)
    exact = (values == np.round(values)) & (np.spacing(np.abs(values)) <= 1)
    return floats.cast(pa.int64()) if np.all(exact | np.isnan(values)) else floats


def ticks(times: pa.Array) -> np.ndarray:
    """As NumPy integers or floats, with 0 for a missing time."""
    numbers = times.cast(pa.int64()) if pa.types.is_temporal(times.type) else times
    return numbers.fill_null(0).to_numpy()


def _comparable(column: str, fitted: pa.Array, new: pa.Array) -> list[np.ndarray]:
    """Both as `ticks` of one type, in which a time that they share is equal."""
    new = as_keys(new)
    if new.null_count == len(new):
        new = pa.nulls(len(new), fitted.type)
    elif (kind := _kind(fitted)) != _kind(new):
        raise InputError(f"Column {quoted(column)} held {kind} in the fit. Write it as {kind}.")
    if pa.types.is_timestamp(fitted.type):
        # In the fit's unit, and rounded up, which keeps each of its times earlier or not.
        own, theirs = (int(TICKS_A_DAY[a.type.unit]) for a in (fitted, new))
        later = ticks(new) * (own // theirs) if own >= theirs else -(-ticks(new) // (theirs // own))
        return [ticks(fitted), later]
    both = [ticks(fitted), ticks(new)]
    if pa.float32() in (fitted.type, new.type):
        return [a.astype(np.float32) for a in both]
    return both


def series_of(keys: GroupKeys, column: str) -> tuple[GroupKeys, np.ndarray]:
    """The keys without the time, and for each the place of its series' first."""
    series = GroupKeys({name: values for name, values in keys.keys.items() if name != column})
    return series, series.find(series) if series.keys else np.zeros(len(keys), int)


def latest_before(
    keys: GroupKeys, column: str, groups: GroupKeys, codes: np.ndarray, times: pa.Array
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its series' last key at an earlier time, or -1; and if the series is known."""
    (series, own), fitted = series_of(keys, column), keys.keys[column]
    own_ticks, new_ticks = _comparable(column, fitted, times)
    first = np.append(series.find(groups), -1)[codes].astype(np.int64)
    every, rank = np.unique(own_ticks, return_inverse=True)
    wanted = first * (len(every) + 1) + np.searchsorted(every, new_ticks)
    found = np.searchsorted(own.astype(np.int64) * (len(every) + 1) + rank, wanted) - 1
    return np.where((first >= 0) & (found >= first), found, -1), first >= 0
