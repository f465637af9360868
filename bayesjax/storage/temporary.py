"""Temporary files, which hold a user's rows and so must not outlive the process that made them."""

import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesjax.storage.locks import holding

# A scratch folder has a lock, held while its process lives, and then a folder for the contents.
PREFIX, LOCK, CONTENTS = "bayesjax-scratch-", "lock", "contents"

_in_use: list[Path] = []


@contextmanager
def removing(path: Path) -> Iterator[Path]:
    """Remove a file or a scratch folder after the block, or sooner if a signal ends a command."""
    _in_use.append(path)
    try:
        yield path
    finally:
        _remove(path)
        _in_use.remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty, private folder. If the process is killed, `clear_abandoned` removes it later."""
    clear_abandoned()
    with (
        removing(Path(tempfile.mkdtemp(prefix=PREFIX))) as folder,
        holding(folder / LOCK, lambda: None),
    ):
        (folder / CONTENTS).mkdir()
        yield folder / CONTENTS


def clear_abandoned() -> None:
    """Remove this account's scratch folders whose processes have died."""

    def in_use() -> None:
        raise BlockingIOError

    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            ours = not hasattr(os, "geteuid") or status.st_uid == os.geteuid()
            # One without contents may be so new that its process has yet to take the lock.
            if ours and stat.S_ISDIR(status.st_mode) and (folder / CONTENTS).exists():
                with holding(folder / LOCK, in_use):
                    pass
                _remove(folder)


def remove_on_signals() -> None:
    """Let SIGTERM and SIGHUP remove the temporary files before they end the process.

    No exception is raised, which a library could catch. A signal that `nohup` ignores stays so.
    """

    def end(number: int, _: object) -> None:
        for path in list(_in_use):
            with suppress(OSError):
                _remove(path)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process outlives the default action

    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, end)
