"""Effects that vary between the levels of a factor: how they are given, and how rows hold them."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import Any

import numpy as np

from bayesjax.numerics.arrays import Array, as_numbers, is_traced, namespace
from bayesjax.numerics.pytree import static, struct
from bayesjax.storage.schema import saved_as


@struct
class Varying:
    """Adds `Z[i] @ effects[index[i]]` to row i's linear predictor.

    `Z` is `(..., n, q)`, and `index` is `(..., n)` and counts levels from 0. Each level's q effects
    come from one Normal of mean zero, whose sds are learnt, and if `correlated` its correlations.
    `levels` is their number, which a traced `index` needs. A fit leaves out a row whose index is
    negative or NaN; to a prediction, a number that was not fitted is a new level.

    >>> intercepts = Varying(np.ones((6, 1)), [0, 0, 1, 1, 2, 2], name="school")
    """

    Z: Array
    index: Array
    levels: int | None = static(default=None)
    correlated: bool = static(default=True)
    name: str | None = static(default=None)


@saved_as("grouping")
@dataclass(frozen=True)
class Grouping:
    """A factor and the terms that vary by it. `sets` are the lengths of their correlated runs."""

    name: str
    terms: tuple[str, ...]
    sets: tuple[int, ...]

    @property
    def runs(self) -> list[range]:
        ends = accumulate(self.sets)
        return [range(end - size, end) for size, end in zip(self.sets, ends, strict=True)]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [pair for run in self.runs for pair in combinations(run, 2)]


Groupings = tuple[Grouping, ...]


def term_places(groupings: Groupings) -> list[slice]:
    ends = accumulate(len(each.terms) for each in groupings)
    return [slice(end - len(each.terms), end) for each, end in zip(groupings, ends, strict=True)]


@saved_as("varying_rows")
@struct
class VaryingRows:
    """Every factor's columns side by side. The indices are floats, so that NaN can pad them."""

    Z: Array  # (..., n, all the terms)
    index: Array  # (..., n, factors)
    groupings: Groupings = static()
    levels: tuple[int, ...] | None = static(default=None)  # how many each factor has, for a fit


def _checked(given: Varying, n: int) -> tuple[Array, Array]:
    Z, index = as_numbers(given.Z, "Varying's Z"), as_numbers(given.index, "Varying's index")
    if Z.ndim < 2 or Z.shape[-2] != n or not Z.shape[-1] or index.shape[-1:] != (n,):
        raise ValueError(
            f"Varying needs Z of shape (..., {n}, q) and index of shape (..., {n}), not {Z.shape} "
            f"and {index.shape}; for an intercept, Z is np.ones(({n}, 1))"
        )
    if not is_traced(index) and np.any(np.nan_to_num(np.asarray(index), posinf=0.5) % 1):
        raise ValueError("Varying's index must hold whole numbers, which count the levels from 0")
    return Z, index.astype(float)


def _level_count(given: Varying, index: Array) -> int:
    if is_traced(index):
        if given.levels is None:
            raise ValueError("under jit, give the number of levels, as in Varying(Z, index, 30)")
        return operator.index(given.levels)
    needed = int(np.nanmax(np.asarray(index), initial=0)) + 1
    if given.levels is not None and operator.index(given.levels) < needed:
        raise ValueError(f"Varying has {given.levels} levels, but its index reaches {needed - 1}")
    return needed if given.levels is None else operator.index(given.levels)


def _side_by_side(parts: Sequence[Array]) -> Array:
    xp = namespace(parts)
    try:
        shape = np.broadcast_shapes(*(a.shape[:-1] for a in parts))
    except ValueError:
        raise ValueError("the batch axes of the varying effects do not broadcast") from None
    return xp.concatenate([xp.broadcast_to(a, (*shape, a.shape[-1])) for a in parts], axis=-1)


def varying_rows(given: Any, n: int, fitting: bool) -> VaryingRows | None:
    """From what a call has as `varying`."""
    if given is None or isinstance(given, VaryingRows):
        return given
    given = [given] if isinstance(given, Varying) else given
    if not (isinstance(given, Sequence) and all(isinstance(each, Varying) for each in given)):
        raise TypeError("varying must be a list such as [bj.Varying(Z, index)]")
    if not given:
        return None
    Z, index = zip(*(_checked(each, n) for each in given), strict=True)
    groupings = []
    for number, (each, own) in enumerate(zip(given, Z, strict=True)):
        q = own.shape[-1]
        sets = (q,) if each.correlated else (1,) * q
        groupings.append(Grouping(each.name or f"g{number}", tuple(map(str, range(q))), sets))
    if len({each.name for each in groupings}) < len(groupings):
        raise ValueError("each Varying needs a name of its own")
    levels = tuple(map(_level_count, given, index)) if fitting else None
    indices = _side_by_side([each[..., None] for each in index])
    return VaryingRows(_side_by_side(Z), indices, tuple(groupings), levels)
