"""A result from arrays or from a table, seen as one row of problems with names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.reading.errors import listed, quoted, suggestion
from bayesjax.results.posterior import Posterior
from bayesjax.tables.result import GroupFit, TableFit


@dataclass(frozen=True)
class Named:
    """`post` has one batch axis and NumPy leaves. `label` names the problem at a position."""

    post: Any
    terms: list[str]
    label: Callable[[int], str]
    shape: tuple[int, ...]
    table: TableFit | None = None

    @property
    def parameters(self) -> list[str]:
        return self.post.parameter_names(self.terms)

    def parameter(self, term: str | int | None) -> int:
        """A parameter's position. By default the first slope's."""
        names = self.parameters
        if term is None:
            return min(1, len(self.terms) - 1)
        if term in names:
            return names.index(str(term))
        if isinstance(term, int | np.integer) and -len(self.terms) <= term < len(self.terms):
            return int(term) % len(self.terms)
        raise ValueError(
            f"There is no term {quoted(term)}.{suggestion(str(term), names)} "
            f"The terms are {listed(names)}."
        )

    def position(self, group: Any) -> int:
        """Where a table's key or an array's index is. By default the problem with the most rows."""
        if group is None:
            return int(np.argmax(self.post.n * self.post.usable))
        if self.table is not None:
            if (found := self.table.keys.position(group)) < 0:
                raise ValueError(f"There is no group {quoted(group)}; see `fit.groups`.")
            return found
        positions = np.arange(len(self.post)).reshape(self.shape)[group]
        if positions.ndim:
            raise ValueError(f"group={group!r} must pick one problem of the batch {self.shape}")
        return int(positions)


def named(result: Any) -> Named:
    if isinstance(result, GroupFit):
        result = result._alone
    if isinstance(result, TableFit):
        return Named(result.posterior, result.terms, result.keys.label, (len(result),), result)
    if not isinstance(result, Posterior):
        raise TypeError(f"pass what bj.fit or bj.fit_table returned, not {type(result).__name__}")
    post = result.flattened()
    return Named(post, array_terms(result.k), index_label(result.shape), result.shape)


def array_terms(k: int) -> list[str]:
    return [f"coef[{j}]" for j in range(k)]


def index_label(shape: tuple[int, ...]) -> Callable[[int], str]:
    def label(flat: int) -> str:
        return "problem " + ", ".join(map(str, np.unravel_index(flat, shape))) if shape else ""

    return label
