"""Where a text file's header is, what separates its fields, and whether its rows have names."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bayesjax.reading.grid import header_row
from bayesjax.reading.source import loose

_SEPARATORS = ",;\t|"
_SAMPLE_CELLS = 20_000
# As a separator, this stands for any run of spaces.
ALIGNED = "  "


class Dialect(NamedTuple):
    above: int  # lines over the header
    separator: str
    width: int
    row_names: bool  # whether each row starts with a field that has no heading, as R writes


def fields(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    """A `csv` reader of the lines."""
    if separator == ALIGNED:
        lines = (line.strip() + "\n" for line in lines)
    if separator in (" ", ALIGNED):  # R writes a quote within quotes as \"
        lines = (re.sub(r'\\"(?=\S|\s+[^"]*"(\s|$))', '""', line) for line in lines)
    return csv.reader(
        lines, delimiter=separator[0], skipinitialspace=separator != " ", strict=strict
    )


def find_dialect(head: Sequence[str], wanted: Sequence[str], separator: str | None) -> Dialect:
    """From a file's first lines, and the names of columns that it should have."""
    names = {loose(name) for name in wanted} - {".", ""}
    words = {name.split()[0] for name in names}
    folded = (unicodedata.normalize("NFKC", line).casefold() for line in head)
    likely = [i for i, line in enumerate(folded) if any(word in line for word in words)]
    likely = likely or list(range(len(head)))

    def named(cells: Iterable[str]) -> int:
        return len(names.intersection(map(loose, cells)))

    def split(line: int, mark: str) -> list[str]:
        return _rows(head[line:], mark, 1)[0]

    pieces = [re.split(r'[,;\t|"\n]', head[i]) for i in likely]
    above = likely[header_row(pieces, list(names))]
    if above and head[above].count('"') % 2 and head[above - 1].count('"') % 2:
        above -= 1  # a name in the header runs over two lines
    if separator is not None and len(separator) != 1:
        return Dialect(above, separator, 0, False)
    headers = {mark: split(above, mark) for mark in separator or _SEPARATORS}
    mark = max(headers, key=lambda each: (named(headers[each]), len(headers[each])))
    found, width = named(headers[mark]), len(headers[mark])

    if separator == " " or (separator is None and (width == 1 or not found)):
        line = likely[header_row([split(i, ALIGNED) for i in likely], list(names))]
        header, *rows = _rows(head[line:], ALIGNED, 2)
        single = _single_spaced(head[line:])
        fits = single or all(len(row) - len(header) in (0, 1) for row in rows)
        several = len(header) > 1 or (head[line].startswith('"') and list(map(len, rows)) == [2])
        if separator or (fits and several and named(header) >= max(found, width > 1)):
            above, mark = line, " " if single else ALIGNED
            width = len(split(above, mark))
    return Dialect(above, mark, width, _has_row_names(head[above:], mark, width))


def _rows(lines: Sequence[str], separator: str, most: int) -> list[list[str]]:
    """The first rows that are not blank, and at least one."""
    found: list[list[str]] = []
    try:
        for row in fields(lines, separator):
            found += [row] * any(map(str.strip, row))
            if len(found) == most:
                break
    except csv.Error:  # a field too long for `csv`, as a wide line is under another's separator
        pass
    return found or [[""]]


def _single_spaced(lines: Sequence[str]) -> bool:
    """Whether each space ends a field, so that two in a row have an empty one between them."""
    header, *rows = _rows(lines, " ", len(lines))
    same = all(len(row) == len(header) for row in rows)
    if same and header[0]:
        return all(header)
    named = all(row[0] for row in rows) and (same or _has_row_names(lines, " ", len(header)))
    return named and all(header[1:])


def _has_row_names(lines: Sequence[str], separator: str, width: int) -> bool:
    rows = _rows(lines, separator, 2 + _SAMPLE_CELLS // width)[1:]
    if not rows or any(len(row) != width + 1 for row in rows):
        return False
    if len({row[0] for row in rows}) < len(rows) or not any(row[-1].strip() for row in rows):
        return False
    # Without quotes, a field too many may also be half of a number, of a time or of two words.
    body = [line.strip() for line in lines[1 : len(rows) + 1] if line.strip()]
    if all(line.startswith('"') for line in body) and lines[0].startswith('"'):
        return True
    if separator == ",":
        return any("." in line for line in body)
    if separator == ALIGNED:
        apart = any(re.match(r"\S+  ", line) for line in body)
        return lines[0].startswith(" ") and (apart or all(row[0].isdigit() for row in rows))
    return separator != " " or not all(re.match(r"\d+:\d\d", row[1]) for row in rows)
