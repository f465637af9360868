"""What the table layer says about its input."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_row_namer: ContextVar[Callable[[int], str] | None] = ContextVar("row_namer", default=None)


class InputError(ValueError):
    """The table, the formula or an option cannot be used as given."""


class DataWarning(UserWarning):
    """Rows were left out, or the table was read in a way worth knowing."""


def warn(notes: Sequence[str]) -> None:
    """Give one warning for all the notes, attributed to whoever called our caller."""
    if notes:
        warnings.warn("\n".join(notes), DataWarning, stacklevel=3)


@contextmanager
def naming_rows(namer: Callable[[int], str]) -> Iterator[None]:
    """Inside the block, messages name rows by `namer`, which knows their file and place in it."""
    token = _row_namer.set(namer)
    try:
        yield
    finally:
        _row_namer.reset(token)


def row_name(index: int) -> str:
    namer = _row_namer.get()
    return f"row {index + 1:,}" if namer is None else namer(index)


def quoted(value: object, width: int = 60) -> str:
    """A value from the data as a message shows it: short, with control codes escaped."""
    text = str(value)
    return repr(text if len(text) <= width else text[: width - 3] + "...")


def listed(values: Sequence[object], most: int = 12) -> str:
    """The first few values, and how many more there are."""
    shown = ", ".join(quoted(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(wanted: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest of `choices`, or nothing if none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(wanted.lower(), by_lower, n=1)
    return f" Did you mean {quoted(by_lower[near[0]])}?" if near else ""


def option(name: str, value: str) -> str:
    """A reading option, spelt for the command line and for Python."""
    return f"--{name.replace('_', '-')} {quoted(value)} (in Python, {name}={quoted(value)})"
