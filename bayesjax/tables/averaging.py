"""Several formulas weighed against each other in every group, and their averaged prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.engine.ragged import Piece
from bayesjax.fitting.groups import predict_groups, predicted_pieces
from bayesjax.numerics.special import BISECTIONS, bisect
from bayesjax.numerics.status import Status, worst
from bayesjax.reading.chunks import whole_table
from bayesjax.reading.errors import counted, warn
from bayesjax.reading.frames import to_frame
from bayesjax.reading.options import read_options
from bayesjax.reduce.rows import Rows
from bayesjax.results.marginals import tail_probability
from bayesjax.tables.result import TableFit
from bayesjax.tables.rows import later_rows
from bayesjax.tables.summary import key_names, status_labels

# Halvings of the gap between the formulas' own quantiles, which leave less than the draws' error.
SAMPLED_BISECTIONS = 8


@dataclass(frozen=True, repr=False, eq=False)
class ModelComparison:
    """What `compare_models` returns. The arrays are `(groups, formulas)`.

    Attributes:
        fits: each formula's `TableFit`, all on the same rows.
        loo: the sum of each row's log density given the group's other rows; higher is better.
        pareto_k: the largest among the group's rows. Above 0.7, `loo` cannot be trusted.
    """

    fits: dict[str, TableFit]
    log_evidence: np.ndarray
    probability: np.ndarray
    loo: np.ndarray
    loo_se: np.ndarray
    pareto_k: np.ndarray

    @property
    def _first(self) -> TableFit:
        return next(iter(self.fits.values()))

    def summary(self) -> Any:
        """A row for each group and formula.

        The columns are the `by` columns, `formula`, `log_evidence`, `probability`, `loo`, `n`,
        `status`, `loo_se` and `pareto_k`.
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
            "loo_se": self.loo_se.ravel(),
            "pareto_k": self.pareto_k.ravel(),
        }
        named = zip(key_names(keys.keys, columns), keys.take(group).keys.values(), strict=True)
        return to_frame(pa.table(dict(named) | columns), self._first.library)

    def predict(self, data: Any, level: float = 0.95, **reading: Any) -> Any:
        """As `TableFit.predict`, from the mixture of the formulas by their probabilities.

        The formulas' disagreement is part of `epistemic_sd`. A row is NaN, with a status, unless
        every formula that has any probability can predict it.
        """
        tail, options = tail_probability(level), read_options(reading, self.predict)
        parts, cdfs = [], []
        data = whole_table(
            data, [n for f in self.fits.values() for n in f.spec.wanted(False)], options
        )
        for fit, probability in zip(self.fits.values(), self.probability.T, strict=True):
            rows = later_rows(fit.spec, fit.keys.keys, data, options, response=False)
            codes = rows.codes_among(fit.keys)
            part = predict_groups(fit.posterior, rows.X, codes, level, **rows.extras)
            part["status"][~rows.complete] = Status.MISSING_INPUT
            part["weight"] = np.append(probability, np.nan)[codes]
            new = Rows(rows.X, None, **rows.extras)
            cdfs.append(partial(_cdf, list(predicted_pieces(fit.posterior, new, codes))))
            parts.append(part)
            warn(rows.notes)
        stacked = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
        status = reduce(worst, np.where(stacked["weight"] == 0, 0, stacked.pop("status")))
        columns = _mix(stacked, cdfs, tail, fit.posterior) | {"status": status_labels(status)}
        return to_frame(pa.table(columns), rows.library, rows.index)

    def __repr__(self) -> str:
        return f"ModelComparison({list(self.fits)}, {counted(len(self._first), 'group')})"


def _cdf(pieces: list[tuple[Piece, Any]], x: np.ndarray) -> np.ndarray:
    found = np.full(len(x), np.nan)
    for piece, pred in pieces:
        found[piece.rows[piece.real]] = pred.cdf(piece.gather(x))[piece.real]
    return found


def _mix(
    parts: dict[str, np.ndarray], cdfs: Sequence[Callable[..., np.ndarray]], tail: float, post: Any
) -> dict[str, np.ndarray]:
    """Moments and quantiles of the mixture, from each formula's as `(formulas, rows)`."""
    weight, centre = parts["weight"], parts["mean"]

    def average(values: np.ndarray) -> np.ndarray:
        return np.sum(weight * np.where(weight == 0, 0, values), axis=0)

    def quantile(q: float, each: np.ndarray) -> np.ndarray:
        low, high = np.fmin.reduce(each), np.fmax.reduce(each)
        steps = BISECTIONS if post.method.is_exact else SAMPLED_BISECTIONS
        whole = np.floor if post.family.discrete else np.asarray
        if post.family.discrete:  # the answer is the first count above `low - 1` that reaches q
            low, steps = low - 1, int(np.nanmax(high - low + 1, initial=1)).bit_length()
        found = whole(
            bisect(lambda x: average(np.stack([f(whole(x)) for f in cdfs])), q, low, high, steps)
        )
        return np.where(np.isnan(average(each)), np.nan, found)

    mean = average(centre)
    return {
        "mean": mean,
        "lower": quantile(tail, parts["lower"]),
        "upper": quantile(1 - tail, parts["upper"]),
        "aleatoric_sd": np.sqrt(average(parts["aleatoric_sd"] ** 2)),
        "epistemic_sd": np.sqrt(average(parts["epistemic_sd"] ** 2 + (centre - mean) ** 2)),
    }
