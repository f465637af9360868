"""The forms in which groups' rows reach a fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.engine.ragged import LEVEL_COUNTS, Membership, padded
from bayesjax.numerics.arrays import cast
from bayesjax.numerics.pytree import replace
from bayesjax.reduce.batch import reduce_groups
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows, check_rows, without_idle_rows


class RowStore(Protocol):
    """The rows of some groups, wherever they are kept."""

    @property
    def count(self) -> int: ...

    @property
    def rows(self) -> Rows:
        """Some of them at least, which show their columns."""

    @property
    def identity(self) -> Any:
        """Arrays that tell these rows from any others."""

    def responses(self) -> np.ndarray:
        """Every value among those that a fit counts."""

    def dense(self) -> Iterator[tuple[np.ndarray, Rows]]:
        """A few groups at a time: which they are, and their rows, padded with NaN."""


@dataclass(frozen=True)
class GroupedRows:
    rows: Rows
    groups: Membership

    @staticmethod
    def of(X: Any, y: Any, codes: np.ndarray, count: int, **extras: Any) -> "GroupedRows":
        """`codes` gives each row's group among `count`, or -1 to leave it out."""
        return GroupedRows(check_rows(X, y, **extras)[0], Membership(codes, count))

    @property
    def count(self) -> int:
        return self.groups.count

    @property
    def identity(self) -> Any:
        return self.rows, self.groups.codes

    def responses(self) -> np.ndarray:
        return self.rows.used_y()

    def dense(self) -> Iterator[tuple[np.ndarray, Rows]]:
        for piece in self.groups.pieces():
            yield piece.groups, jax.tree.map(piece.gather, self.rows)

    def members_only(self) -> "GroupedRows":
        """Without the rows that are in no group."""
        if (kept := self.groups.codes >= 0).all():
            return self
        rows = jax.tree.map(lambda a: a[kept], self.rows)
        return GroupedRows(rows, Membership(self.groups.codes[kept], self.count))

    def reduced(self, dtype: Any) -> "GroupedFactors":
        return GroupedFactors(reduce_groups(self.rows, self.groups, dtype), self.rows.uses)


@dataclass(frozen=True)
class SharedDesign:
    """A `RowStore` of many responses, `(count, n)`, whose other columns are held once."""

    rows: Rows

    @staticmethod
    def of(X: np.ndarray, y: np.ndarray, **extras: Any) -> "SharedDesign":
        return SharedDesign(without_idle_rows(check_rows(X, y, **extras)[0]))

    @property
    def count(self) -> int:
        return len(self.rows.y)

    @property
    def identity(self) -> Any:
        return self.rows

    def responses(self) -> np.ndarray:
        return self.rows.used_y()

    def dense(self) -> Iterator[tuple[np.ndarray, Rows]]:
        yield np.arange(self.count), self.rows


def by_levels(store: RowStore) -> Iterator[tuple[np.ndarray, Rows]]:
    """`dense`, with the numbers of levels. Each group's are padded by their own size alone."""
    for at, rows in store.dense():
        counts = np.fmax.reduce(rows.varying.index, axis=1, initial=0).astype(int) + 1
        if not isinstance(store, SharedDesign):
            counts = padded(counts, LEVEL_COUNTS)
        kinds, kind = np.unique(counts, axis=0, return_inverse=True)
        for number, levels in enumerate(kinds.tolist()):
            own = np.flatnonzero(np.broadcast_to(kind.ravel() == number, at.shape))
            part = rows if len(kinds) == 1 else flat_take(rows, at.shape, own)
            yield at[own], replace(part, varying=replace(part.varying, levels=tuple(levels)))


@dataclass(frozen=True)
class GroupedFactors:
    """All that the Gaussian family needs of each group's rows."""

    factor: Factor
    uses: frozenset[str]

    def reduced(self, dtype: Any) -> "GroupedFactors":
        return GroupedFactors(cast(self.factor, dtype), self.uses)
