"""A large array for a few of a batch's problems, which costs the others one integer each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.pytree import static, struct
from bayesjax.storage.schema import saved_as

T = TypeVar("T")


@saved_as("stock")
@dataclass(frozen=True, eq=False)
class Stock:
    """The arrays, along a first axis. As part of a pytree's structure it compares by value."""

    items: np.ndarray

    def __hash__(self) -> int:
        return hash(self.items.shape)

    def __eq__(self, other: object) -> bool:
        if other is self or not isinstance(other, Stock):
            return other is self
        return np.array_equal(self.items, other.items, equal_nan=True)


@saved_as("shelf")
@struct
class Shelf:
    """Indexing the batch moves the slots alone. `fetched` readies it for a compiled function."""

    slot: Array  # each problem's place in the stock, or -1
    stock: Stock | None = static(default=None)
    item: Array = None  # once fetched, each problem's own array; any other where it has none

    @staticmethod
    def of(items: np.ndarray) -> "Shelf":
        """For a flat batch in which every problem has one."""
        return Shelf(np.arange(len(items), dtype=np.int32), Stock(items))


def _is_shelf(node: Any) -> bool:
    return isinstance(node, Shelf)


def _shelves(tree: Any) -> list[Shelf]:
    return list(filter(_is_shelf, jax.tree.leaves(tree, _is_shelf)))


def _with_shelves(tree: T, shelves: Sequence[Shelf]) -> T:
    new = iter(shelves)
    return jax.tree.map(lambda a: next(new) if _is_shelf(a) else a, tree, is_leaf=_is_shelf)


def stocked_values(tree: Any) -> int:
    """How many values `fetched` adds to each problem."""
    return sum(each.stock.items[0].size for each in _shelves(tree) if each.stock)


def fetched(tree: T) -> T:
    def fetch(shelf: Shelf) -> Shelf:
        if shelf.stock is None:
            return shelf
        return Shelf(shelf.slot, None, namespace(shelf).asarray(shelf.stock.items)[shelf.slot])

    return _with_shelves(tree, list(map(fetch, _shelves(tree))))


class Stockroom:
    """Takes the stock out of trees, so that they can be joined, and gives it to the joined one."""

    def __init__(self) -> None:
        self.items: dict[int, list[np.ndarray]] = {}

    def emptied(self, tree: T) -> T:
        def empty(number: int, shelf: Shelf) -> Shelf:
            if shelf.stock is None:
                return shelf
            held = self.items.setdefault(number, [])
            before = sum(map(len, held))
            held.append(shelf.stock.items)
            return Shelf(namespace(shelf).where(shelf.slot < 0, -1, shelf.slot + before))

        return _with_shelves(tree, [empty(*each) for each in enumerate(_shelves(tree))])

    def restocked(self, tree: T) -> T:
        """With the items that are still in use, in the order of their problems."""

        def restock(number: int, shelf: Shelf) -> Shelf:
            if number not in self.items or not (used := (slot := np.array(shelf.slot)) >= 0).any():
                return shelf
            items, slot[used] = np.concatenate(self.items[number])[slot[used]], range(used.sum())
            return Shelf(namespace(shelf).asarray(slot), Stock(items))

        return _with_shelves(tree, [restock(*each) for each in enumerate(_shelves(tree))])
