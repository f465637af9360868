"""A result from arrays or from a table, seen as one row of problems with names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.reading.errors import listed, quoted, suggestion
from bayesjax.results.posterior import Posterior
from bayesjax.tables.labelled import Labelled
from bayesjax.tables.models.posterior import ModelPosterior
from bayesjax.tables.result import GroupFit


@dataclass(frozen=True)
class Named:
    """`post` has one batch axis and NumPy leaves. `label` names the problem at a position."""

    post: Any
    terms: list[str]
    label: Callable[[int], str]
    shape: tuple[int, ...]
    table: Any = None  # a `TableFit` or a `ModelFit`

    @property
    def is_model(self) -> bool:
        return isinstance(self.post, ModelPosterior)

    @property
    def parameters(self) -> list[str]:
        return self.post.parameter_names(self.terms)

    def parameter(self, term: str | int | None) -> int:
        """A parameter's position. By default the first slope's, or a model's first site's."""
        names = self.parameters
        if term is None:
            return 0 if self.is_model else min(1, len(self.terms) - 1)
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
    if isinstance(result, Labelled):
        return Named(result.posterior, result.terms, result.keys.label, (len(result),), result)
    if not isinstance(result, Posterior):
        raise TypeError(
            f"pass what bj.fit, fit_table or fit_model returned, not {type(result).__name__}"
        )
    post = result.flattened()
    terms = post.parameter_names() if isinstance(post, ModelPosterior) else array_terms(post.k)
    return Named(post, terms, index_label(result.shape), result.shape)


def array_terms(k: int) -> list[str]:
    return [f"coef[{j}]" for j in range(k)]


def index_label(shape: tuple[int, ...]) -> Callable[[int], str]:
    def label(flat: int) -> str:
        return "problem " + ", ".join(map(str, np.unravel_index(flat, shape))) if shape else ""

    return label
