"""A progress bar on a terminal, for work that turns out to be long."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bayesjax.engine.progress import reporting

_QUIET_SECONDS = 1.5


@contextmanager
def showing_progress(label: str) -> Iterator[None]:
    """Show `label`, and then whatever the engine reports, once the block has run for a while."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=None)

    def advance(stage: str, done: int, total: int) -> None:
        bar.update(task, description=stage, completed=done, total=total)

    timer = threading.Timer(_QUIET_SECONDS, bar.start)
    timer.start()
    try:
        with reporting(advance):
            yield
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
