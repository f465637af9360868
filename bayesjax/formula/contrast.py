"""Text such as `a - 2 * b` as weights on a fit's terms."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from bayesjax.formula.syntax import Node, parse
from bayesjax.reading.errors import InputError, listed, quoted, suggestion


def contrast_weights(contrast: str | Mapping[str, float], terms: Sequence[str]) -> np.ndarray:
    """The k weights of a sum of terms, as text or as a dict by term, and then its constant."""
    if isinstance(contrast, Mapping):
        each = (w * _unit(name, terms) for name, w in contrast.items())
        return sum(each, np.zeros(len(terms) + 1))
    # A term's name may hold signs and brackets, so each is put in backticks before parsing.
    names = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    marked = re.sub(
        rf"`[^`]*`|(?<![\w.])(?:{names})(?![\w.\[(:])|[^\W\d][\w.]*\[[^\]]*\]",
        lambda match: f"`{match[0].strip('`')}`",
        contrast,
    )
    with np.errstate(all="ignore"):
        weights = _linear(parse(marked), terms)
    if weights.ndim == 0 or not np.isfinite(weights).all():
        raise _not_linear(contrast)
    return weights


def _unit(name: str, terms: Sequence[str]) -> np.ndarray:
    if name not in terms:
        raise InputError(
            f"There is no term {quoted(name)}.{suggestion(name, terms)} "
            f"The terms are {listed(terms)}."
        )
    return np.array([*(term == name for term in terms), 0], np.float64)


def _not_linear(contrast: object) -> InputError:
    return InputError(
        f"{quoted(contrast)} is not a sum of terms times numbers, such as 'a - 2 * b + 1'."
    )


def _linear(node: Node, terms: Sequence[str]) -> np.ndarray:
    """A plain number as a scalar, and a combination of terms as a vector."""
    if node.kind == "number":
        return np.array(float(node.value))
    if node.kind not in ("group", "sign", "chain"):
        return _unit(str(node), terms)
    result = _linear(node.parts[0], terms)
    for operator, part in node.steps():
        other = _linear(part, terms)
        if operator in ("+", "-"):
            if result.ndim != other.ndim:
                one = np.arange(len(terms) + 1) == len(terms)
                result, other = (a if a.ndim else a * one for a in (result, other))
            result = result + other if operator == "+" else result - other
        elif operator == "*" and result.ndim + other.ndim < 2:
            result = result * other
        elif operator == "/" and other.ndim == 0:
            result = result / other
        else:
            raise _not_linear(node)
    return -result if node.value == "-" else result
