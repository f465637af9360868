"""A factor at each row's time, from the rows in a window before it or from all, discounted by age.

Rows are only ever added. They are cut into blocks, such that each window is the end of one block
and the start of the next. One pass forwards, one backwards and one merge then give every window,
at a cost that does not depend on its length.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.tiles import PIECE_VALUES, power_of_two_within
from bayesjax.numerics.arrays import Array, Shape, has_jax
from bayesjax.numerics.pytree import replace, struct
from bayesjax.reduce.factor import Factor, as_factor
from bayesjax.reduce.merging import Remainder, merge
from bayesjax.reduce.rows import Rows
from bayesjax.reduce.times import Times, rounding_error

COPIES = 6  # of each row's factor, that a problem holds


@struct
class Schedule:
    """By place in time, but for `last`. Rows with no time come after the rest, and are left out."""

    order: Array  # the row at each place
    last: Array  # for each row, the place of the last at its time, or -1
    decay: Array  # what earlier rows are discounted by at each step, under a half-life
    first: Array  # under a window: the place at which each one starts
    block: Array  # and that at which the block that it ends in does


def _window_starts(t: Times, distinct: Array, window: Array) -> Array:
    """For each of the sorted times, the first place whose age is under `window`, by bisection."""
    places = jnp.arange(len(distinct), dtype=np.int32)
    last = jnp.argmax(jnp.where(distinct, places, 0))
    half_step = t[last].since(t[0]) / jnp.maximum(2 * (distinct.sum() - 1), 1)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) // 2
        # 0.4 - 0.1 is not 0.3, and a row on the open end must stay out; but not its neighbour.
        slack = jnp.minimum(t.error + t.error[middle], half_step)
        age = t.since(t[middle])
        out = (age + slack >= window) & (age > 0)
        return jnp.where(out, middle + 1, ends[0]), jnp.where(out, ends[1], middle)

    return jax.lax.fori_loop(0, len(places).bit_length(), halve, (0 * places, places))[1]


def _schedule(time: Times, window: Array, half_life: Array) -> Schedule:
    known, places = jnp.isfinite(time.high), jnp.arange(len(time.high), dtype=np.int32)
    time = replace(time, high=jnp.where(known, time.high, jnp.inf))
    order = jnp.lexsort((time.low, time.high))
    t = time[order]
    gaps = t.since(t[jnp.maximum(places - 1, 0)])
    ties_end = jax.lax.cummin(jnp.where(jnp.roll(gaps, -1) != 0, places, places[-1]), reverse=True)
    last = jnp.where(known, places.at[order].set(ties_end), -1)
    if half_life is not None:
        decay = jnp.exp2(-jnp.where(jnp.isfinite(gaps), gaps, 0) / half_life)
        return Schedule(order, last, jnp.where(half_life > 0, decay, jnp.nan), None, None)
    if window is None:
        return Schedule(order, last, None, None, None)
    distinct = known[order] & ((gaps > 0) | (places == 0))
    first = jax.lax.cummax(_window_starts(t, distinct, window))

    def cut(block: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        return (block := jnp.where(step[0] > block, step[1], block)), block

    blocks = jax.lax.scan(cut, places[0], (first, places))[1]
    return Schedule(order, jnp.where(window > 0, last, -1), None, first, blocks)


def _either(choice: Array, a: Any, b: Any) -> Any:
    def pick(a: Array, b: Array) -> Array:
        return jnp.where(
            choice.reshape(choice.shape + (1,) * (b.ndim - choice.ndim)),
            a[(None,) * choice.ndim],
            b,
        )

    return jax.tree.map(pick, a, b)


def _along(rows: Rows, plan: Schedule, like: Array) -> Factor:
    rows, k, dtype = (
        jax.tree.map(lambda a: a[plan.order], rows.filled(like.dtype)),
        rows.k,
        like.dtype,
    )
    rows = replace(rows, weights=jnp.where(plan.last[plan.order] < 0, 0, rows.weights))
    each = jax.vmap(as_factor)(jax.tree.map(lambda a: a[:, None], rows))
    empty = as_factor(Rows(jnp.zeros((k + 1, k), dtype), None, jnp.zeros(k + 1, dtype)))
    nothing = empty, Remainder.none((), k, dtype, jnp) if dtype == np.float32 else None
    one = jnp.ones((), dtype)

    def running(restarts: Array, reverse: bool) -> Factor:
        def add(state: tuple, step: tuple) -> tuple:
            (row, decay, restart) = step
            old, lost = state if restart is None else _either(restart, nothing, state)
            return (state := merge(old, row, one if decay is None else decay, lost)), state[0]

        return jax.lax.scan(add, nothing, (each, plan.decay, restarts), reverse=reverse)[1]

    def at(tree: Any, places: Array) -> Any:
        return jax.tree.map(lambda a: a[places], tree)

    if plan.first is None:
        return _either(plan.last < 0, empty, at(running(None, False), plan.last))
    starts = plan.block == jnp.arange(len(plan.block))
    recent = at(running(starts, False), plan.last)
    first, block = plan.first[plan.last], plan.block[plan.last]
    earlier = _either(first == block, empty, at(running(jnp.roll(starts, -1), True), first))
    both = jax.vmap(lambda old, new: merge(old, new, one, None)[0])(earlier, recent)
    return _either(plan.last < 0, empty, both)


def along_time(
    rows: Rows, own: Shape, time: Times, window: Array, half_life: Array, dtype: np.dtype
) -> tuple[Factor, Shape]:
    """With a last batch axis over the rows. `time` is `(..., n)`, and the other two `(...)`."""
    window = window if window is None else window - rounding_error(window)
    spans = {"window": window, "half_life": half_life}
    precise = jax.dtypes.canonicalize_dtype(float) if has_jax(time, spans) else np.float64
    time = time.in_float32() if precise == np.float32 and not has_jax(time) else time
    shapes = {"time": time.high.shape[:-1]} | {
        n: a.shape for n, a in spans.items() if a is not None
    }
    timed, n = broadcast_batches(shapes), rows.X.shape[-2]
    given = [
        a if a is None else lift(a, shapes[name], timed)
        for name, a in ({"time": time} | spans).items()
    ]
    plan = map_problems(_schedule, timed, *given, dtype=precise, work=8 * n)
    batch = broadcast_batches({"the data": own, "time": timed})
    inputs = lift(rows, own, batch), lift(plan, timed, batch), np.zeros((1,) * len(batch), dtype)
    work = COPIES * n * (rows.k + 2) ** 2
    # A step of a few series is nearly all overhead, so they take more room than other tiles do.
    tile = (
        None
        if has_jax(inputs)
        else power_of_two_within(min(math.prod(batch), PIECE_VALUES // work))
    )
    return map_problems(
        _along, batch, *inputs, dtype=dtype, work=work, tile=tile, label="Rolling"
    ), (
        *batch,
        n,
    )
