"""Passes over a table whose parts are Dask tasks.

Every task is a pure function of its part. So Dask can run it again when a worker dies, and no row
is lost or counted twice.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesjax.formula.values import Values
from bayesjax.reading.chunks import chunks
from bayesjax.reading.errors import InputError
from bayesjax.reading.frames import from_frame
from bayesjax.reading.source import Origin, Source
from bayesjax.tables.streaming.parts import fold_chunks


def frame_parts(frame: Any) -> list[Any]:
    from dask import delayed

    return [delayed(_Partition)(part, i) for i, part in enumerate(frame.to_delayed())]


@dataclass(frozen=True)
class _Partition:
    frame: Any
    number: int

    def __iter__(self) -> Iterator[Source]:
        origin = Origin(f"partition {self.number}", 0, len(self.frame))
        yield replace(from_frame(self.frame), index=None, origins=[origin])


def _fold_part(part: Iterable[Source], wanted: Sequence[str], fn: Any, merge: Any) -> Any:
    return fold_chunks(chunks(part, wanted), fn, merge)


def _merge_known(merge: Any, a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else merge(a, b)


def _sorted(block: np.ndarray | None) -> np.ndarray:
    return np.empty(0) if block is None else np.sort(block)


@dataclass(frozen=True)
class Cluster:
    """Each of `parts` is an iterable of sources, or a Dask task that gives one.

    `client` is None where a Dask frame is left to Dask's own choice of scheduler.
    """

    parts: Sequence[Any]
    wanted: Sequence[str]
    client: Any

    def compute(self, tasks: Sequence[Any]) -> list[Any]:
        import dask

        return list(dask.compute(*tasks, scheduler=self.client))

    def each(self, fn: Callable[[Source], Any], merge: Callable[[Any, Any], Any]) -> list[Any]:
        """A task for each part, which gives None if it has no rows."""
        from dask import delayed

        task = delayed(partial(_fold_part, wanted=self.wanted, fn=fn, merge=merge))
        return [task(part) for part in self.parts]

    def merged(self, tasks: Sequence[Any], merge: Callable[[Any, Any], Any]) -> Any:
        """One task that merges these in a fixed tree, so that its rounding never varies."""
        from dask import delayed

        if len(tasks) == 1:
            return tasks[0]
        halves = tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :]
        return delayed(partial(_merge_known, merge))(*(self.merged(h, merge) for h in halves))

    def head(self) -> Source:
        """Enough of the first part with rows, fetched to this process."""
        from dask import delayed

        for part in self.parts:
            found = self.compute([delayed(_first_rows)(part, self.wanted)])[0]
            if found is not None:
                return found
        raise InputError("The table has a header but no rows.")

    def fold(self, fn: Callable[[Source], Any], merge: Callable[[Any, Any], Any]) -> Any:
        return self.compute([self.merged(self.each(fn, merge), merge)])[0]

    def values(self, fn: Callable[[Source], np.ndarray]) -> Values:
        import dask

        tasks = [dask.delayed(_sorted)(block) for block in self.each(fn, np.append)]
        blocks = dask.persist(*tasks, scheduler=self.client)
        return Values(lambda each: self.compute([dask.delayed(each)(block) for block in blocks]))


def _first_rows(part: Iterable[Source], wanted: Sequence[str]) -> Source | None:
    return next((source.sample(wanted) for source in part if source.rows), None)
