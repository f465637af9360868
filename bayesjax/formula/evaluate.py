"""The value of one factor of a formula on a table."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.formula import own
from bayesjax.formula.syntax import COMPARISONS, Node
from bayesjax.formula.transforms import FUNCTIONS, TRANSFORMS, Learnt
from bayesjax.formula.values import Values
from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import InputError, listed, quoted, suggestion
from bayesjax.reading.labels import Labels, as_text, encode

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


def text_test(node: Node) -> tuple[str, str] | None:
    """The column and the text of a test such as `kind == "red"`."""
    if node.operators not in (("==",), ("!=",)):
        return None
    values = {part.kind: part.value for part in node.parts}
    return (values["name"], values["text"]) if values.keys() == {"name", "text"} else None


def require_text(name: str, text: str, levels: list[str]) -> None:
    if text not in levels:
        raise InputError(f"Column {quoted(name)} has no {quoted(text)}, only {listed(levels)}.")


def inputs(node: Node) -> Iterator[tuple[str, bool]]:
    """Each column that an expression reads, and whether it reads it as labels."""
    if test := text_test(node):
        yield test[0], True
    elif node.kind == "name":
        yield node.value, False
    else:
        for part in node.parts:
            yield from inputs(part)


def label_inputs(node: Node) -> Iterator[tuple[str, bool]]:
    """`inputs`, for a column or an expression whose values are taken as names."""
    return iter([(node.value, True)]) if node.kind == "name" else inputs(node)


@contextmanager
def _explaining(node: Node) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot work out {quoted(node)}: {error}.") from error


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

    def labels(self, node: Node) -> Labels:
        """A column, or an expression's numbers, as names."""
        if node.kind == "name":
            return self.columns.labels(node.value)
        return encode(pa.array(self.column(node))).sorted()

    def transforms(self, node: Node) -> Iterator[Node]:
        """The calls in an expression that have yet to learn, innermost first."""
        for part in node.parts:
            yield from self.transforms(part)
        learns = node.kind == "call" and node.value.removeprefix("np.") in TRANSFORMS
        if learns and node.value not in self.functions and str(node) not in self.learnt:
            yield node

    def subject(self, node: Node) -> np.ndarray:
        """The values that a transform learns from."""
        with _explaining(node):
            x = self._bound(node)[0]
        return x[self.complete & np.isfinite(x)]

    def learn(self, node: Node, values: Values) -> None:
        with _explaining(node):
            if not values.count:
                raise ValueError("it has no finite value")
            transform = TRANSFORMS[node.value.removeprefix("np.")]
            self.learnt[str(node)] = transform.learn(values, **self._bound(node)[1])

    def try_functions(self, expression: Node) -> None:
        """Check the caller's own functions, where these rows are only some of the first table."""
        for node in expression.walk():
            if node.kind == "call" and node.value in self.functions:
                with np.errstate(all="ignore"):
                    self._own(node, check=True)

    def _own(self, node: Node, check: bool) -> Any:
        name = node.value if node.value in self.functions else node.value.removeprefix("np.")
        on_rows = partial(own.call, self.functions[name], *self._arguments(node))
        result = on_rows()
        if check:
            own.require_row_by_row(node, result, on_rows, self.complete)
        return result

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
        if test := text_test(node):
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
        if self.fitting:
            require_text(name, text, levels)
        return labels.codes == (levels.index(text) if text in levels else len(levels))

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
        if name in self.functions:
            return self._own(node, self.fitting)
        if name in TRANSFORMS and str(node) not in self.learnt:
            self.learn(node, Values.of(self.subject(node)))
        with _explaining(node):
            if name in TRANSFORMS:
                return TRANSFORMS[name].apply(self._bound(node)[0], **self.learnt[str(node)])
            arguments, keywords = self._arguments(node)
            inspect.signature(FUNCTIONS[name]).bind(*arguments, **keywords)
            return FUNCTIONS[name](*arguments, **keywords)

    def _arguments(self, node: Node) -> tuple[list[Any], dict[str, Any]]:
        arguments = [self._value(part) for part in node.parts if part.kind != "keyword"]
        keywords = {p.value: self._value(p.parts[0]) for p in node.parts if p.kind == "keyword"}
        return arguments, keywords

    def _bound(self, node: Node) -> tuple[np.ndarray, dict[str, Any]]:
        """A transform's column, and its settings by name."""
        arguments, keywords = self._arguments(node)
        signature = inspect.signature(TRANSFORMS[node.value.removeprefix("np.")].learn)
        settings = signature.bind(*arguments, **keywords).arguments
        x = settings.pop("x")
        if np.shape(x) != self.complete.shape:
            raise ValueError("its first argument must be one column")
        return np.asarray(x, np.float64), settings
