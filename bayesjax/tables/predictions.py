"""A table's predictions: their columns and their scale."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.families.shared import LocationScale
from bayesjax.fitting.groups import forecast, predict_groups
from bayesjax.formula.syntax import Node
from bayesjax.numerics.status import Status
from bayesjax.reading.chunks import each_chunk
from bayesjax.reading.errors import InputError, quoted, warn
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import Source
from bayesjax.reduce.rows import Rows
from bayesjax.results.marginals import tail_probability
from bayesjax.tables.rows import TableArrays, later_rows
from bayesjax.tables.streaming.reduction import MAX_NOTES
from bayesjax.tables.summary import after_keys, status_labels
from bayesjax.tables.timing import latest_before

Keep = str | Sequence[str]
CHUNK_VALUES = 2**22  # of the design, predicted at a time from a file
COLUMNS = "mean", "lower", "upper", "aleatoric_sd", "epistemic_sd", "mean_lower", "mean_upper"
# What a transform keeps: quantiles. Under symmetric noise the line is the median.
UNDONE = {"mean": "median", "lower": "lower", "upper": "upper"}
UNDONE |= {"mean_lower": "median_lower", "mean_upper": "median_upper"}
INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": partial(np.power, 10.0),
    "log1p": np.expm1,
    "sqrt": lambda x: np.maximum(x, 0) ** 2,
}


def names_of(keep: Keep | None) -> list[str]:
    names = [keep] if isinstance(keep, str) else list(keep or ())
    if not all(isinstance(name, str) for name in names):
        raise InputError("keep takes names of columns, not values.")
    return list(dict.fromkeys(names))


def after_kept(
    source: Source, keep: Sequence[str], columns: dict[str, Any], each: int = 1
) -> pa.Table:
    """The table's own columns as they were, each row `each` times, and then the `columns`."""
    kept = {name: source.fetch(source.position(name)) for name in keep}
    if each > 1:
        kept = {name: a.take(np.arange(source.rows).repeat(each)) for name, a in kept.items()}
    return after_keys(kept, columns)


def predicted_rows(
    fit: Any, data: Any, options: ReadOptions, read: Callable[..., dict], response: bool
) -> tuple[TableArrays, dict[str, np.ndarray]]:
    """Over time, a row is predicted from its series' last posterior at an earlier time."""
    timing = fit.spec.timing
    known = {n: v for n, v in fit.keys.keys.items() if not timing or n != timing.column}
    known = {name: values.unique() for name, values in known.items()} if timing else known
    rows = later_rows(fit.spec, known, data, options, response=response)
    if timing is None:
        codes = rows.codes_among(fit.keys)
    else:
        codes, seen = latest_before(
            fit.keys, timing.column, rows.groups, rows.codes, rows.times.values
        )
    new = Rows(rows.X, rows.y if response else None, **rows.extras)
    columns = predict_groups(fit.posterior, new, codes, read, rows.complete)
    if timing is not None:
        columns["status"][seen & (columns["status"] == Status.UNKNOWN_GROUP)] = Status.NO_DATA
    columns["status"][~rows.complete] = Status.MISSING_INPUT
    return rows, columns


def response_names(fit: Any, count: int) -> dict[str, pa.Array]:
    formula = fit.spec.design.formula
    names = pa.array(list(map(str, formula.responses)), pa.large_string())
    return {"response": names.take(np.arange(count) % len(names))} if formula.many else {}


def _inverse(response: Node, fit: Any) -> Callable[[np.ndarray], np.ndarray]:
    if response.kind == "name":
        return np.asarray
    ours = (
        response.value in INVERSES.keys() - fit.spec.functions.keys() and len(response.parts) == 1
    )
    if not (ours and isinstance(fit.posterior.family, LocationScale)):
        raise InputError(
            f"scale='response' cannot undo {quoted(response)}. It undoes {', '.join(INVERSES)}, "
            "under Gaussian or Student-t noise."
        )
    return INVERSES[response.value]


@dataclass(frozen=True)
class Asked:
    level: float = 0.95
    keep: Keep | None = None
    scale: str = "model"


def predictions(
    fit: Any, data: Any, asked: Asked, options: ReadOptions
) -> Iterator[tuple[pa.Table, str, Any]]:
    """A chunk at a time, with the library and the index of `data`."""
    tail_probability(asked.level)
    if asked.scale not in ("model", "response"):
        raise InputError(f"scale must be 'model' or 'response', not {asked.scale!r}.")
    responses, keep = fit.spec.design.formula.responses, names_of(asked.keep)
    undoes = asked.scale == "response" and any(node.kind != "name" for node in responses)
    inverses = [_inverse(node, fit) for node in responses] if undoes else []

    def read(pred: Any, rows: Rows) -> dict[str, Any]:
        line = zip(COLUMNS[-2:], pred.mean_interval(asked.level), strict=True)
        return forecast(asked.level, pred, rows) | dict(line)

    wanted, said = list(dict.fromkeys([*fit.spec.wanted(False), *keep])), set()  # type: ignore[var-annotated]
    size = max(CHUNK_VALUES // ((len(fit.terms) + len(COLUMNS)) * len(responses)), 1)
    for source in each_chunk(data, wanted, fit.spec.inherited(options), size):
        list(map(source.position, keep))
        rows, found = predicted_rows(fit, source, options, read, response=False)
        warn([note for note in rows.notes if note not in said][: max(MAX_NOTES - len(said), 0)])
        said.update(rows.notes)
        columns = (
            {new: found[old] for old, new in UNDONE.items()}
            if undoes
            else {n: found[n] for n in COLUMNS}
        )
        with np.errstate(over="ignore"):
            for (j, inverse), values in product(enumerate(inverses), columns.values()):
                values[j :: len(inverses)] = inverse(values[j :: len(inverses)])
        columns = response_names(fit, len(rows.codes)) | columns
        columns["status"] = status_labels(found["status"])
        yield after_kept(source, keep, columns, len(responses)), rows.library, rows.index
