"""The one way that a batch is cut up: tiles of as many problems as fit a budget of bytes.

A tile's size depends on where it runs. The budgets are all here.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from bayesjax.engine import devices
from bayesjax.engine.machine import cores
from bayesjax.engine.programs import Effort, loop_effort
from bayesjax.engine.progress import report
from bayesjax.numerics.forks import require_own_threads

# A tile's input and output together, near the size of a CPU's cache.
CACHE_BYTES = 2**21
# A kernel streams through its tile, which only has to repay a call from Python.
STREAM_BYTES = 2**25
# The least work for which waking another thread gains anything.
THREAD_BYTES = 2**18
# An accelerator's memory must also hold the temporaries, and the tiles on their way in and out.
DEVICE_SHARE = 1 / 256
DEVICE_TILES_AT_ONCE = 4
# Small batches use tiles this many times smaller, repeatedly: few shapes, little padding.
TILE_RATIO = 64
# A tile of thousands is not used for a batch this many times smaller.
MAX_PADDING = 4
# With no more than this in all, a batch is compiled quickly, or with moderate effort.
QUICK_BYTES, MODERATE_BYTES = 2**22, 2**26
# The first kind goes one problem at a time, if it has no more than so many, and each makes enough
# values to be worth a call from Python.
FEW_PROBLEMS, WORTH_A_CALL = 64, 2**9
# A compiled program is not cut into tiles whose temporaries have fewer values than this.
PROGRAM_VALUES = 2**23
# Nor, on an accelerator, is one that has no loop of its own. Most of these are never stored.
STRAIGHT_VALUES = 2**32
# On a CPU, the values that one pass of a loop should touch, and the most problems that share it.
LOOP_VALUES = 2**15
MAX_LOOP_TILE, SHORT_LOOP_SCALE = 32, 4
# The values that one problem's log density makes at a time, when it is wanted at many points.
POINT_VALUES = 2**18
# A piece of a long run holds about this many values; on an accelerator, one for so many bytes.
PIECE_VALUES = 2**25
DEVICE_BYTES_A_VALUE = 256
# A piece is also what a checkpoint saves, so it reads at most this many values: up to about a
# minute's work on two cores. It is counted, not timed, so that every run cuts alike.
PIECE_WORK = 2**33
DEVICE_SPEEDUP = 256


def slices(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def power_of_two_within(limit: int) -> int:
    """The largest up to `limit`, and at least 1. Sizes so rounded make few shapes to compile."""
    return 1 << max(limit, 1).bit_length() - 1


def compiled_tile(count: int, problem_bytes: int) -> int:
    """For each device, when NumPy input goes through a compiled program."""
    accelerated = devices.on_accelerator()
    budget = int(DEVICE_SHARE * devices.memory_each()) if accelerated else CACHE_BYTES
    size = power_of_two_within(budget // max(problem_bytes, 64))
    while size >= (MAX_PADDING if size > TILE_RATIO**2 // 4 else TILE_RATIO) * max(count, 1):
        size //= TILE_RATIO
    return size


def tile_plan(
    count: int, own: int, work: int, shared: int, itemsize: int, loop: int | None
) -> tuple[int, Effort]:
    """For `count` problems on each device, of which each has `own` values and makes `work` more.

    A `loop` keeps its tile, and the effort of its whole job, whatever the count.
    """
    each, effort = compiled_tile(count, (own + work) * itemsize), loop_effort()
    if devices.on_accelerator():
        return each, Effort.FULL
    if loop is not None:
        return 1 if effort is Effort.QUICK else loop, effort
    few = count <= (FEW_PROBLEMS if work >= WORTH_A_CALL else 1)
    if few and count * (own + work + shared) * itemsize <= QUICK_BYTES:
        return 1, Effort.QUICK
    size = (count * (own + work) + shared) * itemsize
    return each, Effort((size > QUICK_BYTES) + (size > MODERATE_BYTES))


def loop_tile(cost: int, short: bool = False) -> int:
    """How many problems share a loop on a CPU. It depends on their shape, never on their number.

    A `short` loop takes more, since a call from Python would cost as much as its few passes.
    """
    scale = SHORT_LOOP_SCALE if short else 1
    return min(power_of_two_within(scale * LOOP_VALUES // max(cost, 1)), scale * MAX_LOOP_TILE)


def piece_size(values: int, work: int) -> int:
    """For problems that each hold so many `values` while they run, and read `work` in all."""
    room, effort = PIECE_VALUES, PIECE_WORK
    if devices.on_accelerator():
        room = len(devices.in_use()) * devices.memory_each() // DEVICE_BYTES_A_VALUE
        effort *= len(devices.in_use()) * DEVICE_SPEEDUP
    return power_of_two_within(min(room // values, max(effort // work, 2 * MAX_LOOP_TILE)))


def kernel_tiles(count: int, problem_bytes: int) -> list[slice]:
    """For a CPU kernel, which takes any length: enough tiles to keep every core busy."""
    share = min(max(count * problem_bytes // (2 * cores()), THREAD_BYTES), STREAM_BYTES)
    return slices(count, max(-(-share // max(problem_bytes, 1)), 1))


def program_tiles(count: int, own: int, work: int, most: int = PROGRAM_VALUES) -> int:
    """How many tiles keep the temporaries, `work` values a problem, near the `own` of the input.

    A divisor of `count` is preferred, since it needs no padding.
    """
    least = max(min(-(-work // max(own, 1)), count * work // most, count), 1)
    return next((n for n in range(least, 2 * least) if count % n == 0), least)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "bayesjax")


def run_tiles(
    work: Callable[[slice], None],
    tiles: Sequence[slice],
    label: str | None = None,
    at_once: int | None = None,
) -> None:
    """Run `work`, which must release the GIL to gain anything, on consecutive tiles.

    The calling thread takes tiles too, so nested calls finish even when the pool is busy.
    """
    require_own_threads()
    waiting = iter(tiles)

    def take(label: str | None) -> None:
        try:
            for tile in waiting:
                work(tile)
                report(label, tile.stop, tiles[-1].stop)
        finally:
            list(waiting)  # so that a failure stops the other threads

    threads = min(len(tiles), cores(), at_once or len(tiles))
    others = [_pool().submit(take, None) for _ in range(threads - 1)]
    try:
        take(label)
    finally:
        for other in others:
            if not other.cancel():
                other.result()
    if tiles:
        report(label, tiles[-1].stop, tiles[-1].stop)
