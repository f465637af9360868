"""A table's columns as numbers or as labels, whichever the formula asks for."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.chunks import whole_table
from bayesjax.reading.dates import days_of, in_usual_unit
from bayesjax.reading.errors import InputError, option, quoted
from bayesjax.reading.frames import without_extension
from bayesjax.reading.keys import ISO_DATE, is_moment, spelt_as
from bayesjax.reading.labels import Labels, as_text, encode, is_text
from bayesjax.reading.numbers import matches, parse_numbers
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import EVERY_COLUMN
from bayesjax.reading.spans import from_intervals
from bayesjax.reading.spellings import (
    composed,
    refuse_look_alikes,
    refuse_new_spellings,
    usual_spellings,
)
from bayesjax.reading.text import TextColumn

T = TypeVar("T")


def _once(method: Callable[["Columns", str], T]) -> Callable[["Columns", str], T]:
    """Like `functools.cache`, but the results are freed with the table."""

    @wraps(method)
    def remembering(self: "Columns", name: str) -> T:
        key = (method.__name__, name)
        if key not in self._known:
            self._known[key] = method(self, name)
        return self._known[key]

    return remembering


class Columns:
    """Fetches and converts each column once, when it is first asked for.

    `spellings` are the keys and levels of an earlier fit, by column.
    """

    def __init__(
        self,
        data: Any,
        wanted: Sequence[str],
        options: ReadOptions,
        spellings: Mapping[str, pa.Array] | None = None,
    ) -> None:
        self.source = whole_table(data, wanted, options)
        self.rows = self.source.rows
        self.notes = list(self.source.notes)
        self.options, self._spellings = options, spellings or {}
        self._known: dict[tuple[str, str], Any] = {}
        for name in filter(EVERY_COLUMN.__ne__, wanted):
            self.source.position(name)

    def kind(self, name: str) -> str:
        """Whether the column is a "number", a "date" or a "category"."""
        kind = self._raw(name).type
        if pa.types.is_dictionary(kind):
            return "category"
        if is_text(kind):
            found = "number" if self._plain_numbers(name) is not None else self._text(name).kind
            return "number" if found in ("truth", "duration") else found
        return "date" if is_moment(kind) else "number"

    def is_truth(self, name: str) -> bool:
        kind = self._raw(name).type
        if is_text(kind) and self._plain_numbers(name) is None:
            return self._text(name).kind == "truth"
        return pa.types.is_boolean(kind)

    def is_numeric_text(self, name: str) -> bool:
        """Whether someone chose a text type for numbers, which may be to mark a category."""
        return self.source.typed and is_text(self._raw(name).type) and self.kind(name) == "number"

    @_once
    def numbers(self, name: str) -> np.ndarray:
        """The column in float64, with NaN where it has no value. Dates are in days."""
        column = self._raw(name)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if is_text(column.type):
            values = self._plain_numbers(name)
            values = self._text(name).numbers() if values is None else values
        elif pa.types.is_temporal(column.type):
            return days_of(column)
        else:
            values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if self.options.missing is None or self.kind(name) == "date":
            return values
        codes = parse_numbers(pa.array(self.options.missing_words), self.options.decimal or ".")
        return np.where(np.isin(values, codes), np.nan, values)  # -999 is also -999.0

    def times(self, name: str) -> pa.Array | None:
        """Timestamps, durations or numbers with all the digits that they have; None for names."""
        column = self._raw(name)
        is_written = is_text(column.type) and self._plain_numbers(name) is None
        if is_written and self._text(name).kind in ("date", "duration"):
            return in_usual_unit(self._text(name).times())
        if self.kind(name) == "category":
            return None
        if pa.types.is_temporal(column.type):
            return in_usual_unit(pa.chunked_array(column).combine_chunks())
        values = self.numbers(name)
        if np.any(np.abs(values) >= 2**53) and not pa.types.is_floating(column.type):
            whole = self._text(name).whole_numbers() if is_text(column.type) else column
            with suppress(pa.ArrowInvalid):
                if whole is not None:
                    whole = pa.chunked_array(whole.cast(pa.int64())).combine_chunks()
                    return pc.if_else(np.isnan(values), None, whole)
        narrow = column.type in (pa.float16(), pa.float32())
        return pa.array(values.astype(np.float32 if narrow else np.float64), from_pandas=True)

    def utc_offsets(self, name: str) -> np.ndarray:
        """The seconds that the local clock of each row's date is ahead of UTC."""
        column = self._raw(name)
        if is_text(column.type):
            return self._text(name).utc_offsets()
        if getattr(column.type, "tz", None) is None:
            return np.zeros(self.rows, int)
        ahead = pc.seconds_between(
            column.cast(pa.timestamp(column.type.unit)), pc.local_timestamp(column)
        )
        return ahead.fill_null(0).to_numpy(zero_copy_only=False)

    @_once
    def labels(self, name: str) -> Labels:
        """The column's values as they were typed: sorted, unless it has an order of its own."""
        column = self._raw(name)
        labels = self._cells(name)
        if not self.source.typed:
            labels = labels.renamed(composed(labels.values))
            self._note_na(name, labels)
        if name in self._spellings:
            labels = self._as_known(name, labels, self._spellings[name])
        similar = self.options.on_similar(self.source.typed)
        if is_text(labels.values.type) and similar != "keep":
            usual = usual_spellings(labels.values, labels.counts(), self._spellings.get(name))
            if similar == "ask":
                refuse_look_alikes(name, labels.values, usual, labels)
            labels = labels.renamed(usual)
        elif is_text(labels.values.type) and self.options.similar is None:
            refuse_new_spellings(name, labels, self._spellings.get(name))
        return labels if getattr(column.type, "ordered", False) else labels.sorted()

    def declared(self, name: str) -> pa.Array | None:
        """All the values of a column that has an order of its own, in that order."""
        column = self._raw(name)
        if not getattr(column.type, "ordered", False):
            return None
        values = pa.chunked_array(column).combine_chunks().dictionary
        return values.filter(pc.invert(self._means_missing(values)))

    def is_ranked(self, name: str) -> bool:
        """Whether its categories were marked as ordered, even if a file has lost the order."""
        names = [*self.source.names, *self.source.index_names]
        return names[self.source.position(name)] in self.source.ranked

    def _means_missing(self, values: pa.Array) -> pa.Array:
        return pc.is_in(as_text(values), pa.array(self.options.missing_words))

    def _as_known(self, name: str, labels: Labels, known: pa.Array) -> Labels:
        """With the values that the fit has under another type written as it has them."""
        values = labels.values
        local_dates = is_moment(known.type) and is_text(values.type) and self.kind(name) == "date"
        if local_dates and not matches(values, ISO_DATE).all():
            seconds = np.round(self.numbers(name) * 86_400)
            labels = encode(pa.array(seconds.astype("datetime64[s]"), from_pandas=True))
        try:
            return labels.renamed(spelt_as(known, labels.values, self.options.similar))
        except InputError as error:
            raise InputError(f"Column {quoted(name)}: {error}") from None

    @_once
    def _raw(self, name: str) -> pa.Array | pa.ChunkedArray:
        column = without_extension(self.source.fetch(self.source.position(name)))
        kind = column.type
        binary = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
        if pa.types.is_nested(kind) or binary or pa.types.is_fixed_size_binary(kind):
            raise InputError(
                f"Column {quoted(name)} holds {kind}. Use numbers, text, dates or true and false."
            )
        if kind == pa.month_day_nano_interval():
            return from_intervals(column)
        return column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column

    def _cells(self, name: str) -> Labels:
        cells = encode(self._raw(name))
        if not is_text(cells.values.type) and self.options.missing is None:
            return cells
        return cells.renamed(pc.if_else(self._means_missing(cells.values), None, cells.values))

    @_once
    def _text(self, name: str) -> TextColumn:
        return TextColumn(name, self._cells(name), self.options, self.source.marks)

    @_once
    def _plain_numbers(self, name: str) -> np.ndarray | None:
        """The quick way for text that a program wrote, or None if it needs a closer look."""
        column = self._raw(name)
        if self.options.decimal == "," or not is_text(column.type):
            return None
        if "," in self.source.marks and pc.any(pc.match_substring(column, ".")).as_py():
            return None
        if self.options.missing is None:
            with suppress(pa.ArrowInvalid):  # with no gaps, which is quicker still
                return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        blank = pc.is_in(column, pa.array([*self.options.missing_words, "NA"]))
        try:
            values = pc.if_else(blank, None, column).cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        return values.to_numpy(zero_copy_only=False)

    def _note_na(self, name: str, labels: Labels) -> None:
        words = pc.is_in(labels.values, pa.array(["NA", "N/A", "n/a", "#N/A", "NaN", "NULL"]))
        if self.options.missing is None and pc.any(words).as_py():
            word = labels.values.filter(words)[0].as_py()
            self.notes.append(
                f"{word!r} in column {quoted(name)} was kept as a name. If it means that the "
                f"value is missing, pass {option('missing', word)}."
            )
