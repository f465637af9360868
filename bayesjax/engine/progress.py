"""A hook through which long work reports how far it has got."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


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
