"""Sizes past which a fit is refused at once, because it is a mistake or cannot finish."""

from bayesjax.engine.machine import total_memory
from bayesjax.reading.errors import InputError

MAX_LEVELS = 1_000
MAX_TERMS = 2_000
# Text with this many values, most of them on one row only, is an identifier and not a category.
IDENTIFIER_LEVELS = 30
# Each group's factor, its posterior, and one working copy.
_FACTORS_A_GROUP = 3


def check_terms(count: int) -> None:
    if count > MAX_TERMS:
        raise InputError(
            f"The formula expands to at least {count:,} terms, and the limit is {MAX_TERMS:,}. "
            "Drop some interactions, or group by a category instead of adding it as a term."
        )


def check_memory(rows: int, terms: int, groups: int) -> None:
    needed = 8 * (rows * terms + _FACTORS_A_GROUP * groups * (terms + 1) ** 2)
    memory = total_memory()
    if needed > memory:
        raise InputError(
            f"{rows:,} rows in {groups:,} groups with {terms:,} terms need about "
            f"{needed / 1e9:,.0f} GB, and this machine has {memory / 1e9:,.0f} GB. "
            "Use fewer terms, or fit some of the groups at a time."
        )
