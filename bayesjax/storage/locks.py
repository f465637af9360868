"""Locks by which processes take turns, whichever accounts they run under. A kill releases them."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

# A lock file is empty, so it hides nothing, and all who share its folder must be able to use it.
LOCK_MODE = 0o666


def locked(
    path: str | os.PathLike[str], on_wait: Callable[[], None] = lambda: None, suffix: str = "lock"
) -> AbstractContextManager[None]:
    """Hold a file against all others who lock it with this `suffix`, under any name."""
    file = Path(path).expanduser().resolve()
    return holding(file.with_name(f".{file.name}.{suffix}"), on_wait)


if sys.platform == "win32":

    @contextmanager
    def holding(lock: Path, on_wait: Callable[[], None]) -> Iterator[None]:
        """Hold the lock file `lock`. If another has it, call `on_wait`, which may raise."""
        from filelock import FileLock, Timeout

        own = FileLock(lock, thread_local=False)
        try:
            held = own.acquire(blocking=False)
        except Timeout:
            on_wait()
            held = own.acquire()
        with held:
            yield

else:
    import fcntl

    @contextmanager
    def holding(lock: Path, on_wait: Callable[[], None]) -> Iterator[None]:
        """Hold the lock file `lock`. If another has it, call `on_wait`, which may raise.

        This is the lock that `filelock` takes, which cannot open another account's 0644 file.
        """
        while True:
            with open(_opened(lock), "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:  # the last holder may have deleted it
                    yield
                    return

    def _opened(lock: Path) -> int:
        with suppress(FileExistsError):
            made = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, LOCK_MODE)
            with suppress(OSError):  # some file systems have no modes
                os.fchmod(made, LOCK_MODE)
            return made
        # Reading is enough, except over NFS.
        for access in (os.O_RDWR, os.O_RDONLY):
            try:
                return os.open(lock, access | os.O_NOFOLLOW)
            except FileNotFoundError:
                return _opened(lock)
            except PermissionError:
                continue
        raise PermissionError(
            f"Cannot open the lock file {lock}, which another account keeps private. Delete it "
            "while no job is running."
        )
