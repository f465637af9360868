"""The functions that a formula may call.

A transform learns from the fitted rows. What it learns is plain lists and numbers, and is applied
unchanged to every later table.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from bayesjax.formula.limits import MAX_TERMS
from bayesjax.formula.values import Values

Learnt = dict[str, Any]
# Past this, rounding swamps a polynomial's terms, and a spline's take minutes to work out.
MAX_DEGREE = 30


def _date(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def _of_one(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A ufunc would take a second argument as the place to write its result."""
    return lambda x: function(x)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _of_one(getattr(np, name))
        for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "floor")
    },
    "I": lambda x: x,
    "minimum": lambda x, y: np.minimum(x, y),
    "maximum": lambda x, y: np.maximum(x, y),
    "date": _date,
}


class Transform(NamedTuple):
    learn: Callable[..., Learnt]  # (the finite values of the fitted rows, *settings)
    apply: Callable[..., np.ndarray]  # (values, **learnt) to one column or several


def _is_number(value: Any) -> bool:
    return not isinstance(value, str | list) and np.ndim(value) == 0


def _whole(name: str, value: Any, least: int, most: int = MAX_TERMS) -> int:
    if not _is_number(value) or not least <= value <= most or value % 1:
        raise ValueError(
            f"{name} must be a whole number, such as {name}={max(least, 3)}: the least is {least}, "
            f"and the limit is {most:,}"
        )
    return int(value)


def _learn_center(x: Values) -> Learnt:
    return {"mean": float(x.total(np.sum) / x.count), "sd": 1.0}


def _learn_scale(x: Values) -> Learnt:
    if x.range[0] == x.range[1]:
        raise ValueError("the column is constant")
    mean = _learn_center(x)["mean"]
    squares = x.total(lambda block: np.sum((block - mean) ** 2))
    return {"mean": mean, "sd": float(np.sqrt(squares / (x.count - 1)))}


def _standardise(x: np.ndarray, mean: float, sd: float) -> np.ndarray:
    return (x - mean) / sd


def _learn_poly(x: Values, degree: float = 1) -> Learnt:
    """The three-term recurrence of the polynomials that are orthonormal over the rows."""
    order = _whole("degree", degree, 1, MAX_DEGREE)
    if len(np.unique(np.concatenate(x.map(lambda block: np.unique(block)[: order + 1])))) <= order:
        raise ValueError("the degree must be less than the number of distinct values")
    shifts: list[float] = []
    norms = [float(np.sqrt(x.count))]
    for _ in range(order):
        shifts.append(float(x.total(lambda b: b @ _orthonormal(b, shifts, norms)[-1] ** 2)))
        squares = x.total(lambda b: np.sum(_orthonormal(b, shifts, [*norms, 1])[-1] ** 2))
        norms.append(float(np.sqrt(squares)))
    return {"shifts": shifts, "norms": norms}


def _orthonormal(x: np.ndarray, shifts: list[float], norms: list[float]) -> list[np.ndarray]:
    columns = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
    for j, shift in enumerate(shifts):
        columns.append(((x - shift) * columns[-1] - norms[j] * columns[-2]) / norms[j + 1])
    return columns[1:]


def _poly(x: np.ndarray, shifts: list[float], norms: list[float]) -> np.ndarray:
    return np.column_stack(_orthonormal(x, shifts, norms)[1:])


def _knots(x: Values, df: float | None, given: Sequence[float] | None, least: int) -> list[float]:
    """The ends of the data, and between them the given knots or evenly spaced quantiles.

    The spline has `least` terms, and one more for each inner knot.
    """
    inner = 0 if df is None else _whole("df", df, least) - least
    if given is None:
        knots = x.quantiles(np.linspace(0, 1, inner + 2))
    elif not isinstance(given, list) or not all(map(_is_number, given)):
        raise ValueError("knots must be a list of numbers, such as knots=[10, 20]")
    elif df is not None and inner != len(given):
        raise ValueError(f"these knots make df={least + len(given)}; give either df or knots")
    else:
        knots = np.array([x.range[0], *sorted(given), x.range[1]])
    if (np.diff(knots) <= 0).any():
        raise ValueError("its knots must differ and lie inside the data; lower df, or move them")
    return knots.tolist()


def _learn_bs(
    x: Values, df: float | None = None, knots: Sequence[float] | None = None, degree: float = 3
) -> Learnt:
    order = _whole("degree", degree, 1, MAX_DEGREE)
    return {"knots": _knots(x, df, knots, order), "degree": order}


def _bs(x: np.ndarray, knots: list[float], degree: int) -> np.ndarray:
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree)(x)


def _learn_ns(x: Values, df: float | None = None, knots: Sequence[float] | None = None) -> Learnt:
    return {"knots": _knots(x, df, knots, 1)}


def _ns(x: np.ndarray, knots: list[float]) -> np.ndarray:
    """Natural cubic splines, each 1 at its own knot and 0 at the rest; straight past the ends."""
    from scipy.interpolate import CubicSpline

    basis = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    inside = np.clip(x, knots[0], knots[-1])
    return basis(inside) + (x - inside)[:, None] * basis(inside, 1)


TRANSFORMS = {
    "center": Transform(_learn_center, _standardise),
    "scale": Transform(_learn_scale, _standardise),
    "poly": Transform(_learn_poly, _poly),
    "bs": Transform(_learn_bs, _bs),
    "ns": Transform(_learn_ns, _ns),
}
