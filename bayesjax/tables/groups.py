"""The groups of a table: their keys, and which one each row belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import quoted
from bayesjax.reading.frames import from_value
from bayesjax.reading.keys import of_one_type
from bayesjax.reading.labels import Labels, as_text, encode, sort_order
from bayesjax.storage.schema import saved_as


@saved_as("group_keys")
@dataclass(frozen=True)
class GroupKeys:
    """One entry a group in each key column. With no key columns there is one group."""

    keys: dict[str, pa.Array]

    def __len__(self) -> int:
        return len(next(iter(self.keys.values()))) if self.keys else 1

    @cached_property
    def _identity(self) -> pa.Array:
        """Each key as one text."""
        texts = [as_text(values) for values in self.keys.values()]
        if len(texts) < 2:
            return texts[0] if texts else pa.array([""], pa.large_string())
        # The lengths keep ("a b", "c") apart from ("a", "b c").
        lengths = [as_text(pc.binary_length(text)) for text in texts]
        return pc.binary_join_element_wise(*lengths, *texts, pa.scalar(" ", pa.large_string()))

    def find(self, other: "GroupKeys") -> np.ndarray:
        """Where each of the other's groups is among these, or -1."""
        pairs = [
            of_one_type(*pair) for pair in zip(self.keys.values(), other.keys.values(), strict=True)
        ]
        if len(pairs) == 1:
            own, theirs = pairs[0]
        else:
            alike = [dict(zip(self.keys, side, strict=True)) for side in zip(*pairs, strict=True)]
            same = all(pair[0] is own for pair, own in zip(pairs, self.keys.values(), strict=True))
            own = (self if same else GroupKeys(alike[0]))._identity
            theirs = GroupKeys(alike[1] if alike else {})._identity
        return pc.index_in(theirs, own).fill_null(-1).to_numpy()

    def position(self, key: Any) -> int:
        """Where one key is, or -1. A key of several columns is a tuple."""
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != len(self.keys):
            return -1
        wanted = {name: from_value(part) for name, part in zip(self.keys, parts, strict=True)}
        return int(self.find(GroupKeys(wanted))[0])

    def take(self, indices: np.ndarray) -> "GroupKeys":
        return GroupKeys({name: values.take(indices) for name, values in self.keys.items()})

    def union(self, other: "GroupKeys") -> tuple["GroupKeys", np.ndarray]:
        """These groups and then those that only the other has, with where the other's are."""
        where = self.find(other).copy()
        unseen = np.flatnonzero(where < 0)
        if not len(unseen):
            return self, where
        where[unseen] = len(self) + np.arange(len(unseen))
        pairs = {n: of_one_type(v, other.keys[n].take(unseen)) for n, v in self.keys.items()}
        return GroupKeys({name: pa.concat_arrays(pair) for name, pair in pairs.items()}), where

    def order(self) -> np.ndarray:
        return sort_order(list(self.keys.values())) if self.keys else np.zeros(1, np.intp)

    def describe(self, index: int) -> str:
        named = (f"{name}={quoted(values[int(index)])}" for name, values in self.keys.items())
        return " ".join(named) or "the table"

    def label(self, index: int) -> str:
        return ", ".join(str(values[int(index)].as_py()) for values in self.keys.values())

    def labels(self) -> list[Any]:
        """One value for each group: its key, or for several columns a text that no other has."""
        columns = [values.to_pylist() for values in self.keys.values()]
        if len(columns) == 1:
            return columns[0]
        labels = list(map(self.label, range(len(self))))
        return (
            labels if len(set(labels)) == len(self) else list(map(str, zip(*columns, strict=True)))
        )

    def hashes(self) -> np.ndarray:
        """A uint64 for each group that depends on its key alone, in every run and release."""
        text = self._identity
        offsets = np.frombuffer(text.buffers()[1], np.int64)[text.offset :][: len(text) + 1]
        data = np.frombuffer(text.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
        offsets = offsets - offsets[0]
        places = np.arange(len(data)) - np.repeat(offsets[:-1], np.diff(offsets))
        # Each byte is mixed with its place, and a key's bytes are summed modulo 2^64.
        sums = np.zeros(len(data) + 1, np.uint64)
        np.cumsum(_mix((places.astype(np.uint64) << np.uint64(8)) + data), out=sums[1:])
        return _mix(sums[offsets[1:]] - sums[offsets[:-1]])


def _mix(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 step, which spreads every bit of its input over its output."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def group_rows(columns: Columns, by: Sequence[str]) -> tuple[GroupKeys, np.ndarray]:
    """The groups in sorted order, and each row's group, or -1 where a key is missing."""
    if not by:
        return GroupKeys({}), np.zeros(columns.rows, np.int32)
    return combined({name: columns.labels(name) for name in by})


def combined(keys: Mapping[str, Labels]) -> tuple[GroupKeys, np.ndarray]:
    """`group_rows`, from one or more keys' labels."""
    (name, first), *others = keys.items()
    groups, codes = GroupKeys({name: first.values}), first.codes
    for name, labels in others:
        size = max(len(labels.values), 1)
        pairs = codes.astype(np.int64) * size + labels.codes
        found = encode(pa.array(pairs, mask=(codes < 0) | (labels.codes < 0))).sorted()
        earlier, own = np.divmod(found.values.to_numpy(), size)
        groups = GroupKeys(groups.take(earlier).keys | {name: labels.values.take(own)})
        codes = found.codes
    return groups, codes
