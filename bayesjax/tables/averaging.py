"""Several formulas weighed against each other in every group, and their averaged prediction."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import stdtr, stdtrit

from bayesjax.fitting.groups import predict_groups
from bayesjax.numerics.special import bisect
from bayesjax.numerics.status import Status, worst
from bayesjax.reading.chunks import whole_table
from bayesjax.reading.errors import counted, warn
from bayesjax.reading.frames import to_frame
from bayesjax.reading.options import read_options
from bayesjax.results.marginals import tail_probability
from bayesjax.tables.result import TableFit
from bayesjax.tables.rows import later_rows
from bayesjax.tables.summary import key_names, status_labels


@dataclass(frozen=True, repr=False, eq=False)
class ModelComparison:
    """What `compare_models` returns. The arrays are `(groups, formulas)`.

    Attributes:
        fits: each formula's `TableFit`, all on the same rows.
        loo: the sum of each row's log density given the group's other rows; higher is better.
    """

    fits: dict[str, TableFit]
    log_evidence: np.ndarray
    probability: np.ndarray
    loo: np.ndarray

    @property
    def _first(self) -> TableFit:
        return next(iter(self.fits.values()))

    def summary(self) -> Any:
        """A row for each group and formula.

        The columns are the `by` columns, `formula`, `log_evidence`, `probability`, `loo`, `n` and
        `status`.
        """
        keys, posteriors = self._first.keys, [fit.posterior for fit in self.fits.values()]
        group, model = np.indices(self.loo.shape).reshape(2, -1)
        columns = {
            "formula": pa.array(list(self.fits), pa.large_string()).take(model),
            "log_evidence": self.log_evidence.ravel(),
            "probability": self.probability.ravel(),
            "loo": self.loo.ravel(),
            "n": posteriors[0].n.astype(np.int64)[group],
            "status": status_labels(np.column_stack([p.status for p in posteriors]).ravel()),
        }
        named = zip(key_names(keys.keys, columns), keys.take(group).keys.values(), strict=True)
        return to_frame(pa.table(dict(named) | columns), self._first.library)

    def predict(self, data: Any, level: float = 0.95, **reading: Any) -> Any:
        """As `TableFit.predict`, from the mixture of the formulas by their probabilities.

        The formulas' disagreement is part of `epistemic_sd`. A row is NaN, with a status, unless
        every formula that has any probability can predict it.
        """
        tail, options, parts = tail_probability(level), read_options(reading, self.predict), []
        data = whole_table(
            data, [n for f in self.fits.values() for n in f.spec.wanted(False)], options
        )
        for fit, probability in zip(self.fits.values(), self.probability.T, strict=True):
            rows = later_rows(fit.spec, fit.keys.keys, data, options, response=False)
            codes = rows.codes_among(fit.keys)
            part = predict_groups(fit.posterior, rows.X, codes, level, **rows.extras)
            part["status"][~rows.complete] = Status.MISSING_INPUT
            part["weight"] = np.append(probability, np.nan)[codes]
            part["df"] = fit.posterior.coef.marginal.df[codes, 0]
            parts.append(part)
            warn(rows.notes)
        stacked = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
        status = reduce(worst, np.where(stacked["weight"] == 0, 0, stacked.pop("status")))
        columns = _mix(stacked, tail) | {"status": status_labels(status)}
        return to_frame(pa.table(columns), rows.library, rows.index)

    def __repr__(self) -> str:
        return f"ModelComparison({list(self.fits)}, {counted(len(self._first), 'group')})"


def _mix(parts: dict[str, np.ndarray], tail: float) -> dict[str, np.ndarray]:
    """Moments and quantiles of a mixture of Student-t's, each given as `(formulas, rows)`."""
    weight, centre, df = parts["weight"], parts["mean"], parts["df"]
    width = (parts["upper"] - centre) / stdtrit(df, 1 - tail)

    def average(values: np.ndarray) -> np.ndarray:
        return np.sum(weight * np.where(weight == 0, 0, values), axis=0)

    def quantile(q: float, each: np.ndarray) -> np.ndarray:
        low, high = np.fmin.reduce(each), np.fmax.reduce(each)
        found = bisect(lambda x: average(stdtr(df, (x - centre) / width)), q, low, high)
        return np.where(np.isnan(average(each)), np.nan, found)

    mean = average(centre)
    return {
        "mean": mean,
        "lower": quantile(tail, parts["lower"]),
        "upper": quantile(1 - tail, parts["upper"]),
        "aleatoric_sd": np.sqrt(average(parts["aleatoric_sd"] ** 2)),
        "epistemic_sd": np.sqrt(average(parts["epistemic_sd"] ** 2 + (centre - mean) ** 2)),
    }
