"""Dates and times as days since 1970-01-01 00:00 UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.errors import InputError
from bayesjax.reading.numbers import matches

TICKS_A_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_NEARLY_A_DATE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}-\d\d$"
    r"|\d{1,2}\.?[- ]\pL{3,9}\.?[- ]\d{2,4}|\pL{3,9} \d{1,2},? \d{4})"
)
_DAYS = [
    *(
        mark.join((*order, year))
        for mark in "/.-"
        for order in (("%d", "%m"), ("%m", "%d"))
        for year in ("%Y", "%y")
    ),
    "%y-%m-%d",
    *(
        form.replace("%b", month)
        for form in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y")
        for month in ("%b", "%B")
    ),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_FORMATS = ("ISO8601", *(day + time for day in _DAYS for time in _TIMES))


def days_of(column: pa.Array) -> np.ndarray:
    """An Arrow date, timestamp, time or duration column in days."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return ticks.to_numpy(zero_copy_only=False) / TICKS_A_DAY[column.type.unit]


def in_usual_unit(column: pa.Array) -> pa.Array:
    """Dates as timestamps and times of day as durations, in microseconds if those lose nothing."""
    if pa.types.is_date(column.type):
        return column.cast(pa.timestamp("us"))
    if pa.types.is_time(column.type):
        ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        column = ticks.cast(pa.int64()).cast(pa.duration(column.type.unit))
    is_duration = pa.types.is_duration(column.type)
    try:
        return column.cast(pa.duration("us") if is_duration else pa.timestamp("us", column.type.tz))
    except pa.ArrowInvalid:
        return column


def nearly_dates(text: pa.Array) -> np.ndarray:
    return matches(text, _NEARLY_A_DATE)


def parse_dates(text: pa.Array, date_format: str | None) -> dict[str, np.ndarray]:
    """The days under each format that reads the most of `text`, with NaN for the rest."""
    if date_format is None:
        sample = text.take(np.linspace(0, len(text) - 1, min(len(text), 20), dtype=int))
        formats = list(_best({form: _parse(sample, form) for form in _FORMATS}))
    else:
        formats = [date_format, "ISO8601"]  # a table may have columns of both
    readings = _best({form: _parse(text, form) for form in formats})
    return {date_format: readings[date_format]} if date_format in readings else readings


def _best(readings: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    unread = {form: np.isnan(days).sum() for form, days in readings.items()}
    fewest = min(unread.values())
    return {form: days for form, days in readings.items() if unread[form] == fewest}


def _parse(text: pa.Array, form: str) -> np.ndarray:
    return days_of(timestamps(text, form))


def utc_offsets(text: pa.Array) -> np.ndarray:
    """In seconds, from an end such as `+01:00` after a time of day; 0 where there is none."""
    ends = pc.extract_regex(text, r":[\d.]+ ?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?$")
    sign, *parts = (part.fill_null("") for part in ends.flatten())
    hours, minutes = (pc.utf8_lpad(part, 2, "0").cast(pa.int64()).to_numpy() for part in parts)
    return np.where(matches(sign, "-"), -60, 60) * (60 * hours + minutes)


def timestamps(text: pa.Array, form: str) -> pa.Array:
    """In UTC, and null where the text is not in this format."""
    import pandas  # unlike Arrow's parser, this one refuses 30 February

    try:
        stamps = pandas.to_datetime(text.to_pandas(), format=form, errors="coerce", utc=True)
    except ValueError as error:
        raise InputError(f"{form!r} is not a date format such as '%d/%m/%Y': {error}") from error
    return pa.array(stamps.dt.tz_localize(None))
