"""How long work reports how far it has got, and the line that shows it."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)
QUIET_SECONDS, REFRESH_SECONDS = 1.5, 0.25
_showing = threading.Lock()


@contextmanager
def reporting(listener: Listener) -> Iterator[None]:
    """Call `listener(label, done, total)` as the work inside the block advances."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(label: str | None, done: int, total: int) -> None:
    listener = _listener.get()
    if listener is not None and label is not None:
        listener(label, done, total)


@contextmanager
def portion(start: int, size: int, total: int) -> Iterator[None]:
    """Report the work inside the block as `size` steps, from `start`, of a job of `total`."""
    outer = _listener.get()

    def inner(label: str, done: int, whole: int) -> None:
        if outer is not None:
            outer(label, start + size * done // max(whole, 1), total)

    with reporting(inner):
        yield


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    stream = sys.stderr
    in_notebook = type(stream).__module__.startswith("ipykernel")
    return in_notebook or (getattr(stream, "closed", True) is False and stream.isatty())


@contextmanager
def showing_progress(label: str) -> Iterator[None]:
    """Once the block has run for a while, show `label`, or what is reported, and the time so far.

    The line is erased at the end. Inside another such block, this does nothing.
    """
    if not (_is_watched() and _showing.acquire(blocking=False)):
        yield
        return
    finished, start, stream, stage = threading.Event(), time.monotonic(), sys.stderr, [label]

    def advance(label: str, done: int, total: int) -> None:
        stage[0] = f"{label} {done / total:.0%}" if 0 < done < total else label

    def show() -> None:
        width = 0
        while not finished.wait(REFRESH_SECONDS if width else QUIET_SECONDS):
            line = f"{stage[0]} ({time.monotonic() - start:.0f} s)".ljust(width)
            width = len(line)
            print(f"\r{line}", end="", file=stream, flush=True)
        if width:
            print(f"\r{' ' * width}\r", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, name="bayesjax progress", daemon=True)
    thread.start()
    try:
        with reporting(_listener.get() or advance):
            yield
    finally:
        finished.set()
        _showing.release()
        thread.join()
