"""Choose how a table is gone through: whole, in chunks here, or on a cluster."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any

from bayesjax.reading.chunks import is_path, joined
from bayesjax.reading.contents import Fresh, fresh_files
from bayesjax.reading.errors import InputError
from bayesjax.reading.files import file_parts, readable_files
from bayesjax.reading.frames import from_frame, is_dask
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import Source
from bayesjax.storage.temporary import scratch_folder
from bayesjax.tables.streaming.cluster import Cluster, frame_parts
from bayesjax.tables.streaming.parts import Local, Parts

CONNECT_SECONDS = 10


@contextmanager
def opened(
    data: Any,
    wanted: Sequence[str],
    options: ReadOptions,
    scheduler: Any,
    seen: Collection[str] | None,
    whole: bool = False,
) -> Iterator[tuple[Source | Parts | None, Fresh]]:
    """The table without the files that `fresh_files` leaves out, or None if that leaves none."""
    if whole and (scheduler is not None or is_dask(data)):
        raise InputError(
            "A model with varying effects, or over time, is fitted in memory. Leave out the "
            "scheduler, and pass files or a computed frame."
        )
    if scheduler is not None and (str(data) == "-" if is_path(data) else not is_dask(data)):
        raise InputError("A scheduler needs a Dask frame, or files that its workers can read.")
    with ExitStack() as stack:
        client = _client(scheduler, stack) if scheduler is not None or is_dask(data) else None
        if not is_path(data):
            dask = is_dask(data)
            frame = Cluster(frame_parts(data), wanted, client) if dask else from_frame(data, wanted)
            yield frame, Fresh([], frozenset(), [])
            return
        files = stack.enter_context(readable_files(data))
        each: Any = map if client is None else partial(_map_on, client)
        fresh = fresh_files(files, wanted, options, seen, each)
        parts = file_parts(fresh.files, wanted, options)
        if not parts:
            yield None, fresh
        elif whole:
            yield joined(list(chain.from_iterable(parts))), fresh
        elif client is not None:
            yield Cluster(parts, wanted, client), fresh
        else:
            local = Local(parts, wanted, stack.enter_context(scratch_folder()))
            first = list(islice(local.chunks(), 2))
            table = first[0] if len(first) == 1 else local
            del first
            yield table, fresh


def _map_on(client: Any, fn: Callable[[Any], Any], items: Sequence[Any]) -> Sequence[Any]:
    import dask

    return dask.compute(*(dask.delayed(partial(fn, item))() for item in items), scheduler=client)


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
