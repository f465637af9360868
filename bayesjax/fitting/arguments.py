"""A NumPyro model's arguments for a batch of problems, whose rows may differ in number."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from bayesjax.engine.ragged import LENGTHS, Membership, Piece
from bayesjax.model.program import USED
from bayesjax.numerics.arrays import Array, as_numbers, cast, is_traced

# A model whose rows cannot be padded is compiled once for each number of rows.
MAX_LENGTHS = 8


@dataclass(frozen=True)
class Dense:
    """The problems `at`, with arguments of one shape. `piece` says which rows are real."""

    at: np.ndarray
    data: dict[str, Array]
    piece: Piece | None = None

    @property
    def one(self) -> dict[str, Any]:
        return {name: jax.ShapeDtypeStruct(a.shape[1:], a.dtype) for name, a in self.data.items()}

    def real(self, length: int) -> np.ndarray:
        """`(problems, length)`: which entries of a site's first axis are not padding."""
        if self.piece is not None and self.piece.real.shape[1] == length:
            return self.piece.real
        return np.ones((len(self.at), length), bool)

    def count(self, marked: Array) -> Array:
        """Each problem's real rows that are `marked`; none if those entries are not its rows."""
        if self.piece is not None:
            marked = (
                marked & self.piece.real if marked.shape == self.piece.real.shape else 0 * marked
            )
        return marked.sum(1, dtype=np.int32)


@dataclass(frozen=True)
class Arguments:
    count: int
    own: dict[str, Array]  # with a first axis over the problems
    shared: dict[str, Array]
    constants: dict[str, Any]  # shared, and not arrays
    rows: dict[str, np.ndarray] = field(default_factory=dict)  # of all the problems, end to end
    members: Membership | None = None
    describe: Callable[[int], str] = "problem {}".format  # for messages

    @staticmethod
    def of(data: Mapping[str, Any] | None, shared: Mapping[str, Any] | None = None) -> "Arguments":
        """With no `data` there is one problem."""
        data = {} if data is None else data
        ragged = {name: _parts(value, name) for name, value in data.items() if _is_ragged(value)}
        own = {n: as_numbers(value, f"data[{n!r}]") for n, value in data.items() if n not in ragged}
        counts = {name: a.shape[:1] for name, a in own.items()}
        counts |= {name: (len(parts),) for name, parts in ragged.items()}
        if len(set(counts.values())) > 1 or () in counts.values():
            raise ValueError(
                f"every entry of data needs the same leading axis, over the problems, not {counts}"
                "; pass the arguments that all problems share in shared=, or for a table give by="
            )
        found = Arguments(next(iter(counts.values()), (1,))[0], own, {}, {})
        if ragged:
            (first, sizes), *others = ((n, list(map(len, parts))) for n, parts in ragged.items())
            for name, other in others:
                for i in np.flatnonzero(np.not_equal(sizes, other))[:1]:
                    raise ValueError(
                        f"problem {i} has {sizes[i]} rows in data[{first!r}], but {other[i]} in "
                        f"data[{name!r}]"
                    )
            members = Membership(np.repeat(np.arange(found.count), sizes), found.count)
            rows = {n: np.concatenate([a for a in each if len(a)]) for n, each in ragged.items()}
            found = replace(found, own=jax.tree.map(np.asarray, own), rows=rows, members=members)
        return found.sharing(shared)

    def sharing(self, shared: Mapping[str, Any] | None) -> "Arguments":
        shared = dict(shared or {})
        if both := (self.own.keys() | self.rows.keys()) & shared.keys():
            raise ValueError(f"{sorted(both)} are in both data and shared")
        arrays = {
            name: as_numbers(value, f"shared[{name!r}]")
            for name, value in shared.items()
            if isinstance(value, list | float) or _is_array(value)
        }
        constants = {name: value for name, value in shared.items() if name not in arrays}
        arrays = jax.tree.map(np.asarray, arrays) if self.rows else arrays
        return replace(self, shared=arrays, constants=constants)

    @property
    def names(self) -> list[str]:
        return [*self.own, *self.rows, *self.shared, *self.constants]

    @property
    def arrays(self) -> tuple[dict[str, Array], ...]:
        return self.own, self.rows, self.shared

    def cast(self, dtype: Any) -> "Arguments":
        own, rows, shared = cast(self.arrays, dtype)
        return replace(self, own=own, rows=rows, shared=shared)

    def one(self, length: int) -> dict[str, Any]:
        """The shapes of the arrays of one problem that has so many rows."""
        rows = {
            n: jax.ShapeDtypeStruct((length, *a.shape[1:]), a.dtype) for n, a in self.rows.items()
        }
        return Dense(np.zeros(0), self.own).one | rows | self.shared

    def dense(self, padded: bool, dtype: Any, skip_empty: bool = False) -> Iterator[Dense]:
        """Padding repeats the problem's first row, so that the model's arithmetic stays finite."""
        if self.members is None:
            yield Dense(np.arange(self.count), self.own)
            return
        sizes = self.members.sizes
        lengths = LENGTHS if padded else np.unique(sizes[sizes > 0])
        if len(lengths) > MAX_LENGTHS and not padded:
            raise ValueError(
                f"The problems have {len(lengths)} different numbers of rows, and the model's rows "
                "depend on each other, as through x.mean(), len(x) or a lag. Each length would "
                f"compile apart, and the limit is {MAX_LENGTHS}. Work such values out beforehand, "
                "as columns."
            )
        for piece in self.members.pieces(skip_empty, lengths):
            data = {name: a[piece.groups] for name, a in self.own.items()}
            rows = np.where(piece.real, piece.rows, piece.rows[:, :1])
            data |= {name: a[rows] for name, a in self.rows.items()}
            data[USED] = np.where(piece.real[:, :1], piece.real, np.nan).astype(dtype)
            yield Dense(piece.groups, data, piece)


def _is_array(value: Any) -> bool:
    """Of any library, such as a pandas Series. A NumPy scalar may be a size, so it is not one."""
    return hasattr(value, "__array__") and not isinstance(value, np.generic | type)


def _is_ragged(value: Any) -> bool:
    if not (isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)):
        return False
    return all(np.ndim(each) for each in value) and len(set(map(len, value))) > 1


def _parts(value: Any, name: str) -> list[np.ndarray]:
    if is_traced(list(value)):
        raise ValueError(f"data[{name!r}] is ragged, which cannot be traced; call this outside jit")
    parts = [np.asarray(as_numbers(each, f"data[{name!r}]")) for each in value]
    if len({each.shape[1:] for each in parts if len(each)}) > 1:
        raise ValueError(f"the entries of data[{name!r}] may differ in their first axis only")
    return parts
