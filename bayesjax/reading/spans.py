"""Lengths of time as people and databases write them: "26 weeks", "1h 30min", an interval."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

NANOSECONDS_A_DAY = 86_400 * 10**9
_AMOUNT = r"(\d+\.?\d*|\.\d+)\s*([a-zµ]+)"
# pandas would skip any other mark, and so read "1,5 d" as 15 days.
_SPAN = re.compile(rf"({_AMOUNT}[,\s]*)*(\d+:\d\d:\d\d(\.\d+)?)?")
_CALENDAR_UNITS = {"w": "W", "week": "W", "weeks": "W", "d": "D", "day": "D", "days": "D"}


class Span(NamedTuple):
    nanoseconds: float
    in_days: bool  # whether it is whole calendar days, as "1d" is and "24h" is not


def read_span(value: Any) -> Span | None:
    """None for anything that is not clearly a fixed length of time, such as "7" or "3m"."""
    import pandas

    units: set[str] = set()
    if isinstance(value, str):
        value = value.strip().lower()
        units = {unit for _, unit in re.findall(_AMOUNT, value)}
        may_be_months = "m" in units and not units & {"h", "s"}
        if not value or may_be_months or not _SPAN.fullmatch(value):
            return None
        value = re.sub(_AMOUNT, lambda m: m[1] + _CALENDAR_UNITS.get(m[2], m[2]), value)
    elif isinstance(value, pandas.offsets.Day):
        value = np.timedelta64(value.n, "D")
    elif np.asarray(value).dtype.kind in "iufb" or np.asarray(value).dtype == "m8":
        return None
    try:
        days, rest = divmod(pandas.Timedelta(value), pandas.Timedelta(days=1))
        nanoseconds = days * NANOSECONDS_A_DAY + rest.as_unit("ns").value
    except (TypeError, ValueError, AttributeError):
        return None
    return Span(float(nanoseconds), not rest and units <= _CALENDAR_UNITS.keys())


def from_intervals(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """SQL intervals from Arrow or Parquet, as durations. A month is 30 days, as in SQL."""
    column = pa.chunked_array(column).combine_chunks()
    is_arrow = column.type == pa.month_day_nano_interval()
    layout, unit = ("<i4,<i4,<i8", "ns") if is_arrow else ("<u4,<u4,<u4", "ms")
    parts = np.frombuffer(
        column.buffers()[1] or b"", layout, len(column), column.offset * column.type.byte_width
    )
    days = (30 * parts["f0"].astype(np.int64) + parts["f1"]).astype("m8[D]")
    return pa.array(days + parts["f2"].astype(f"m8[{unit}]"), mask=np.asarray(column.is_null()))
