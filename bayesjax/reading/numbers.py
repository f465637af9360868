"""Text to numbers, stopping wherever a comma or a point could mean two things."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Numbers in which the mark, here M, cannot be one for thousands, which is T.
_DECIMAL = r"^[-+]?((0?|\d{4,}|[\dT' ]+[T' ]\d{3})M\d+|\d+M(\d{1,2}|\d{4,}|\d+[eE][-+]?\d+))$"
# What programs and people write in a column of numbers where there is none. Lower case.
NO_NUMBER = ("na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "none", r"\n", ".", "-")
_NEARLY_A_NUMBER = r"^[-+(<>~≈\p{Sc} ]*([A-Z]{3} )?[-+]?[.,]?\d[\d.,' ]*[^\d]{0,12}$"


def plain(text: pa.Array) -> pa.Array:
    """Text with full-width digits, odd spaces and typographic signs made ordinary."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring_regex(text, "[\u2010-\u2015\u2212]", "-")
        text = pc.replace_substring_regex(text, "[\u2018\u2019\u02bc]", "'")
        text = pc.replace_substring_regex(text, "[\u201c\u201d]", '"')
    return pc.utf8_trim_whitespace(text)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(text, pattern).fill_null(False)
    return found.to_numpy(zero_copy_only=False)


def parse_numbers(text: pa.Array, decimal: str) -> np.ndarray:
    """Each text as a float, or NaN where it is not a number with this decimal mark."""
    between = "[ '" + ("," if decimal == "." else ".") + "]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({between}\d{{2,3}})*{between}\d{{3}})"
    number = rf"(?i)^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    text = plain(text)
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, between, ""), decimal, ".")
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)


def nearly_numbers(text: pa.Array) -> np.ndarray:
    """Which texts were meant as numbers, whatever their marks, brackets or units."""
    return matches(text, _NEARLY_A_NUMBER)


def shows_mark(text: pa.Array, mark: str) -> np.ndarray:
    """Which texts have this as their decimal mark beyond doubt."""
    other = "," if mark == "." else r"\."
    return matches(text, _DECIMAL.replace("T", other).replace("M", f"[{mark}]"))


def decimal_mark(text: pa.Array, marks: frozenset[str]) -> str | None:
    """The mark that a column's values settle, or else the file's `marks`; None if neither do."""
    has_comma, has_point = matches(text, ","), matches(text, r"\.")
    if not has_comma.any() and "," not in marks:
        return "."
    by_point, by_comma = (~np.isnan(parse_numbers(text, mark)) for mark in ".,")
    points, commas = np.sum(by_point & ~by_comma), np.sum(by_comma & ~by_point)
    doubtful = by_point & by_comma & (has_comma | has_point)
    if points or commas:
        # A few slips such as 8,5 must not turn a column of numbers such as 1.234 into thousands.
        at_risk = np.sum(doubtful & has_point)
        if commas > points and at_risk and ("." in marks or commas < at_risk):
            return "," if np.any(has_comma & has_point) else "."
        return "," if commas > points else "."
    if not doubtful.any():
        return "."
    return next(iter(marks)) if len(marks) == 1 else None
