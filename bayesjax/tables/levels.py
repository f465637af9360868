"""The levels of a table's varying effects. Each `by` group has its own, numbered from 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesjax.formula.design import Columns as Matrix
from bayesjax.formula.terms import Bars
from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import InputError, quoted
from bayesjax.reduce.varying import Grouping, VaryingRows
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys, group_rows


@saved_as("factor_levels")
@dataclass(frozen=True)
class FactorLevels:
    """`keys` has the `by` columns and then the factor's, in sorted order."""

    keys: GroupKeys
    index: np.ndarray  # of each within its group

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.append(np.flatnonzero(self.index == 0), len(self.index))

    def of_groups(self, groups: GroupKeys, by: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Every level of each of `groups` in turn: which group it is of, and which of `keys`."""
        owner = np.zeros(len(groups), int)
        if by:
            owners, wanted = (GroupKeys({n: g.keys[n] for n in by}) for g in (self.keys, groups))
            owner = owners.take(self._starts[:-1]).find(wanted)
        counts = np.append(np.diff(self._starts), 0)[owner]
        group = np.repeat(np.arange(len(groups)), counts)
        return group, np.arange(len(group)) + (self._starts[owner] - np.cumsum(counts) + counts)[
            group
        ]

    def alone(self, group: GroupKeys, by: Sequence[str]) -> "FactorLevels":
        """One group's, without the `by` columns."""
        own = self.of_groups(group, by)[1]
        keys = {name: values for name, values in self.keys.take(own).keys.items() if name not in by}
        return FactorLevels(GroupKeys(keys), self.index[own])


def _learnt(keys: GroupKeys, codes: np.ndarray, groups: np.ndarray) -> FactorLevels:
    """From the complete rows' levels and groups."""
    owner = np.full(len(keys), -1)
    owner[codes] = groups
    used = np.flatnonzero(owner >= 0)
    return FactorLevels(
        keys.take(used), np.arange(len(used)) - np.searchsorted(owner[used], owner[used])
    )


def _grouping(bars: Bars, matrices: Sequence[Matrix]) -> Grouping:
    terms = [name for _, names in matrices for name in names]
    for twice in (name for name in terms if terms.count(name) > 1):
        raise InputError(
            f"{quoted(twice)} varies by {bars.name} twice. For a slope that is not correlated "
            f"with the intercept, write (1 | {bars.name}) + (0 + x | {bars.name})."
        )
    if not terms:
        raise InputError(f"Nothing is left to vary by {bars.name}.")
    each = zip(matrices, bars.parts, strict=True)
    sets = (
        size
        for (_, names), (_, tied) in each
        for size in ([len(names)] if tied else [1] * len(names))
    )
    return Grouping(bars.name, tuple(terms), tuple(filter(None, sets)))


def varying_rows(
    varying: Sequence[Bars],
    matrices: Sequence[Sequence[Matrix]],
    levels: dict[str, FactorLevels],
    columns: Columns,
    by: Sequence[str],
    groups: np.ndarray,
    complete: np.ndarray,
) -> VaryingRows:
    """The first table fills in `levels`. In a later one, a level that is not among them is -1."""
    index = np.full((columns.rows, len(varying)), np.nan)
    for bars, own in zip(varying, index.T, strict=True):
        for name in set(bars.columns) & set(by):
            raise InputError(
                f"Column {quoted(name)} is in `by`, so each group has only one of its levels. "
                "Leave it out of `by` for one model of them all, or out of the brackets."
            )
        keys, codes = group_rows(columns, [*by, *bars.columns])
        if bars.name not in levels:
            levels[bars.name] = _learnt(keys, codes[complete], groups[complete])
        known = levels[bars.name]
        own[complete] = np.append(known.index, -1)[known.keys.find(keys)][codes[complete]]
    Z = np.hstack([matrix for each in matrices for matrix, _ in each])
    return VaryingRows(Z, index, tuple(map(_grouping, varying, matrices)))
