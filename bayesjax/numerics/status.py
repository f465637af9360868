"""The verdict that every problem carries."""

import sys
import warnings
from collections.abc import Callable, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from bayesjax.numerics.arrays import Array, is_traced, namespace


class Status(IntEnum):
    """Whether a problem's answer can be trusted. The integers are stable.

    Where several apply, the lowest code other than `OK` wins, except that `SEVERAL_MODES` and
    `POOR_POOLING` come straight after `PERFECT_FIT`: they cause the troubles that follow it.
    """

    OK = 0
    INVALID_PRIOR = 1
    INVALID_DATA = 2
    OUT_OF_SUPPORT = 3
    NO_DATA = 4
    TOO_FEW_ROWS = 5
    NO_MODE = 6
    PERFECT_FIT = 7
    COLLAPSED = 8
    DIVERGED = 9
    NOT_CONVERGED = 10
    LOW_ESS = 11
    POOR_APPROXIMATION = 12
    ILL_CONDITIONED = 13
    NOT_IDENTIFIED = 14
    UNKNOWN_GROUP = 15
    MISSING_INPUT = 16
    SEVERAL_MODES = 17
    POOR_POOLING = 18

    @classmethod
    def _missing_(cls, value: Any) -> Any:
        """One problem's status is an array with no axes, which Python 3.13 does not look up."""
        return (
            cls(value.item())
            if getattr(value, "shape", None) == () and hasattr(value, "item")
            else None
        )

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def remedy(self) -> str:
        return _REMEDIES[self]

    @property
    def usable(self) -> bool:
        """Whether a problem with this status has an answer at all."""
        return bool(is_usable(np.int32(self)))


# A remedy names a route only if that route never gives the status.
_REMEDIES = {
    Status.OK: "none needed",
    Status.INVALID_PRIOR: "give a finite mean, a positive definite precision and positive scales",
    Status.INVALID_DATA: "remove infinite or overflowing values and negative weights",
    Status.OUT_OF_SUPPORT: "check that the response suits the family: a whole count, an amount "
    "above 0, a share strictly between 0 and 1, or one of the fit's levels",
    Status.NO_DATA: "add rows without missing values, or use a proper prior",
    Status.TOO_FEW_ROWS: "add rows, drop terms, or use a proper prior",
    Status.NO_MODE: "the data leave a parameter unbounded, as under separation; use a proper prior",
    Status.PERFECT_FIT: "the noise cannot be estimated; add rows or use a proper prior on sigma",
    Status.COLLAPSED: "the particles are too close together; use MCMC",
    Status.DIVERGED: "use a tighter prior, another parametrisation, or smaller steps",
    Status.NOT_CONVERGED: "run for longer, or try another route or parametrisation",
    Status.LOW_ESS: "raise num_draws, or try another parametrisation",
    Status.POOR_APPROXIMATION: "the posterior is far from this route's shape; use MCMC",
    Status.ILL_CONDITIONED: "centre and scale the columns and the response, or use float64",
    Status.NOT_IDENTIFIED: "the data do not identify some terms; drop constant or repeated columns",
    Status.UNKNOWN_GROUP: "the fit never saw this group; fit it first",
    Status.MISSING_INPUT: "fill in the row's missing or invalid predictors",
    Status.SEVERAL_MODES: "the posterior has several modes, which this answer does not weigh; "
    "choose between them by a prior or a constraint, or look for outliers",
    Status.POOR_POOLING: "the population failed its check, or the group's own rows contradict it; "
    "fit such groups under a prior that is not pooled",
}


def is_usable(status: Array) -> Array:
    caveat = (status >= Status.PERFECT_FIT) & (status <= Status.NOT_IDENTIFIED)
    return (status == 0) | caveat | (status >= Status.SEVERAL_MODES)


def _place(status: Array) -> Array:
    """In the order of winning. Codes are stable, so later ones are fitted in between."""
    later = status - Status.MISSING_INPUT.value
    return namespace(status).where(later > 0, 4 * Status.PERFECT_FIT.value + later, 4 * status)


def worst(first: Array, second: Array) -> Array:
    """The status that wins."""
    wins = (first == 0) | ((second != 0) & (_place(second) < _place(first)))
    return namespace(first, second).where(wins, second, first)


def verdict(checks: dict[Status, Any]) -> Array:
    """The winning status among those whose condition holds."""
    xp = namespace(list(checks.values()))
    status = np.int32(Status.OK)
    for code in sorted(checks, key=lambda code: int(_place(code)), reverse=True):
        status = xp.where(checks[code], np.int32(code), status)
    return status


class StatusWarning(UserWarning):
    """Some problems in a batch are not ok."""


_NAMED = 3
_PACKAGE = str(Path(__file__).parents[1])


def warn_flagged(
    status: Array,
    describe: Callable[[int], str] | None = None,
    remedies: Mapping[Status, str] | None = None,
    examples: Mapping[Status, str] | None = None,
) -> None:
    """Give one warning for the whole batch, unless it is traced or all ok.

    `remedies` replace the usual ones, where the caller knows better. `examples` each point to a
    value that caused a status.
    """
    if is_traced(status) or not np.any(codes := np.asarray(status)):
        return

    def name(flat: int) -> str:
        if describe is not None:
            return describe(flat)
        index = tuple(map(int, np.unravel_index(flat, codes.shape)))
        return str(index) if len(index) > 1 else str(flat)

    lines = [f"{np.count_nonzero(codes):,} of {codes.size:,} problems are not ok:"]
    for code in np.unique(codes[codes != 0]):
        where = np.flatnonzero(codes == code)
        first = ", ".join(name(int(i)) for i in where[:_NAMED]) + ", ..." * (len(where) > _NAMED)
        remedy = (remedies or {}).get(Status(code), Status(code).remedy)
        lines.append(f"  {len(where):,} {Status(code).label} ({first}): {remedy}")
        if examples and code in examples:
            lines.append(f"    For example, {examples[code]}.")
    warnings.warn("\n".join(lines), StatusWarning, stacklevel=_caller_depth())


def _caller_depth() -> int:
    """The stack level of the first frame outside the package."""
    depth, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        depth, frame = depth + 1, frame.f_back
    return depth
