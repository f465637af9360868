"""Point to a row of a table that gave its group a status. The table is read again only then."""

from functools import partial
from typing import Any

import numpy as np

from bayesjax.families.base import Family
from bayesjax.families.faults import FROM_ROWS, first_faults
from bayesjax.numerics.status import Status
from bayesjax.reading.source import Source
from bayesjax.tables.streaming.parts import Parts
from bayesjax.tables.streaming.reduction import Reader

Examples = dict[Status, str]


def examples_in_table(table: Source | Parts, reader: Reader, post: Any) -> Examples:
    """The first row that causes each of the posterior's statuses, where one row can."""
    if not any(np.any(post.status == code) for code in FROM_ROWS):
        return {}
    each = partial(_in_chunk, reader, post.family, post.dtype)
    return each(table) if isinstance(table, Source) else table.fold(each, _earlier)


def _earlier(first: Examples, second: Examples) -> Examples:
    return second | first


def _in_chunk(reader: Reader, family: Family, dtype: Any, source: Source) -> Examples:
    found: Examples = {}
    copies = len(reader.spec.design.formula.responses)
    for part in reader.slices(source):
        rows = reader.rows(part)
        faults = first_faults(rows.grouped().rows, family, dtype, rows.terms)
        for status, (row, value) in faults.items():
            group = f" ({rows.groups.describe(rows.codes[row])})" * bool(rows.groups.keys)
            found.setdefault(status, f"{value} on {part.row_name(row // copies)}{group}")
    return found
