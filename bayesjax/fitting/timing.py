"""Check the arguments that make a fit follow time, and give each group a factor at each time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.machine import require_memory
from bayesjax.engine.ragged import LENGTHS, assemble
from bayesjax.families.base import Family
from bayesjax.fitting.stores import GroupedFactors, GroupedRows
from bayesjax.numerics.arrays import Array, as_numbers, is_traced
from bayesjax.priors.base import Prior
from bayesjax.reduce.rolling import along_time
from bayesjax.reduce.times import Times

# Every padded row is a step, so long series are padded less than other groups are.
SERIES_LENGTHS = np.unique([*LENGTHS, *(3 * 2**power for power in range(9, 38))])
RESULT_COPIES = 3  # of a factor's size, that a posterior takes while it is made


def check_timing(family: Family, prior: Prior, window: Any, half_life: Any) -> None:
    if window is not None and half_life is not None:
        raise ValueError("give a window or a half_life, not both")
    if not family.reduces or prior.is_multilevel:
        raise ValueError("a fit over time needs the gaussian family, with no varying effects")
    if prior.learns:
        raise ValueError(
            "Pooled would learn from later times, and from each row many times over. Pool an "
            "earlier period, and pass that fit's posterior.prior"
        )


def checked_span(value: Any, name: str) -> Array:
    if value is None:
        return None
    value = as_numbers(value, name)
    value = value * 1.0 if is_traced(value) else np.asarray(value) * 1.0
    if not is_traced(value) and not np.all(np.isfinite(value) & (np.asarray(value) > 0)):
        raise ValueError(f"{name} must be above 0 and finite, not {value}")
    return value


def lost_grain(time: Array, window: Array, half_life: Array) -> Array:
    """For each series, the spacing of its floats if that has merged its times; otherwise 0."""
    if time.dtype.kind != "f":
        return np.zeros(())
    xp = jnp if is_traced(time) else np
    time = xp.asarray(time)
    grain = xp.spacing(xp.max(xp.abs(time), -1, where=xp.isfinite(time), initial=0))
    with np.errstate(invalid="ignore"):
        steps = xp.diff(xp.sort(time))
    lengths = [xp.min(steps, -1, where=steps > 0, initial=np.inf), window, half_life]
    xp = jnp if is_traced(lengths) else np
    grain, *lengths = xp.broadcast_arrays(grain, *(a for a in lengths if a is not None))
    return xp.where((grain > 1) & (xp.stack(lengths).min(0) <= grain), grain, 0)


def checked_times(time: Array, window: Array, half_life: Array) -> Times:
    if not is_traced(grain := lost_grain(time, window, half_life)) and grain.any():
        raise ValueError(
            f"time is in {time.dtype}, which at this size cannot tell apart times within "
            f"{grain.max():g} of each other. Give it as integers, or count from the first time"
        )
    return Times.of(time)


def check_room(count: int, k: int) -> None:
    needed = 8 * RESULT_COPIES * count * (k + 2) ** 2
    require_memory(needed, f"{count:,} posteriors over time", "fit fewer groups at a time")


def _forwards_only(clock: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Each series' readings in order. While a clock repeats an hour, they move one tick a step."""
    import pandas

    steps = np.arange(len(clock))
    return pandas.Series(clock - steps).groupby(series).cummax().to_numpy() + steps


def factors_over_time(
    data: GroupedRows,
    times: np.ndarray,
    shifts: np.ndarray | None,
    window: Any,
    half_life: Any,
    dtype: np.dtype,
) -> tuple[GroupedFactors, np.ndarray]:
    """One for each group and each of its times, in that order; and a row that is at each.

    With `shifts`, which are what each row's local clock adds to its time, ages are by that clock.
    """
    codes = data.groups.codes
    order = np.flatnonzero(codes >= 0)
    order = order[np.lexsort((times[order], codes[order]))]
    is_new = np.append(True, (np.diff(codes[order]) != 0) | (np.diff(times[order]) != 0))
    chosen = order[is_new]
    if shifts is not None:
        local, times = _forwards_only((times + shifts)[chosen], codes[chosen]), times.copy()
        times[order] = local[np.cumsum(is_new) - 1]
    check_room(len(chosen), data.rows.k)
    place = np.full(len(codes), -1)
    place[chosen] = np.arange(len(chosen))
    spans = checked_span(window, "window"), checked_span(half_life, "half_life")
    exact = checked_times(np.where(codes >= 0, times, 0), *spans)

    def parts() -> Any:
        for piece in data.groups.pieces(True, SERIES_LENGTHS):
            rows, time = jax.tree.map(piece.gather, (data.rows, exact))
            found = along_time(rows, piece.groups.shape, time, *spans, dtype)[0]
            wanted = piece.real & (place[piece.rows] >= 0)
            yield place[piece.rows[wanted]], jax.tree.map(lambda a, at=wanted: a[at], found)

    return GroupedFactors(assemble(len(chosen), parts()), data.rows.uses), chosen
