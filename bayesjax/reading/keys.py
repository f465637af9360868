"""The same key under two types: 7, 7.0 and "7"; a moment and any text that spells it."""

import re
from contextlib import suppress
from datetime import time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.dates import nearly_dates
from bayesjax.reading.errors import InputError, option, quoted
from bayesjax.reading.labels import as_text, is_text
from bayesjax.reading.numbers import matches

ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]\d\d:|$)"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][-+]?[0-9]{1,3})?")
_PADDING = r"^0+(\d)"
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}


def is_moment(kind: pa.DataType) -> bool:
    return pa.types.is_date(kind) or pa.types.is_timestamp(kind)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def of_one_type(known: pa.Array, new: pa.Array) -> list[pa.Array]:
    """Both under one type, in which a value that they share is equal.

    The type is that of `known` if it can hold them all, else that of `new`, else text.
    """
    if known.type == new.type:
        return [known, new]
    _require_all_digits(known, new)
    _require_all_digits(new, known)
    if (known.type, new.type) == (pa.float64(), pa.float32()):  # 0.1 may have been widened
        return [known, _respelt(as_text(known), as_text(new), new.type).cast(known.type)]
    if is_text(known.type):
        known = known if known.type == pa.large_string() else as_text(known)
        return [known, _respelt(known, as_text(new), new.type)]
    converted = _converted(new, known.type)
    if not converted.null_count:
        return [known, converted]
    if not is_text(new.type) and not (widened := _converted(known, new.type)).null_count:
        return [widened, new]
    return [as_text(known), pc.coalesce(as_text(converted), as_text(new))]


def spelt_as(known: pa.Array, new: pa.Array, similar: str | None) -> pa.Array:
    """A later table's values, with those that a fit knows written as it has them."""
    if is_text(known.type) and is_text(new.type):
        for pattern, kind in ((ISO_DATE, pa.timestamp("ns")), ("(?i)^(true|false)$", pa.bool_())):
            if all(
                matches(each[:1], pattern).any() and matches(each, pattern).all()
                for each in (known, new)
            ):
                return _respelt(as_text(known), as_text(new), kind)
        return new
    if similar != "keep" and is_text(known.type) != is_text(new.type):
        new = _without_padding(known, new, merge=similar == "merge")
    return of_one_type(known, new)[1]


def _without_padding(known: pa.Array, new: pa.Array, merge: bool) -> pa.Array:
    """The number 7 may or may not be the text 007, which a reader of CSV turns into it."""
    text, numbers = (known, new) if is_text(known.type) else (new, known)
    if not _is_number(numbers.type) or not matches(text, _PADDING).any():
        return new
    own, theirs = as_text(known), as_text(new)
    bare = [pc.replace_substring_regex(each, _PADDING, r"\1") for each in (theirs, own)]
    usual = pc.if_else(pc.is_in(theirs, own), None, own.take(pc.index_in(*bare)))
    if usual.null_count == len(usual):
        return new
    if not merge:
        odd = pc.index(usual.is_valid(), True).as_py()
        raise InputError(
            f"{quoted(theirs[odd])} differs from the fit's {quoted(usual[odd])} only in leading "
            f"zeros. Pass {option('similar', 'merge')} if they are the same, or 'keep' if not."
        )
    return pc.coalesce(usual, theirs)


def _respelt(known: pa.Array, new: pa.Array, kind: pa.DataType) -> pa.Array:
    """Each new text, or the known one that stands for the same value of this kind."""
    same = pc.is_in(new, known)
    if is_text(kind) or not same.false_count:
        return new
    values = _converted(known, kind)
    if is_moment(kind) and (odd := nearly_dates(known) & ~matches(known, ISO_DATE)).any():
        raise InputError(
            f"the fit has dates as text, such as {quoted(known[int(odd.argmax())])}. "
            "Write these as text in the same form."
        )
    places = pc.index_in(_converted(new, kind), values, skip_nulls=True)
    return pc.if_else(same, new, pc.coalesce(known.take(places), new))


def _require_all_digits(floats: pa.Array, whole: pa.Array) -> None:
    if not pa.types.is_floating(floats.type) or pa.types.is_floating(whole.type):
        return
    values = floats.to_numpy(zero_copy_only=False)
    rounded = values[np.spacing(np.abs(values)) > 1]
    if len(rounded) and matches(as_text(whole), r"^-?\d{8,}(\.0+)?$").any():
        raise InputError(
            f"the key {rounded[0]:.0f} is held as a float, which has too few digits to tell it "
            "from its neighbours. Read the column as text, or as pandas' Int64."
        )


def _converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Each value under another type, or null where that type cannot hold it."""
    text = as_text(values)
    with suppress(pa.ArrowException):
        if as_text(quick := text.cast(kind)).equals(text):
            return quick
    if is_moment(kind) or pa.types.is_duration(kind):
        return _converted_times(text, kind)

    def one(each: str) -> Any:
        try:
            return pa.scalar(_read(each, kind), kind).as_py()
        except (ValueError, OverflowError, pa.ArrowException):
            return None

    return pa.array(list(map(one, text.to_pylist())), kind)


def _read(text: str, kind: pa.DataType) -> Any:
    if pa.types.is_boolean(kind):
        return _TRUTHS.get(text.lower())
    if not _is_number(kind):
        return time.fromisoformat(text)
    if not _NUMBER.fullmatch(text) or re.search(r",\d{3}$", text):  # that may be thousands
        return None
    value = Decimal(text.replace(",", "."))
    whole = value == value.to_integral_value()
    if pa.types.is_decimal(kind):
        return value
    if pa.types.is_integer(kind):
        return int(value) if whole else None
    with np.errstate(over="ignore"):
        near = np.dtype(f"float{kind.bit_width}").type(value)
    exact = value in (Decimal(str(near)), Decimal(float(near)))
    return float(near) if exact or (not whole and float(near) == float(value)) else None


def _converted_times(text: pa.Array, kind: pa.DataType) -> pa.Array:
    import pandas

    if pa.types.is_duration(kind):
        times = pa.array(pandas.to_timedelta(text.to_pandas(), errors="coerce"))
    else:
        iso = pc.if_else(matches(text, ISO_DATE), text, None).to_pandas()
        times = pa.array(pandas.to_datetime(iso, format="ISO8601", errors="coerce", utc=True))
    converted = times.cast(kind, safe=False)
    return pc.if_else(pc.equal(converted.cast(times.type, safe=False), times), converted, None)
