"""The levels of a table's varying effects. Each `by` group has its own, numbered from 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesjax.formula.design import Columns as Matrix
from bayesjax.formula.evaluate import Evaluator
from bayesjax.formula.limits import IDENTIFIER_LEVELS
from bayesjax.formula.syntax import Node
from bayesjax.formula.terms import Bars, column_names, level_keys
from bayesjax.model.multilevel.batch import MAX_TERMS
from bayesjax.reading.errors import InputError, quoted, row_name
from bayesjax.reading.labels import as_text
from bayesjax.reading.numbers import matches
from bayesjax.reduce.varying import Grouping, VaryingRows
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys, combined

# A factor with this many levels for each row has almost no repeats, as a measurement has none.
MEASUREMENT_SHARE = 0.9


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


def level_rows(bars: Bars, evaluator: Evaluator, by: Sequence[str]) -> tuple[GroupKeys, np.ndarray]:
    """Each group's levels of one factor, and which of them each row has."""
    labels = {name: evaluator.columns.labels(name) for name in by}
    for key in bars.keys:
        if set(names := column_names([key])) <= set(by):
            raise InputError(
                f"Column {quoted(names[0])} is in `by`, so each group has only one of its levels. "
                "Leave it out of `by` for one model of them all, or out of the brackets."
            )
        labels[str(key)] = evaluator.labels(key)
        for row in np.flatnonzero(evaluator.complete & (labels[str(key)].codes < 0))[:1]:
            raise InputError(
                f"{quoted(key)} is undefined on {row_name(row)}, so it names no level there. "
                "Remove such rows, or change the formula."
            )
    keys, codes = combined(labels)
    if evaluator.fitting and len(bars.keys) == 1 and not bars.declared:
        _refuse_swapped(bars, evaluator, codes[evaluator.complete])
    return keys, codes


def _refuse_swapped(bars: Bars, evaluator: Evaluator, codes: np.ndarray) -> None:
    """Stop at `(g | x)`, where what varies looks like names and the factor like a measurement."""
    key = bars.keys[0]
    varying = level_keys(f for terms, _ in bars.parts for term in terms for f in term)
    if not varying or _is_category(key, evaluator):
        return
    count, has_fractions = _distinct(key, evaluator)
    few_repeats = np.count_nonzero(np.bincount(codes)) >= MEASUREMENT_SHARE * len(codes)
    is_measured = few_repeats or (has_fractions and count >= IDENTIFIER_LEVELS)
    for node in (each for each in varying if each.kind == "name"):
        own, own_fractions = _distinct(node, evaluator)
        looks_like_names = 2 * own <= count and not own_fractions
        if (is_measured and looks_like_names) or (
            _is_category(node, evaluator) and own > MAX_TERMS
        ):
            raise InputError(
                f"({node} | {key}) makes a level of each of the {count:,} values of {quoted(key)}, "
                f"in {len(codes):,} rows. The factor goes after the bar: did you mean "
                f"({key} | {node})? If {quoted(key)} does name the levels, write C({key})."
            )


def _is_category(node: Node, evaluator: Evaluator) -> bool:
    return node.kind == "name" and evaluator.columns.kind(node.value) == "category"


def _distinct(node: Node, evaluator: Evaluator) -> tuple[int, bool]:
    """How many values the complete rows have, and whether any is a number with a fraction."""
    labels = evaluator.labels(node)
    values = as_text(labels.values.filter(labels.counts(evaluator.complete) > 0))
    return len(values), bool(matches(values, r"^-?\d*[.,]\d*[1-9]\d*(e-\d+)?$").any())


def varying_rows(
    varying: Sequence[Bars],
    matrices: Sequence[Sequence[Matrix]],
    found: Sequence[tuple[GroupKeys, np.ndarray]],
    levels: dict[str, FactorLevels],
    groups: np.ndarray,
    complete: np.ndarray,
) -> VaryingRows:
    """`found` has each factor's `level_rows`.

    The first table fills in `levels`. In a later one, a level that is not among them is -1.
    """
    index = np.full((len(complete), len(varying)), np.nan)
    for bars, (keys, codes), own in zip(varying, found, index.T, strict=True):
        if bars.name not in levels:
            levels[bars.name] = _learnt(keys, codes[complete], groups[complete])
        known = levels[bars.name]
        own[complete] = np.append(known.index, -1)[known.keys.find(keys)][codes[complete]]
    Z = np.hstack([matrix for each in matrices for matrix, _ in each])
    return VaryingRows(Z, index, tuple(map(_grouping, varying, matrices)))
