"""The numbers that a transform learns from, in blocks that need not be in memory together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

# Each round of the search for an order statistic narrows it by this factor.
_SPLITS = 2**8


def _ordinal(bits: np.ndarray) -> np.ndarray:
    """Between floats' bits and integers in the floats' order. It is its own inverse."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


@dataclass(frozen=True)
class Values:
    """`map(fn)` gives `fn` of each block. Where there are several, each is sorted."""

    map: Callable[[Callable[[np.ndarray], Any]], list[Any]]
    whole: np.ndarray | None = None

    @staticmethod
    def of(x: np.ndarray) -> "Values":
        return Values(lambda fn: [fn(x)], x)

    def total(self, fn: Callable[[np.ndarray], Any]) -> Any:
        return np.sum(self.map(fn), axis=0)

    @cached_property
    def count(self) -> int:
        return int(self.total(len))

    @cached_property
    def range(self) -> tuple[float, float]:
        ends = np.array(self.map(lambda x: (x.min(initial=np.inf), x.max(initial=-np.inf))))
        return float(ends[:, 0].min()), float(ends[:, 1].max())

    def quantiles(self, q: np.ndarray) -> np.ndarray:
        """As `numpy.quantile` gives them."""
        if self.whole is not None:
            return np.quantile(self.whole, q)
        position = q * (self.count - 1)
        low, high = np.split(self._select(np.append(np.floor(position), np.ceil(position))), 2)
        return low + (high - low) * (position % 1)

    def _select(self, ranks: np.ndarray) -> np.ndarray:
        """The values at these places in sorted order, by counting the values up to trial ones."""
        first, last = _ordinal(np.array(self.range).view(np.int64)).tolist()
        # In Python's integers, since the gap between two ordinals can pass 64 bits.
        low, high = np.full(len(ranks), first - 1, object), np.full(len(ranks), last, object)
        each = np.arange(len(ranks))
        while (high - low > 1).any():
            grid = low[:, None] + np.outer(high - low, np.arange(_SPLITS + 1).tolist()) // _SPLITS
            trials = _ordinal(grid.astype(np.int64)).view(np.float64)
            counts = self.total(lambda x, trials=trials: np.searchsorted(x, trials, "right"))  # type: ignore[misc]
            reached = np.maximum(np.argmax(counts > ranks[:, None], axis=1), 1)
            low, high = grid[each, reached - 1], grid[each, reached]
        return _ordinal(high.astype(np.int64)).view(np.float64)
