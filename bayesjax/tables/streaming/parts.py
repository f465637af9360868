"""A table in chunks, and the two kinds of pass that can be made over it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Protocol, TypeVar

import numpy as np

from bayesjax.engine.progress import report, reporting
from bayesjax.formula.values import Values
from bayesjax.reading.chunks import chunks
from bayesjax.reading.errors import naming_rows
from bayesjax.reading.source import Source

T = TypeVar("T")


class Parts(Protocol):
    def head(self) -> Source:
        """The first chunk, which settles what kind of thing each column holds."""

    def fold(self, fn: Callable[[Source], T], merge: Callable[[T, T], T]) -> T:
        """`fn` of every chunk, merged in order. Neither function may change its arguments."""

    def values(self, fn: Callable[[Source], np.ndarray]) -> Values:
        """`fn` of every chunk, kept so that it can be gone over many times."""


def fold_chunks(
    sources: Iterable[Source], fn: Callable[[Source], T], merge: Callable[[T, T], T]
) -> T | None:
    total = None
    for source in sources:
        if source.rows:
            with naming_rows(source.row_name), reporting(lambda *_: None):
                total = fn(source) if total is None else merge(total, fn(source))
    return total


@dataclass(frozen=True)
class Local:
    """Files read in this process, one chunk at a time. `scratch` is a folder that it may fill."""

    parts: Sequence[Iterable[Source]]
    wanted: Sequence[str]
    scratch: Path

    def _sources(self) -> Iterator[Source]:
        rows = 0
        for number, part in enumerate(self.parts):
            for source in part:
                report(f"Reading row {rows:,}", number, len(self.parts))
                rows += source.rows
                yield source

    def chunks(self) -> Iterator[Source]:
        return chunks(self._sources(), self.wanted)

    def head(self) -> Source:
        return next(self.chunks())

    def fold(self, fn: Callable[[Source], Any], merge: Callable[[Any, Any], Any]) -> Any:
        return fold_chunks(self.chunks(), fn, merge)

    def values(self, fn: Callable[[Source], np.ndarray]) -> Values:
        def spill(source: Source) -> list[Path]:
            file = Path(mkdtemp(dir=self.scratch), "block.npy")
            np.save(file, np.sort(fn(source)))
            return [file]

        files = self.fold(spill, list.__add__)
        return Values(lambda each: [each(np.asarray(np.load(f, mmap_mode="r"))) for f in files])
