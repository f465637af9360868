"""Several formulas weighed against each other in every group, and their averaged prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.engine.ragged import Piece
from bayesjax.fitting.groups import forecast, predict_groups, predicted_pieces
from bayesjax.numerics.pareto import MAX_PARETO_K
from bayesjax.numerics.special import BISECTIONS, bisect
from bayesjax.numerics.status import Status, worst
from bayesjax.reading.chunks import whole_table
from bayesjax.reading.errors import InputError, counted, listed, warn
from bayesjax.reading.frames import to_frame
from bayesjax.reading.options import read_options
from bayesjax.reduce.rows import Rows
from bayesjax.results.marginals import tail_probability
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.predictions import COLUMNS
from bayesjax.tables.result import TableFit
from bayesjax.tables.rows import later_rows
from bayesjax.tables.summary import keyed, status_labels

# Halvings of the gap between the formulas' own quantiles, which leave less than the draws' error.
SAMPLED_BISECTIONS = 8


@dataclass(frozen=True, repr=False, eq=False)
class ModelComparison:
    """What `compare_models` returns. The arrays are `(groups, formulas)`.

    Attributes:
        fits: each formula's `TableFit`, all on the same rows.
        pointwise: `(rows, formulas)`, each used row's log density given the other rows.
    """

    fits: dict[str, TableFit]
    keys: GroupKeys
    log_evidence: np.ndarray
    probability: np.ndarray
    codes: np.ndarray  # each used row's group
    pointwise: np.ndarray
    shapes: np.ndarray  # the Pareto k-hat of each of those

    @property
    def _first(self) -> TableFit:
        return next(iter(self.fits.values()))

    @property
    def _n(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.keys))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(self.codes, each, len(self.keys)) for each in values.T])

    @property
    def loo(self) -> np.ndarray:
        """The sum of `pointwise` over each group's rows; higher is better."""
        return np.where(self._n[:, None] > 0, self._sums(self.pointwise), np.nan)

    @property
    def loo_se(self) -> np.ndarray:
        gaps = self.pointwise - (self.loo / np.maximum(self._n, 1)[:, None])[self.codes]
        return np.where(self._n[:, None] > 1, np.sqrt(self._sums(gaps**2)), np.nan)

    @property
    def pareto_k(self) -> np.ndarray:
        """The largest among each group's rows. Above 0.7, `loo` cannot be trusted."""
        np.fmax.at(found := np.full(self.log_evidence.shape, np.nan), self.codes, self.shapes)
        return found + 0.0  # never -0

    def summary(self) -> Any:
        """A row for each group and formula.

        The columns are the `by` columns, `formula`, `log_evidence`, `probability`, `loo`, `n`,
        `status`, `loo_se` and `pareto_k`.
        """
        return to_frame(self.summary_table(), self._first.library)

    def summary_table(self) -> pa.Table:
        def status(fit: TableFit) -> np.ndarray:
            own = GroupKeys({name: self.keys.keys[name] for name in fit.keys.keys})
            return np.broadcast_to(fit.posterior.status[fit.keys.find(own)], len(self.keys))

        group, model = np.indices(self.log_evidence.shape).reshape(2, -1)
        columns = {
            "formula": pa.array(list(self.fits), pa.large_string()).take(model),
            "log_evidence": self.log_evidence.ravel(),
            "probability": self.probability.ravel(),
            "loo": self.loo.ravel(),
            "n": self._n[group],
            "status": np.column_stack(list(map(status, self.fits.values()))).ravel(),
            "loo_se": self.loo_se.ravel(),
            "pareto_k": self.pareto_k.ravel(),
        }
        return keyed(self.keys.take(group), columns)

    def overall_table(self) -> pa.Table:
        known = np.isfinite(self.pointwise).all(1)
        if (n := int(known.sum())) < 2:
            raise InputError("Fewer than two rows can be left out and predicted by every formula.")
        loo = (each := self.pointwise[known]).sum(0)
        gaps = each - each[:, [loo.argmax()]]
        columns = {"formula": list(self.fits), "loo": loo, "difference": gaps.sum(0)}
        columns |= {"se": gaps.std(0, ddof=1) * n**0.5, "n": np.full(len(loo), n)}
        columns["doubtful"] = np.sum(self.shapes[known] > MAX_PARETO_K, axis=0)
        return pa.table(columns).take(np.argsort(-loo, kind="stable"))

    def overall(self) -> Any:
        """A row for each formula, best first, over the `n` rows that all can predict.

        It has the total `loo`, its `difference` from the best with that difference's `se`, and how
        many rows' weights are `doubtful`.
        """
        return to_frame(self.overall_table(), self._first.library)

    @property
    def verdict(self) -> str:
        """`overall`, in words."""
        best, second, *_ = every = self.overall_table().to_pylist()
        near = [row["formula"] for row in every[1:] if -row["difference"] <= 2 * row["se"]]
        text = f"Over {counted(best['n'], 'row')}, {best['formula']!r} predicts best, ahead of "
        text += f"{second['formula']!r} by {-second['difference']:.1f} ± {second['se']:.1f} in loo."
        text += f" It cannot be told apart from {listed(near)}." * bool(near)
        if lost := len(self.pointwise) - best["n"]:
            text += f" That leaves out {counted(lost, 'row')} that some formula cannot predict."
        if doubtful := max(row["doubtful"] for row in every):
            text += (
                f" The scores of up to {counted(doubtful, 'row')} are doubtful, by Pareto k-hat."
            )
        return text

    def predict(self, data: Any, level: float = 0.95, **reading: Any) -> Any:
        """As `TableFit.predict`, from the mixture of the formulas by their probabilities.

        The formulas' disagreement is part of `epistemic_sd`. A row is NaN, with a status, unless
        every formula that has any probability can predict it.
        """
        tail, options = tail_probability(level), read_options(reading, self.predict)
        if np.isnan(self.probability).all():
            raise InputError("These formulas have no probabilities to mix by. Predict from `fits`.")
        parts, cdfs = [], []
        data = whole_table(
            data, [n for f in self.fits.values() for n in f.spec.wanted(False)], options
        )
        for fit, probability in zip(self.fits.values(), self.probability.T, strict=True):
            rows = later_rows(fit.spec, fit.keys.keys, data, options, response=False)
            codes = rows.codes_among(fit.keys)
            new = Rows(rows.X, None, **rows.extras)
            found = predict_groups(fit.posterior, new, codes, partial(forecast, level))
            part = {name: found[name] for name in (*COLUMNS[:5], "status")}
            part["status"][~rows.complete] = Status.MISSING_INPUT
            part["weight"] = np.append(probability, np.nan)[codes]
            cdfs.append(partial(_cdf, list(predicted_pieces(fit.posterior, new, codes))))
            parts.append(part)
            warn(rows.notes)
        stacked = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
        status = reduce(worst, np.where(stacked["weight"] == 0, 0, stacked.pop("status")))
        columns = _mix(stacked, cdfs, tail, fit.posterior) | {"status": status_labels(status)}
        return to_frame(pa.table(columns), rows.library, rows.index)

    def __repr__(self) -> str:
        return f"ModelComparison({list(self.fits)}, {counted(len(self.keys), 'group')})"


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
