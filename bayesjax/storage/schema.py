"""What a saved fit holds, written down apart from the classes; docs/saving.md explains it.

A class says which kind it is saved as, and may call a field anything. A change to `SCHEMA` is a
change of format, and needs a new `VERSION` and a migration.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

VERSION = 3
SCHEMA = {
    "table_fit": "posterior terms rows spec groups library digests prior",
    "table_spec": "design by roles functions missing similar levels timing",
    "timing": "column window half_life",
    "design": "text others kinds levels learnt paired out_of sigma ranks",
    "factor_levels": "keys index",
    "row_counts": "read left_out missing",
    "group_keys": "keys",
    "posterior": "status form diagnostics method blocks family uses data prior learnt "
    "remainder seed",
    "model_fit": "posterior rows groups library shared whole missing similar",
    "model_posterior": "status form diagnostics method blocks n facts",
    "model_facts": "model arguments observed by_row",
    "least_squares": "status n coef",
    "proportions": "status successes trials prior learn",
    "outcome": "form checks status",
    "closed_form": "coef running",
    "mixture": "coef sigma",
    "normal": "mean basis",
    "samples": "values diverging mean sd table cov walked matched",
    "tabulated": "mean sd knots zero_score df joint later",
    "skewed": "shares mean basis cumulants",
    "weighted": "frame points weights diverging",
    "affine": "base basis",
    "shelf": "slot stock",
    "stock": "items",
    "student": "loc unit scale df",
    "beta": "alphas betas",
    "learnt_beta": "",
    "block": "name shape constraint labels reported",
    "factor": "x y constant n count log_weight valid",
    "remainder": "triangle tallies",
    "problem_summary": "n span prior_shape",
    "multilevel_summary": "n span prior_shape levels",
    "levels": "units sites rows stand_ins structure",
    "binned": "bin slot stock",
    "bins": "parts",
    "multilevel_units": "base root axes",
    "multilevel_shape": "groupings levels centres free bounded others",
    "grouping": "name terms sets",
    "sites": "own cross_x cross_y within_x within_y",
    "stand_ins": "weights response centre",
    "rows": "X y weights offset trials varying",
    "varying_rows": "Z index groupings levels",
    "solution": "coef root rss log_det null slack lengths",
    "running": "solved prior age log_evidence",
    "solved": "mix kept lengths unit identified rank log_det condition extreme "
    "coef rss total terms finite",
    "prior_rows": "x y df scale log_det valid",
    "seed": "words",
    "conjugate": "mean precision df scale root precision_axes",
    "independent": "coef blocks columns",
    "joint_normal": "loc mixing",
    "known_noise": "coef sigma is_proper",
    "population": "means roots dfs scales shares terms settled is_own",
    "moderated": "df scale",
    "dispersion_trend": "mean_count trend scale",
    # Any other of these three is saved by its name and its constructor's arguments.
    "family": "name settings",
    "prior": "name settings",
    "route": "name settings",
}
T = TypeVar("T", bound=type)


@dataclass(frozen=True)
class Record:
    """Stored data, before any class has been given it."""

    kind: str
    fields: dict[str, Any]


# For each kind, its class and the attribute that holds each field.
CLASSES: dict[str, tuple[type, dict[str, str]]] = {}


def saved_as(kind: str, **attributes: str) -> Callable[[T], T]:
    """`attributes` names those that are not called as their fields are."""

    def bind(cls: T) -> T:
        CLASSES[kind] = cls, {field: attributes.get(field, field) for field in SCHEMA[kind].split()}
        return cls

    return bind
