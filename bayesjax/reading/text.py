"""What a column of text holds: numbers, dates, true and false, or names."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.dates import days_of, nearly_dates, parse_dates, timestamps, utc_offsets
from bayesjax.reading.errors import InputError, option, quoted, row_name
from bayesjax.reading.labels import Labels
from bayesjax.reading.numbers import (
    NO_NUMBER,
    decimal_mark,
    matches,
    nearly_numbers,
    parse_numbers,
    plain,
)
from bayesjax.reading.options import ReadOptions

# As pandas writes one.
_DURATION = r"^-?\d+ days( \+?\d\d:\d\d:\d\d(\.\d+)?)?$"


class TextColumn:
    """Reads each distinct value once, and names the row of the first that does not fit."""

    def __init__(
        self, name: str, cells: Labels, options: ReadOptions, marks: frozenset[str]
    ) -> None:
        self._name, self._options, self._marks = name, options, marks
        text = plain(cells.values)
        blank = pc.is_in(pc.utf8_lower(text), pa.array(NO_NUMBER))
        self._cells = cells.renamed(pc.if_else(blank, None, text))
        self._text = self._cells.values

    @cached_property
    def kind(self) -> str:
        """One of "number", "date", "duration", "truth" and "category", by how most looks."""
        if len(self._text) and matches(self._text, "(?i)^(true|false)$").all():
            return "truth"
        if len(self._text) and matches(self._text, _DURATION).all():
            return "duration"
        if len(self._text) and self._mostly(nearly_dates(self._text)):
            return "date"
        if self._mostly(nearly_numbers(self._text) | ~np.isnan(self._as_numbers)):
            return "number"
        if self._options.date_format and self._mostly(~np.isnan(self._as_dates[0][1])):
            return "date"
        return "category"

    def numbers(self) -> np.ndarray:
        if self.kind == "truth":
            values = matches(self._text, "(?i)true").astype(np.float64)
        elif self.kind == "duration":
            values = days_of(self._as_durations)
        else:
            values = self._checked_dates() if self.kind == "date" else self._checked_numbers()
        return self._cells.spread(values, np.nan)

    def times(self) -> pa.Array:
        """A column of dates or durations with all its digits, which `numbers` has too few for."""
        if self.kind == "duration":
            return self._each_row(self._as_durations)
        self._checked_dates()
        return self._each_row(timestamps(self._text, self._as_dates[0][0]))

    def utc_offsets(self) -> np.ndarray:
        return self._cells.spread(utc_offsets(self._text), 0)

    def whole_numbers(self) -> pa.Array | None:
        """The column with all its digits, if it is of integers."""
        try:
            return self._each_row(self._text.cast(pa.int64()))
        except pa.ArrowInvalid:
            return None

    @cached_property
    def _as_durations(self) -> pa.Array:
        import pandas

        return pa.array(pandas.to_timedelta(self._text.to_pandas()))

    def _each_row(self, values: pa.Array) -> pa.Array:
        return values.take(pa.array(self._cells.codes, mask=self._cells.codes < 0))

    @cached_property
    def _decimal(self) -> str | None:
        return self._options.decimal or decimal_mark(self._text, self._marks)

    @cached_property
    def _as_numbers(self) -> np.ndarray:
        return parse_numbers(self._text, self._decimal or ".")

    @cached_property
    def _as_dates(self) -> list[tuple[str, np.ndarray]]:
        return list(parse_dates(self._text, self._options.date_format).items())

    def _mostly(self, marked: np.ndarray) -> bool:
        counts = self._cells.counts()
        return 2 * marked.sum() >= len(marked) or 2 * counts[marked].sum() >= counts.sum()

    def _checked_numbers(self) -> np.ndarray:
        unread = np.isnan(self._as_numbers)
        if unread.any():
            where, value = self._locate(unread)
            other = "." if self._decimal == "," else ","
            if self.kind == "category":
                test = f"I({self._name} == {quoted(value)})"
                remedy = f"Numbers are needed here; for 1 and 0, write a test such as {test}."
            elif not np.isnan(parse_numbers(pa.array([value]), other)[0]):
                remedy = f"If {other!r} is the decimal mark, pass {option('decimal', other)}."
            elif nearly_numbers(pa.array([value]))[0]:
                remedy = (
                    "Write numbers plainly, as in -1234.5, with no units or brackets. "
                    f"If the column is a category, write C({self._name})."
                )
            else:
                remedy = (
                    f"Correct it, or leave such rows out with {option('missing', value)}. "
                    f"If the column is a category, write C({self._name})."
                )
            raise InputError(f"{where} is not a number. {remedy}")
        if self._decimal is None:
            raise InputError(
                f"{self._locate(matches(self._text, '[.,]'))[0]} has a mark that may be for "
                f"decimals or for thousands. Name the decimal mark: "
                f"{option('decimal', '.')} or ','."
            )
        return self._as_numbers

    def _checked_dates(self) -> np.ndarray:
        (form, days), *others = self._as_dates
        if np.isnan(days).any():
            where, value = self._locate(np.isnan(days))
            raise InputError(
                f"{where} is not a date in the column's format. Correct it, leave it out with "
                f"{option('missing', value)}, or give the format, as in "
                f"{option('date_format', '%d/%m/%Y')}. For a category, write C({self._name})."
            )
        for other_form, other_days in others:
            if (days != other_days).any():
                raise InputError(
                    f"{self._locate(days != other_days)[0]} can be read as two different dates. "
                    f"Pass {option('date_format', form)} or {other_form!r}."
                )
        return days

    def _locate(self, marked: np.ndarray) -> tuple[str, str]:
        row, value = self._cells.first(marked)
        return f"Column {quoted(self._name)}, {row_name(row)}: {quoted(value)}", value
