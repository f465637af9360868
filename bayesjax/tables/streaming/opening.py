"""Choose how a table is gone through: whole, in chunks here, or on a cluster."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from bayesjax.tables.errors import InputError
from bayesjax.tables.reading.chunks import is_path
from bayesjax.tables.reading.files import file_parts
from bayesjax.tables.reading.frames import from_frame, is_dask
from bayesjax.tables.reading.options import ReadOptions
from bayesjax.tables.reading.source import Source
from bayesjax.tables.streaming.cluster import Cluster, frame_parts
from bayesjax.tables.streaming.parts import Local, Parts

CONNECT_SECONDS = 10


@contextmanager
def opened(
    data: Any, wanted: Sequence[str], options: ReadOptions, scheduler: Any
) -> Iterator[Source | Parts]:
    if scheduler is not None and (str(data) == "-" if is_path(data) else not is_dask(data)):
        raise InputError("A scheduler needs a Dask frame, or files that its workers can read.")
    with ExitStack() as stack:
        if is_dask(data):
            yield Cluster(frame_parts(data), wanted, _client(scheduler, stack))
        elif not is_path(data):
            yield from_frame(data)
        elif scheduler is not None:
            parts = stack.enter_context(file_parts(data, wanted, options))
            yield Cluster(parts, wanted, _client(scheduler, stack))
        else:
            parts = stack.enter_context(file_parts(data, wanted, options))
            local = Local(parts, wanted, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            first = list(islice(local.chunks(), 2))
            table = first[0] if len(first) == 1 else local
            del first
            yield table


def _client(scheduler: Any, stack: ExitStack) -> Any:
    try:
        import distributed
    except ImportError as error:
        if scheduler is None:
            return None
        raise InputError("A scheduler needs Dask: install bayesjax's `dask` extra.") from error
    if isinstance(scheduler, str):
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        return stack.enter_context(client)
    try:
        return scheduler or distributed.default_client()
    except ValueError:
        return None
