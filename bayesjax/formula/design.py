"""A formula with what it learnt from the fitted rows, and the matrix that it makes of a table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.formula import categories
from bayesjax.formula.evaluate import Evaluator, inputs, label_inputs, text_test
from bayesjax.formula.limits import check_memory, check_terms
from bayesjax.formula.syntax import Node, parse
from bayesjax.formula.terms import DOT, Formula, code_categories, parse_formula
from bayesjax.formula.transforms import Learnt
from bayesjax.reading.errors import InputError, quoted
from bayesjax.storage.schema import saved_as

# The matrix is stored by rows and made by columns, so it is filled in slices that stay in cache.
_SLICE_VALUES = 1 << 16
_LEAST_SLICE_ROWS = 2_048

# One factor's part in a column: its values, and for a category the level that gives a 1.
Part = tuple[np.ndarray, int | None]
Columns = tuple[np.ndarray, list[str]]  # a matrix, and its columns' names


@saved_as("design")
@dataclass(frozen=True)
class Design:
    """Plain data: `Design(**json.loads(json.dumps(dataclasses.asdict(design))))` is the same.

    The first table fills in the dicts; later tables only read them.

    Attributes:
        others: the columns that `.` in the formula stands for.
        kinds: whether each column read as numbers held a "number" or a "date".
        levels: of each factor that is a category, with the reference level first.
        learnt: each transform's centre, knots or recurrence.
        paired: whether the response is a binomial's `cbind(successes, failures)`.
        out_of: the column of trials, if the response is a binomial's proportion.
        sigma: the formula for log sigma, such as "~ x".
        ranks: None unless cutpoints take the intercept's place. Then it has the response's levels
            from lowest to highest, or nothing if they are to be learnt from its numbers.
    """

    text: str
    others: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)
    learnt: dict[str, Learnt] = field(default_factory=dict)
    paired: bool = False
    out_of: str | None = None
    sigma: str | None = None
    ranks: list[Any] | None = None

    @property
    def named_ranks(self) -> list[str]:
        """The `ranks` if they are texts. A response whose levels are numbers is read as numbers."""
        return [rank for rank in self.ranks or () if isinstance(rank, str)]

    @cached_property
    def formula(self) -> Formula:
        formula = parse_formula(self.text, self.others)
        if self.ranks is not None:  # categories are coded as if beside an intercept
            formula = replace(formula, terms=((), *filter(None, formula.terms)))
        if self.sigma is not None:
            own = parse_formula("sigma ~ " + self.sigma.rpartition("~")[2])
            if own.varying or own.offsets or DOT in parse(self.sigma.rpartition("~")[2]).walk():
                raise InputError(
                    "The formula for sigma takes named terms, and no offset, bar or `.`."
                )
            formula = replace(formula, sigma_terms=own.terms, ignored=formula.ignored + own.ignored)
        if self.paired:
            pair = parse(self.text).parts[0].parts
            trials = Node("chain", parts=pair, operators=("+",))
            return replace(formula, responses=pair[:1], many=False, trials=trials)
        return (
            formula if self.out_of is None else replace(formula, trials=Node("name", self.out_of))
        )

    def inputs(self) -> Iterator[tuple[str, bool]]:
        """Each column that the predictors read, and whether as labels."""
        for factor in self.formula.factors:
            if str(factor) not in self.levels:
                yield from inputs(factor)
            else:
                yield from label_inputs(categories.subject(factor))

    def spellings(self) -> dict[str, pa.Array]:
        """The levels and the texts that are tested for, by the column or expression they are of."""
        tested = defaultdict(list)
        parts = (
            part
            for node in (*self.formula.responses, *self.formula.factors)
            for part in node.walk()
        )
        for name, text in filter(None, map(text_test, parts)):
            tested[name].append(text)
        coded = (factor for factor in self.formula.factors if str(factor) in self.levels)
        found = {name: pa.array(texts) for name, texts in tested.items()}
        found |= {str(categories.subject(f)): pa.array(self.levels[str(f)]) for f in coded}
        return found | (
            {str(self.formula.responses[0]): pa.array(self.ranks)} if self.named_ranks else {}
        )

    def matrix(
        self, evaluator: Evaluator, groups: int
    ) -> tuple[np.ndarray, list[str], list[list[Columns]]]:
        """The (rows, k) matrix and its columns' names, and the same for each factor's bars.

        Incomplete rows hold anything.
        """
        values = {factor: self._values(factor, evaluator) for factor in self.formula.factors}
        coded = [factor for factor in values if str(factor) in self.levels]
        mean, sigma, *varying = (
            [
                [self._parts(factor, values[factor], full) for factor, full in block.items()]
                for block in code_categories(terms, coded)
            ]
            for terms in self.formula.term_lists
        )
        mean = mean[self.ranks is not None :]
        blocks, own = mean + sigma, sum(prod(map(len, block)) for block in mean)
        width = sum(prod(map(len, block)) for block in blocks)
        if not own:
            raise InputError(f"The formula {quoted(self.text, 200)} has no terms to fit.")
        check_terms(width)
        copies = len(self.formula.responses)
        check_memory(evaluator.columns.rows * copies, width, groups * copies)
        X, names = _matrix(blocks, evaluator.columns.rows)
        names[own:] = [f"sigma_{name}" for name in names[own:]]
        for name in names[:own] if sigma else ():
            if name.startswith("sigma_"):
                raise InputError(f"{quoted(name)} reads as a term for sigma. Rename the column.")
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"Two terms would be called {quoted(twice)}. Rename the column.")
        bars = (_matrix(each, evaluator.columns.rows) for each in varying)
        return X, names, [[next(bars) for _ in each.parts] for each in self.formula.varying]

    def learn_levels(self, factor: Node, values: pa.Array, counts: np.ndarray) -> list[str]:
        """Keep a category's levels, and return any notes about them."""
        self.levels[str(factor)] = categories.learn_levels(factor, values, counts)
        note = f"{quoted(factor)} has only one level, so it has no differences to estimate."
        return [note] * (len(self.levels[str(factor)]) == 1)

    def _values(self, factor: Node, evaluator: Evaluator) -> np.ndarray:
        if str(factor) not in self.levels:
            return evaluator.block(factor)
        labels = evaluator.labels(categories.subject(factor))
        if evaluator.fitting:
            counts = labels.counts(evaluator.complete)
            evaluator.columns.notes += self.learn_levels(factor, labels.values, counts)
        return categories.level_codes(factor, labels, self.levels[str(factor)], evaluator.complete)

    def _parts(self, factor: Node, values: np.ndarray, full: bool) -> list[tuple[str, Part]]:
        if str(factor) in self.levels:
            name, mark = categories.label(factor), "" if full else "T."
            levels = list(enumerate(self.levels[str(factor)]))[0 if full else 1 :]
            return [(f"{name}[{mark}{level}]", (values, code)) for code, level in levels]
        if values.ndim == 1:
            return [(str(factor), (values, None))]
        return [(f"{factor}[{j + 1}]", (column, None)) for j, column in enumerate(values.T)]


def _matrix(blocks: Sequence[Sequence[Sequence[tuple[str, Part]]]], rows: int) -> Columns:
    check_terms(sum(prod(map(len, block)) for block in blocks))
    # As in R, the first factor of an interaction varies fastest.
    columns = [each[::-1] for block in blocks for each in product(*block[::-1])]
    names = [":".join(name for name, _ in column) or "Intercept" for column in columns]
    return _multiply([[part for _, part in column] for column in columns], rows), names


def _multiply(columns: Sequence[Sequence[Part]], rows: int) -> np.ndarray:
    matrix = np.empty((rows, len(columns)))
    step = max(_SLICE_VALUES // max(len(columns), 1), _LEAST_SLICE_ROWS)
    with np.errstate(all="ignore"):
        for start in range(0, rows, step):
            here = slice(start, start + step)
            for out, parts in zip(matrix[here].T, columns, strict=True):
                factors = (v[here] if level is None else v[here] == level for v, level in parts)
                out[:] = next(factors, 1.0)
                for factor in factors:
                    out *= factor
    return matrix
