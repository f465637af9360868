"""The value of one factor of a formula on a table."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.tables.errors import InputError, listed, quoted, suggestion
from bayesjax.tables.formula.syntax import COMPARISONS, Node
from bayesjax.tables.formula.transforms import FUNCTIONS, TRANSFORMS, Learnt
from bayesjax.tables.reading.columns import Columns
from bayesjax.tables.reading.labels import as_text

Functions = Mapping[str, Callable[..., Any]]
_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def _text_test(node: Node) -> tuple[str, str] | None:
    """The column and the text of a test such as `kind == "red"`."""
    if node.operators not in (("==",), ("!=",)):
        return None
    values = {part.kind: part.value for part in node.parts}
    return (values["name"], values["text"]) if values.keys() == {"name", "text"} else None


def inputs(node: Node) -> Iterator[tuple[str, bool]]:
    """Each column that an expression reads, and whether it reads it as labels."""
    if test := _text_test(node):
        yield test[0], True
    elif node.kind == "name":
        yield node.value, False
    else:
        for part in node.parts:
            yield from inputs(part)


@dataclass
class Evaluator:
    """
    Attributes:
        complete: the rows with no missing value, which are those that transforms learn from.
        learnt: by each call's text; a transform that is not there learns, and is added.
        fitting: whether these are the first rows that the formula has met.
    """

    columns: Columns
    complete: np.ndarray
    learnt: dict[str, Learnt]
    functions: Functions
    fitting: bool

    def column(self, node: Node) -> np.ndarray:
        """An expression that must give one number a row."""
        values = self.block(node)
        if values.ndim > 1:
            raise InputError(f"{quoted(node)} gives several columns where one is needed.")
        return values

    def block(self, node: Node) -> np.ndarray:
        """An expression's values, with shape (rows,) or (rows, columns)."""
        with np.errstate(all="ignore"):
            value = self._value(node)
        if isinstance(value, str | list):
            raise InputError(f"{quoted(node)} is not a column. Put a column's name in backticks.")
        values = np.asarray(value, np.float64)
        if values.ndim == 0:
            return np.broadcast_to(values, self.columns.rows)
        if values.ndim > 2 or len(values) != self.columns.rows:
            raise InputError(f"{quoted(node)} must give a value a row, not shape {values.shape}.")
        return values

    def _value(self, node: Node) -> Any:
        match node.kind:
            case "name":
                return self.columns.numbers(node.value)
            case "number":
                return float(node.value)
            case "text":
                return node.value
            case "list":
                return [self._value(part) for part in node.parts]
            case "group":
                return self._value(node.parts[0])
            case "call":
                return self._call(node)
        if test := _text_test(node):
            return self._equals(*test) == (node.operators == ("==",))
        return self._arithmetic(node)

    def _arithmetic(self, node: Node) -> Any:
        operands = [self._value(part) for part in node.parts]
        if (
            node.kind == "keyword"
            or any(operator not in _OPERATORS for operator in node.operators)
            or any(isinstance(operand, str | list) or np.ndim(operand) > 1 for operand in operands)
        ):
            raise InputError(f"{quoted(node)} is not arithmetic on numbers or single columns.")
        if len(node.operators) > 1 and node.operators[0] in COMPARISONS:
            raise InputError(f"Write {quoted(node)} as a product of tests: (a < x) * (x < b).")
        result, *rest = (np.asarray(operand, np.float64) for operand in operands)
        for operator, operand in zip(node.operators, rest, strict=True):
            outcome = _OPERATORS[operator](result, operand)
            if operator in COMPARISONS:
                outcome = np.where(np.isnan(result) | np.isnan(operand), np.nan, outcome)
            result = outcome
        return -result if node.value == "-" else result

    def _equals(self, name: str, text: str) -> np.ndarray:
        labels = self.columns.labels(name)
        levels = as_text(labels.values).to_pylist()
        if text in levels:
            return labels.codes == levels.index(text)
        if self.fitting:
            raise InputError(f"Column {quoted(name)} has no {quoted(text)}, only {listed(levels)}.")
        return np.zeros(self.columns.rows, bool)

    def _call(self, node: Node) -> Any:
        name = node.value if node.value in self.functions else node.value.removeprefix("np.")
        known = [*self.functions, *FUNCTIONS, *TRANSFORMS]
        if name in ("C", "offset"):
            raise InputError(f"{quoted(node)} must be a term, not part of another expression.")
        if name not in known:
            raise InputError(
                f"There is no function {quoted(name)}.{suggestion(name, known)} A formula may "
                f"use C, offset, {', '.join(known)}; in Python, pass more as `functions`."
            )
        arguments = [self._value(part) for part in node.parts if part.kind != "keyword"]
        keywords = {p.value: self._value(p.parts[0]) for p in node.parts if p.kind == "keyword"}
        if name in self.functions:
            return self.functions[name](*arguments, **keywords)
        function = FUNCTIONS.get(name) or TRANSFORMS[name].learn
        try:
            inspect.signature(function).bind(*arguments, **keywords)
            if name in FUNCTIONS:
                return function(*arguments, **keywords)
            return self._transform(node, *arguments, **keywords)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"Cannot work out {quoted(node)}: {error}.") from error

    def _transform(self, node: Node, /, x: np.ndarray, *settings: Any, **named: Any) -> np.ndarray:
        transform = TRANSFORMS[node.value.removeprefix("np.")]
        if np.shape(x) != self.complete.shape:
            raise ValueError("its first argument must be one column")
        x = np.asarray(x, np.float64)
        if str(node) not in self.learnt:
            usable = x[self.complete & np.isfinite(x)]
            if not len(usable):
                raise ValueError("it has no finite value")
            self.learnt[str(node)] = transform.learn(usable, *settings, **named)
        return transform.apply(x, **self.learnt[str(node)])
