"""Joining the pieces that files come in, into chunks of a useful size or into one table."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from bayesjax.reading.errors import InputError, quoted
from bayesjax.reading.files import file_parts, readable_files
from bayesjax.reading.frames import from_frame
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import EVERY_COLUMN, Source, chunk_rows


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def whole_table(data: Any, wanted: Sequence[str], options: ReadOptions) -> Source:
    if isinstance(data, Source):
        return data
    if not is_path(data):
        return from_frame(data, wanted)
    with readable_files(data) as files:
        return joined(list(chain.from_iterable(file_parts(files, wanted, options))))


def each_chunk(
    data: Any, wanted: Sequence[str], options: ReadOptions, rows: int
) -> Iterator[Source]:
    """A frame whole, or files at most so many `rows` at a time."""
    if not is_path(data):
        yield whole_table(data, wanted, options)
        return
    with readable_files(data) as files:
        for chunk in chunks(chain.from_iterable(file_parts(files, wanted, options)), wanted):
            for start in range(0, max(chunk.rows, 1), rows):
                yield chunk.slice(slice(start, start + rows))


def chunks(sources: Iterable[Source], wanted: Sequence[str]) -> Iterator[Source]:
    """At least one chunk; and a table that fits in one is read just as it would be in memory."""
    held: list[Source] = []
    rows = 0
    for source in sources:
        every = EVERY_COLUMN in wanted or not source.typed
        if (
            rows
            and source.rows
            and rows + source.rows > chunk_rows(len(source.names if every else wanted))
        ):
            chunk, held, rows = joined(held), [], 0
            yield chunk
            del chunk
        held.append(source)
        rows += source.rows
    if held:
        yield joined(held)


def joined(sources: Sequence[Source]) -> Source:
    """One under the other. Columns are matched by name, so their order may differ."""
    sources = [source for source in sources if source.rows] or sources[:1]
    first = sources[0]
    if len(sources) == 1:
        return first

    def piece(source: Source, position: int) -> pa.Table:
        try:
            own = (
                position if source.names == first.names else source.position(first.names[position])
            )
        except InputError as error:
            raise InputError(f"In {source.origins[0].name}: {error}") from None
        return pa.table({"values": source.fetch(own)})

    def fetch(position: int) -> pa.ChunkedArray:
        pieces = [piece(source, position) for source in sources]
        try:
            return pa.concat_tables(pieces, promote_options="permissive").column(0)
        except pa.ArrowException as error:
            name = quoted(first.names[position])
            raise InputError(f"Column {name} has different types in the files: {error}") from error

    return replace(
        first,
        fetch=fetch,
        rows=sum(source.rows for source in sources),
        marks=frozenset().union(*(source.marks for source in sources)),
        notes=list(dict.fromkeys(note for source in sources for note in source.notes)),
        origins=[origin for source in sources for origin in source.origins],
    )
