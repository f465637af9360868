"""Messages and short tables for people. Nothing from the data acts as a control code or markup."""

import math
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import typer

# Control codes other than the line break, and the marks that reverse the direction of text.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_WIDEST_CELL = 48


def printable(text: str, stream: TextIO) -> str:
    escaped = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
    return escaped.encode(stream.encoding, "backslashreplace").decode(stream.encoding)


def say(message: str) -> None:
    """Write to standard error, which is for everything but results."""
    print(printable(message, sys.stderr), file=sys.stderr)


def show(text: str = "") -> None:
    print(printable(text, sys.stdout))


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    from rich.cells import cell_len

    columns = []
    for name in rows[0]:
        cells = [_cell(value) for value in (name, *(row[name] for row in rows))]
        width = max(map(cell_len, cells))
        left = isinstance(rows[0][name], str)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([c + g if left else g + c for c, g in zip(cells, gaps, strict=True)])
    for line in zip(*columns, strict=True):
        show("  ".join(line).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        if math.isnan(value):
            return "-"
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
    text = printable(str(value).replace("\n", r"\n"), sys.stdout)
    half = _WIDEST_CELL // 2
    return text if len(text) <= _WIDEST_CELL else f"{text[: half - 3]}...{text[-half:]}"


@contextmanager
def reporting_problems() -> Iterator[None]:
    """Print warnings plainly, and turn a bad call or bad input into a message and exit code 2."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_: say(f"Warning: {message}")
        try:
            yield
        except BrokenPipeError:
            raise  # the reader has all it wants, as `head` does; Typer ends quietly
        except (ValueError, TypeError, OSError, MemoryError) as error:
            say(f"Error: {str(error) or 'out of memory'}")
            raise typer.Exit(2) from error
