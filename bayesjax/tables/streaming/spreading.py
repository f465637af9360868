"""Families with no factor on a cluster: each group's rows go to one worker, which fits it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bayesjax.engine import ragged
from bayesjax.fitting.groups import fit_groups
from bayesjax.fitting.stores import GroupedRows
from bayesjax.reading.errors import InputError
from bayesjax.storage.atomic import PathLike
from bayesjax.tables.streaming.cluster import Cluster
from bayesjax.tables.streaming.reduction import Reader, Reading, gather_rows, in_a_list, stacked

# Groups are dealt into at least this many shares, and into one for each part of the table.
MIN_SHARES, MAX_SHARES = 4, 256


def _deal(count: int, part: Reading | None) -> list[Reading | None]:
    """A part's rows for each share. A group's share depends on its key alone."""
    if part is None:
        return [None] * count
    part = stacked(part)
    share = (part.groups.hashes() % np.uint64(count)).astype(int)
    codes = part.data.groups.codes
    of_row = np.append(share, -1)[codes]

    def one(number: int) -> Reading:
        mine, rows = np.flatnonzero(share == number), np.flatnonzero(of_row == number)
        own = ragged.Membership(np.searchsorted(mine, codes[rows]), len(mine))
        data = GroupedRows(jax.tree.map(lambda a: a[rows], part.data.rows), own)
        return replace(part, data=[data], groups=part.groups.take(mine))

    return [one(number) if np.any(share == number) else None for number in range(count)]


def _fit(
    model: dict[str, Any], checkpoint: PathLike | None, share: Reading | None
) -> Reading | None:
    if share is None:
        return None
    share = stacked(share)
    names: dict = {"terms": share.terms, "ids": share.groups.hashes, "checkpoint": checkpoint}
    return replace(share, data=fit_groups(share.data, **names, **model))


def _counted(part: Reading | None) -> Reading | None:
    return part and replace(part, data=None, groups=part.groups.take(np.empty(0, int)))


def _add_counts(a: Reading, b: Reading) -> Reading:
    return a.joined(b, None, a.groups)


def fit_on_workers(
    table: Cluster, reader: Reader, model: dict[str, Any], checkpoint: PathLike | None
) -> Reading:
    """The summary's `data` is the posterior."""
    from dask import delayed

    terms = reader.rows(table.head().slice(slice(0, 0))).terms
    if model["prior"].bind(len(terms), terms)[1] not in ((), (1,)) or np.ndim(model["key"]) > 1:
        raise InputError("On a cluster, all the groups share one prior and one key.")
    count = int(np.clip(len(table.parts), MIN_SHARES, MAX_SHARES))
    parts = table.each(partial(reader.fold, fn=in_a_list, merge=gather_rows), gather_rows)
    dealt = [delayed(partial(_deal, count), nout=count)(part) for part in parts]
    tasks = [table.merged([delayed(_counted)(part) for part in parts], _add_counts)]
    for number, pieces in enumerate(zip(*dealt, strict=True)):
        folder = checkpoint and Path(checkpoint, f"{number + 1}-of-{count}").expanduser().absolute()
        tasks.append(
            delayed(partial(_fit, model, folder or None))(table.merged(pieces, gather_rows))
        )
    total, *shares = filter(None, table.compute(tasks))
    total.counts.require_some()

    groups = shares[0].groups
    for share in shares[1:]:
        groups = groups.union(share.groups)[0]
    groups = groups.take(groups.order())
    posterior = ragged.assemble(len(groups), ((groups.find(s.groups), s.data) for s in shares))
    return reader.finish(replace(total, data=posterior, groups=groups))
