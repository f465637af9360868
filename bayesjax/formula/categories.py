"""Factors that are categories: their levels when fitting, and their codes ever after."""

from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.formula.limits import IDENTIFIER_LEVELS, MAX_LEVELS
from bayesjax.formula.syntax import Node
from bayesjax.formula.terms import Formula, spanned
from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import InputError, listed, quoted, row_name, suggestion
from bayesjax.reading.keys import of_one_type
from bayesjax.reading.labels import Labels, as_text


class UnseenLevels(InputError):
    """Its `args` are the message, the factor and all its values that the fit never saw."""

    def __str__(self) -> str:
        return self.args[0]


def is_category(factor: Node, columns: Columns) -> bool:
    if factor.kind != "name":
        return factor.value == "C"
    if columns.is_numeric_text(factor.value) and not np.isnan(columns.numbers(factor.value)).all():
        raise InputError(
            f"Column {quoted(factor)} holds numbers as text. Write I({factor}) to use them as "
            f"numbers, or C({factor}) as a category."
        )
    return columns.kind(factor.value) == "category"


def require_margins(formula: Formula, coded: list[Node], columns: Columns) -> None:
    """Refuse a true-or-false column wherever 1 and 0 give another model than a category would."""
    truths = [f for f in formula.factors if f.kind == "name" and columns.is_truth(f.value)]
    for truth, terms in product(truths, formula.term_lists):
        if spanned(terms, [*coded, truth]) != spanned(terms, coded):
            name = truth.value if truth.value.isidentifier() else f"`{truth}`"
            raise InputError(
                f"Column {quoted(truth)} is true or false, and this formula can mean two models. "
                f"Write C({name}) for a category, as R and statsmodels take it, "
                f"or I({name}) for the numbers 1 and 0."
            )


def subject(factor: Node) -> Node:
    """What a category is made of: `x` in `x`, `C(x)` and `C(x, ref="a")`."""
    if factor.kind == "name":
        return factor
    kinds = [part.value if part.kind == "keyword" else "" for part in factor.parts]
    if kinds not in ([""], ["", "ref"]):
        raise InputError(f"Cannot read {quoted(factor)}. Write C(column) or C(column, ref='a').")
    return factor.parts[0]


def label(factor: Node) -> str:
    """The category's name in results, which leaves out its settings."""
    return factor.value if factor.kind == "name" else f"C({subject(factor)})"


def learn_levels(factor: Node, values: pa.Array, counts: np.ndarray) -> list[str]:
    """The values that the fitted rows have, by these counts, with the reference level first."""
    check_level_count(factor, counts)
    size, name = np.count_nonzero(counts), quoted(subject(factor))
    if factor.kind == "name" and size >= IDENTIFIER_LEVELS and 2 * size > counts.sum():
        raise InputError(
            f"Column {name} has {size:,} different values in {counts.sum():,} rows, as an "
            f"identifier does. Leave it out, or write C({factor}) if it is a category."
        )
    levels = as_text(values).filter(counts > 0).to_pylist()
    if len(factor.parts) < 2:
        return levels
    given = factor.parts[1].parts[0]
    reference = given.value if given.kind == "text" else str(given)
    if reference not in levels:
        raise InputError(f"Column {name} has no {quoted(reference)}, only {listed(levels)}.")
    return [reference, *(level for level in levels if level != reference)]


def check_level_count(factor: Node, counts: np.ndarray) -> None:
    size = np.count_nonzero(counts)
    name = quoted(subject(factor))
    if size > MAX_LEVELS:
        raise InputError(
            f"Column {name} has {size:,} different values, and a category may have {MAX_LEVELS:,}. "
            "If it identifies the groups, name it as `by` instead of in the formula."
        )


def level_codes(
    factor: Node,
    labels: Labels,
    levels: list[str],
    complete: np.ndarray,
    remedy: str = "fit again on data that has this value",
) -> np.ndarray:
    """Each row's place among `levels`."""
    known, text = of_one_type(pa.array(levels, pa.large_string()), labels.values)
    places = pc.index_in(text, known).fill_null(-1).to_numpy()
    codes = labels.spread(places, -1)
    unseen = complete & (codes < 0)
    if unseen.any():
        row = int(unseen.argmax())
        value = text[int(labels.codes[row])].as_py()
        raise UnseenLevels(
            f"Column {quoted(subject(factor))}, {row_name(row)}: the fit never saw "
            f"{quoted(value)}.{suggestion(value, levels)} It knows {listed(levels)}. Remove such "
            f"rows, or {remedy}.",
            str(factor),
            text.take(np.unique(labels.codes[unseen])).to_pylist(),
        )
    return codes
