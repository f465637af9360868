"""How well a fit predicts rows whose responses are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.numerics.status import Status, worst
from bayesjax.reading.chunks import whole_table
from bayesjax.reading.errors import counted, warn
from bayesjax.reading.frames import to_frame
from bayesjax.reading.options import ReadOptions
from bayesjax.reduce.rows import Rows
from bayesjax.results.marginals import tail_probability
from bayesjax.tables.predictions import Keep, after_kept, names_of, predicted_rows, response_names
from bayesjax.tables.summary import keyed, status_labels


@dataclass(frozen=True, repr=False, eq=False)
class Score:
    """What `TableFit.score` returns.

    Attributes:
        overall: `n` rows scored and `unscored`; their mean `log_score` and its `se`; the `rmse`;
            and the intervals' `coverage`.
    """

    overall: dict[str, float]
    group_table: pa.Table
    row_table: pa.Table
    library: str
    index: Any

    def summary(self) -> Any:
        """A row for each group of the data: its keys, the figures of `overall`, and `status`."""
        return to_frame(self.group_table, self.library)

    def rows(self) -> Any:
        """Each row's `log_score`, `error`, whether it is `covered`, and `status`, in order."""
        return to_frame(self.row_table, self.library, self.index)

    def __repr__(self) -> str:
        n, unscored, log_score, se, rmse, coverage = self.overall.values()
        return (
            f"Scored {counted(int(n), 'row')}, and could not score {int(unscored):,}. The mean log "
            f"score is {log_score:.4g} ± {se:.2g}, the RMSE {rmse:.4g} "
            f"and the coverage {coverage:.1%}."
        )


def _figures(codes: np.ndarray, count: int, weights: np.ndarray, each: dict) -> dict[str, Any]:
    scored = (codes >= 0) & ~np.isnan(each["log_score"])
    at, weights = codes[scored], weights[scored]
    n, total = np.bincount(at, minlength=count), np.bincount(at, weights, count)
    unscored = np.bincount(codes[(codes >= 0) & ~scored], minlength=count)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(at, weights * values, count) / total

    with np.errstate(all="ignore"):
        log_score = mean(logs := each["log_score"][scored])
        se = np.sqrt(mean((logs - log_score[at]) ** 2) / (total - 1))
        rmse, coverage = np.sqrt(mean(each["error"][scored] ** 2)), mean(each["covered"][scored])
    found = {"n": n, "unscored": unscored, "log_score": log_score, "se": se}
    return found | {"rmse": rmse, "coverage": coverage}


def score(fit: Any, data: Any, level: float, keep: Keep | None, options: ReadOptions) -> Score:
    tail_probability(level)

    def read(pred: Any, rows: Rows) -> dict[str, Any]:
        (low, high), y = pred.interval(level), rows.y
        covered = np.where(np.isnan(low + y), np.nan, (low <= y) & (y <= high))
        return {"log_score": pred.log_prob(y), "error": y - pred.mean, "covered": covered}

    keep = names_of(keep)
    source = whole_table(data, [*fit.spec.wanted(True), *keep], fit.spec.inherited(options))
    rows, found = predicted_rows(fit, source, options, read, response=True)
    warn(rows.notes)
    status = np.where(np.isfinite(rows.y), found["status"], np.int32(Status.MISSING_INPUT))
    each = {
        n: np.where(np.isfinite(rows.y), found[n], np.nan)
        for n in ("log_score", "error", "covered")
    }
    # Where weights are not precisions, they count a row so many times.
    weights = None if fit.posterior.family.precisions else rows.extras.get("weights")
    weights = np.ones(len(status)) if weights is None else weights
    groups, scored = (
        _figures(rows.codes, len(rows.groups), weights, each),
        ~np.isnan(each["log_score"]),
    )
    groups["status"] = np.zeros(len(rows.groups), np.int32)
    # A group answers for its scored rows, or if it has none says why.
    counts = (rows.codes >= 0) & (scored | np.append(groups["n"] == 0, False)[rows.codes])
    for code in np.unique(status[counts]):
        at = rows.codes[counts & (status == code)]
        groups["status"][at] = worst(groups["status"][at], code)
    overall = {
        n: a[0].item() for n, a in _figures(np.zeros(len(status), int), 1, weights, each).items()
    }
    columns = response_names(fit, len(status)) | each | {"status": status_labels(status)}
    table = after_kept(source, keep, columns, len(fit.spec.design.formula.responses))
    return Score(overall, keyed(rows.groups, groups), table, rows.library, rows.index)
