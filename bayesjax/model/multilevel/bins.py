"""The levels of groups of unlike sizes, each kept with those of its own size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.model.multilevel.levels import Levels
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.storage.schema import saved_as


@saved_as("bins")
@dataclass(frozen=True, eq=False)
class Bins:
    parts: tuple[Levels, ...]


@saved_as("binned")
@struct
class Binned:
    """Stands for `Levels`. Indexing the batch moves only each problem's place among the bins."""

    bin: Array
    slot: Array
    stock: Bins = static()

    @staticmethod
    def of(count: int, parts: Sequence[tuple[np.ndarray, Levels]]) -> "Binned":
        bins, slots = np.zeros((2, count), np.int32)
        for number, (where, _) in enumerate(parts):
            bins[where], slots[where] = number, np.arange(len(where))
        return Binned(bins, slots, Bins(tuple(levels for _, levels in parts)))


def with_levels(post: Any, levels: Any) -> Any:
    return replace(post, data=replace(post.data, levels=levels))


def has_one_shape(post: Any) -> bool:
    """Whether all the problems' effects, if they have any, fit one array."""
    levels = getattr(post.data, "levels", None)
    if not isinstance(levels, Binned):
        return True
    return (
        len({levels.stock.parts[number].structure.levels for number in np.unique(levels.bin)}) < 2
    )


def by_bin(post: Any, batch: Shape) -> Iterator[tuple[np.ndarray, Any]]:
    """Flat places in a `batch` that `post` has been lifted to, and their problems with `Levels`."""
    binned, every = post.data.levels, np.arange(np.prod(batch, dtype=int))
    if not isinstance(binned, Binned):
        yield every, flat_take(post, batch, every)
        return
    places = flat_take(binned, batch, every)
    for number in np.unique(places.bin):
        where, part = np.flatnonzero(places.bin == number), binned.stock.parts[number]
        levels = flat_take(part, jax.tree.leaves(part)[0].shape[:1], places.slot[where])
        yield where, with_levels(flat_take(with_levels(post, None), batch, where), levels)
