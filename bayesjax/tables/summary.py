"""Arrays of results as long, labelled Arrow tables."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.engine.progress import showing_progress
from bayesjax.model.multilevel.bins import by_bin
from bayesjax.numerics.status import Status
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.levels import FactorLevels

ESTIMATES = ("mean", "sd", "lower", "upper", "p_positive")
_BEST = {"mean_error": 0, "sd_ratio": 1}
_STATUS_LABELS = [status.label for status in Status]


def status_labels(codes: np.ndarray) -> pa.Array:
    return pa.array(_STATUS_LABELS, pa.large_string()).take(codes)


def _furthest(values: np.ndarray, best: float) -> np.ndarray:
    return values[np.arange(len(values)), np.abs(values - best).argmax(1)]


@showing_progress("Summarising")
def summary_table(
    posterior: Any, groups: GroupKeys, terms: Sequence[str], level: float
) -> pa.Table:
    """A row for each group and parameter, with the coefficients first."""
    names, marginals = posterior.parameter_names(terms), list(posterior.blocks.values())
    checks = {name: posterior.checks[name] for name in posterior.method.columns}
    if posterior.family is None:  # these are of a model's unconstrained values, not of its terms
        checks |= {n: _furthest(checks[n], best) for n, best in _BEST.items() if n in checks}
    checks = {name: a if a.ndim == 1 else a[:, : len(names)] for name, a in checks.items()}
    parts = posterior.form.estimates(posterior, level) or estimates(marginals, level)
    return long_table(posterior, groups, names, marginals, parts, checks)


def effects_table(
    posterior: Any,
    groups: GroupKeys,
    by: Sequence[str],
    levels: FactorLevels,
    factor: int,
    level: float,
) -> pa.Table:
    """A row for each group, level of the factor and term."""
    group, own = levels.of_groups(groups, by)
    terms = posterior.own_prior.groupings[factor].terms
    values, index = np.empty((5, len(own), len(terms))), levels.index[own]
    for where, part in by_bin(posterior, posterior.shape):
        found, mine = part.effects(factor), np.isin(group, where)
        each = np.stack([found.mean, found.sd, *found.interval(level), found.sf(0.0)])
        values[:, mine] = each[:, np.searchsorted(where, group[mine]), index[mine]]
    row, term = np.divmod(np.arange(values[0].size), len(terms))
    columns = {"term": pa.array(terms, pa.large_string()).take(term)}
    columns |= dict(zip(ESTIMATES, values.reshape(5, -1), strict=True))
    columns["n"] = np.asarray(posterior.n).astype(np.int64)[group[row]]
    columns["status"] = status_labels(posterior.status[group[row]])
    keys = groups.take(group[row]).keys
    keys |= {name: a.take(own[row]) for name, a in levels.keys.keys.items() if name not in by}
    return after_keys(keys, columns)


def estimates(marginals: Sequence[Any], level: float) -> list[tuple]:
    """Each one's `ESTIMATES`."""
    with ThreadPoolExecutor(1) as pool:  # the tails take as long as all the rest
        tails = [pool.submit(each.sf, 0.0) for each in marginals]
        rest = [(each.mean, each.sd, *each.interval(level)) for each in marginals]
    return [(*own, tail.result()) for own, tail in zip(rest, tails, strict=True)]


def long_table(
    posterior: Any,
    groups: GroupKeys,
    terms: Sequence[str],
    marginals: Sequence[Any],
    parts: Sequence[tuple],
    diagnostics: Mapping[str, np.ndarray],
) -> pa.Table:
    """The marginals hold the terms between them, each with shape (groups,) or (groups, some).

    `parts` are their `estimates`.
    """
    group = np.repeat(np.arange(len(groups), dtype=np.int32), len(terms))
    term = np.tile(np.arange(len(terms), dtype=np.int32), len(groups))
    columns = {"term": pa.array(terms, pa.large_string()).take(term)}
    for name, *values in zip(ESTIMATES, *parts, strict=True):
        columns[name] = np.hstack([a.reshape(len(a), -1) for a in values]).ravel()
    columns["n"] = np.asarray(posterior.n).astype(np.int64)[group]
    columns["status"] = status_labels(posterior.status[group])
    for name, value in diagnostics.items():
        columns[name] = value[group] if value.ndim == 1 else value.ravel()
    if posterior.method.reaches_tails:
        scores = [-each.score(0.0).reshape(len(groups), -1) for each in marginals]
        columns["z_positive"] = np.hstack(scores).ravel()
    return after_keys(groups.take(group).keys, columns)


def keyed(groups: GroupKeys, columns: dict[str, Any]) -> pa.Table:
    """The columns after the keys, with any `status` in words."""
    columns = {n: status_labels(a) if n == "status" else a for n, a in columns.items()}
    return after_keys(groups.keys, columns)


def after_keys(keys: Mapping[str, Any], columns: dict[str, Any]) -> pa.Table:
    return pa.table(dict(zip(key_names(keys, columns), keys.values(), strict=True)) | columns)


def key_names(by: Collection[str], taken: Collection[str]) -> list[str]:
    """The key columns' names, with `by_` before any that a result column has too."""
    names = []
    for name in by:
        if name in taken:
            while name in taken or name in by:
                name = f"by_{name}"
        names.append(name)
    return names
