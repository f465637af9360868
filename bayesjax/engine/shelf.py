"""Large arrays for a few of a batch's problems, which cost the others one integer each."""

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
    """A pytree of NumPy arrays with one first axis. Within a pytree it compares by value."""

    items: Any

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    def __hash__(self) -> int:
        return hash(len(self))

    def __eq__(self, other: object) -> bool:
        if other is self or not isinstance(other, Stock):
            return other is self
        (own, tree), (theirs, same) = map(jax.tree.flatten, (self.items, other.items))
        pairs = zip(own, theirs, strict=False)
        return len({tree, same}) == 1 and all(
            np.array_equal(*pair, equal_nan=True) for pair in pairs
        )


@saved_as("shelf")
@struct
class Shelf:
    """The stock is no leaf, so that indexing every leaf by problem moves the slots alone."""

    slot: Array  # each problem's place in the stock, or -1
    stock: Stock | None = static(default=None)

    @staticmethod
    def of(items: Any) -> "Shelf":
        """For a flat batch in which every problem has one."""
        return Shelf(np.arange(len(stock := Stock(items)), dtype=np.int32), stock)

    def items(self) -> Any:
        """Each problem's own; any other where it has none."""
        assert self.stock is not None
        return jax.tree.map(lambda a: namespace(self).asarray(a)[self.slot], self.stock.items)


def _is_shelf(node: Any) -> bool:
    return isinstance(node, Shelf)


def _shelves(tree: Any) -> list[Shelf]:
    return list(filter(_is_shelf, jax.tree.leaves(tree, _is_shelf)))


def _with_shelves(tree: T, shelves: Sequence[Shelf]) -> T:
    new = iter(shelves)
    return jax.tree.map(lambda a: next(new) if _is_shelf(a) else a, tree, is_leaf=_is_shelf)


class Stockroom:
    """Takes the stock out of trees, so that they can be joined, and gives it to the joined one."""

    def __init__(self) -> None:
        self.held: dict[int, list[Stock]] = {}

    def emptied(self, tree: T) -> T:
        def empty(number: int, shelf: Shelf) -> Shelf:
            if shelf.stock is None:
                return shelf
            held = self.held.setdefault(number, [])
            before = sum(map(len, held))
            held.append(shelf.stock)
            return Shelf(namespace(shelf).where(shelf.slot < 0, -1, shelf.slot + before))

        return _with_shelves(tree, [empty(*each) for each in enumerate(_shelves(tree))])

    def restocked(self, tree: T) -> T:
        """With the items that are still in use, in the order of their problems."""

        def restock(number: int, shelf: Shelf) -> Shelf:
            if number not in self.held or not (used := (slot := np.array(shelf.slot)) >= 0).any():
                return shelf
            parts = (stock.items for stock in self.held[number])
            items = jax.tree.map(lambda *each: np.concatenate(each)[slot[used]], *parts)
            slot[used] = range(used.sum())
            return Shelf(namespace(shelf).asarray(slot), Stock(items))

        return _with_shelves(tree, [restock(*each) for each in enumerate(_shelves(tree))])
