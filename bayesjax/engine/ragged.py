"""Groups of unequal size, as a few dense batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bayesjax.engine.shelf import Stockroom
from bayesjax.engine.tiles import slices

# Padded lengths. A group's length depends on its own size alone, so neither its cost nor its
# rounding depends on the other groups. Short ones are far apart because each length compiles.
LENGTHS = np.array([32, 128, 512, *(2**power for power in range(11, 40))])
# The same for the numbers of a factor's levels.
LEVEL_COUNTS = np.array([8, 32, *(2**power for power in range(7, 40))])
# Padded rows copied at a time.
PIECE_ROWS = 2**20


def padded(size: Any, sizes: np.ndarray) -> Any:
    """The least of `sizes` that holds each `size`."""
    return sizes[np.searchsorted(sizes, size)]


@dataclass(frozen=True)
class Piece:
    """Groups of one padded length: which they are, their rows, and which rows are real."""

    groups: np.ndarray
    rows: np.ndarray
    real: np.ndarray

    def gather(self, column: np.ndarray | None) -> np.ndarray | None:
        """Rows of a flat column as `(groups, length, ...)`, padded with NaN."""
        if column is None:
            return None
        dense = np.full(self.rows.shape + column.shape[1:], np.nan)
        dense[self.real] = column[self.rows[self.real]]
        return dense


@dataclass(frozen=True)
class Membership:
    """The group of each row; -1 leaves the row out."""

    codes: np.ndarray
    count: int

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes.astype(np.intp) + 1, minlength=self.count + 1)[1:]

    def in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows, sorted by group, and where each group starts among them."""
        # NumPy sorts 16-bit keys by their digits, which is ten times as fast.
        order = np.argsort(self.codes.astype(np.min_scalar_type(-self.count - 1)), kind="stable")
        return order, len(order) - self.sizes.sum() + np.cumsum(self.sizes) - self.sizes

    def pieces(self, skip_empty: bool = False, lengths: np.ndarray = LENGTHS) -> Iterator[Piece]:
        order, starts = self.in_order()
        order = np.append(order, 0)
        lengths = padded(self.sizes, lengths)
        wanted = (self.sizes > 0) | (not skip_empty)
        for length in np.unique(lengths[wanted]):
            members = np.flatnonzero((lengths == length) & wanted)
            position = np.arange(length)
            for part in slices(len(members), max(PIECE_ROWS // int(length), 1)):
                groups = members[part]
                real = position < self.sizes[groups, None]
                yield Piece(groups, order[np.where(real, starts[groups, None] + position, 0)], real)


def assemble(count: int, parts: Iterator[tuple[np.ndarray, Any]]) -> Any:
    """Join pytrees that each hold some of `count` problems, given as (indices, pytree).

    Zeros are not written, so the system gives no memory to a leaf that holds little else.
    """
    whole, room = None, Stockroom()
    for index, stocked in parts:
        part = room.emptied(stocked)
        if whole is None:
            whole = jax.tree.map(lambda a: np.zeros((count, *a.shape[1:]), a.dtype), part)
        for into, values in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            if values.any():
                into[index] = values
    return room.restocked(whole)
