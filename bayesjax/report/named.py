"""A result from arrays or from a table, seen as one row of problems with names."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.reading.errors import listed, quoted, suggestion
from bayesjax.results.base import Posterior
from bayesjax.tables.groups import GroupKeys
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
        return parameter_names(self.post, self.terms)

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
        return Named(result.posterior, result.terms, key_label(result.keys), (len(result),), result)
    if not isinstance(result, Posterior):
        raise TypeError(f"pass what bj.fit or bj.fit_table returned, not {type(result).__name__}")
    post = jax.tree.map(np.asarray, result)
    if len(post.shape) != 1:
        post = flat_take(post, post.shape, np.arange(math.prod(post.shape)))
    return Named(post, array_terms(result.k), index_label(result.shape), result.shape)


def array_terms(k: int) -> list[str]:
    return [f"coef[{j}]" for j in range(k)]


def parameter_names(post: Any, terms: list[str]) -> list[str]:
    return [*terms, f"({post.family.extra})"] if post.family.extra else terms


def key_label(groups: GroupKeys) -> Callable[[int], str]:
    return lambda i: ", ".join(str(values[int(i)].as_py()) for values in groups.keys.values())


def index_label(shape: tuple[int, ...]) -> Callable[[int], str]:
    def label(flat: int) -> str:
        return "problem " + ", ".join(map(str, np.unravel_index(flat, shape))) if shape else ""

    return label


def gather(post: Any, read: Callable[[Any], np.ndarray]) -> np.ndarray:
    """`read` of the coefficients' marginals, and last of sigma's or the dispersion's."""
    found = read(post.coef)
    if post.family.extra is None:
        return found
    return np.concatenate([found, read(getattr(post, post.family.extra))[..., None]], axis=-1)


def joined(draws: Any) -> np.ndarray:
    """`Draws` as one array, with the parameters in `gather`'s order along its last axis."""
    extras = [extra[..., None] for extra in (draws.sigma, draws.dispersion) if extra is not None]
    return np.concatenate([draws.coef, *extras], axis=-1)
