"""Peak memory, and how time grows with ten times the problems."""

from collections.abc import Callable
from typing import Any

from benchmarks import problems
from benchmarks.arrays import means_and_sds
from benchmarks.machine import with_peak_memory
from benchmarks.options import Options
from benchmarks.timing import Row, best_time


def many(options: Options) -> list[Row]:
    count = max(10, options.count(100_000))
    return _scaling(
        lambda size: problems.linear(size, n=100, k=8),
        lambda batch: means_and_sds(*batch),
        lambda arrays: sum(array.nbytes for array in arrays),
        count,
        options,
    )


def ragged(options: Options) -> list[Row]:
    from benchmarks.tables import RAGGED, ragged_frame  # `many` must not need a table library

    count = max(10, options.count(200_000))
    return _scaling(
        ragged_frame, RAGGED.bayesjax, lambda frame: frame.estimated_size(), count, options
    )


def _scaling(
    make: Callable[[int], Any],
    fit: Callable[[Any], Any],
    nbytes: Callable[[Any], float],
    count: int,
    options: Options,
) -> list[Row]:
    def measure(size: int) -> Row:
        data = make(size)
        result, peak = with_peak_memory(lambda: fit(data))
        given, returned = nbytes(data) / 1e6, nbytes(result) / 1e6
        row = {"name": "bayesjax", "problems": size, "input_mb": given, "output_mb": returned}
        if peak is not None:
            row |= {"extra_mb": peak - returned, "extra_over_input": (peak - returned) / given}
        return row | {"seconds": best_time(lambda: fit(data), options.repeats)}

    # The full size goes first, so that its peak counts loading and compiling too.
    full, tenth = measure(count), measure(count // 10)
    return [full | {"time_over_tenth": full["seconds"] / tenth["seconds"]}, tenth]
