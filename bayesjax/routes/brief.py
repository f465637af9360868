"""A few small problems, whose wait is all compiling. They are padded to one of a few shapes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesjax.engine import devices
from bayesjax.engine.programs import Effort, compiling
from bayesjax.engine.ragged import LENGTHS, LEVEL_COUNTS, padded
from bayesjax.engine.tiles import FEW_PROBLEMS
from bayesjax.numerics.arrays import Array, compact, is_traced, namespace
from bayesjax.numerics.pytree import replace
from bayesjax.reduce.rows import Rows
from bayesjax.reduce.varying import VaryingRows
from bayesjax.results.posterior import Posterior
from bayesjax.routes.base import Problems

ROW_COUNTS = LENGTHS[1:]
# In all the problems' padded rows. Quickly compiled code weighs so many in under a second.
MAX_VALUES = 2**16


def count(problems: Problems) -> int:
    return problems.among or math.prod(problems.batch)


def _effects(varying: VaryingRows) -> list[int]:
    return [n * len(g.terms) for g, n in zip(varying.groupings, varying.levels or (), strict=True)]


def suits(problems: Problems) -> bool:
    data = problems.data
    if is_traced(data, problems.prior, problems.seed) or devices.on_accelerator():
        return False
    if devices.batch_sharding(data, len(problems.batch)):
        return False
    n, k = (data.X if isinstance(data, Rows) else data.x).shape[-2:]
    # All but the largest factor's effects are columns too.
    effects = _effects(data.varying) if getattr(data, "varying", None) else [0]
    values = padded(min(max(n, *effects), MAX_VALUES), ROW_COUNTS) * (
        k + 1 + sum(effects) - max(effects)
    )
    return count(problems) <= FEW_PROBLEMS and count(problems) * values <= MAX_VALUES


def _padded(rows: Rows, rank: int) -> Rows:
    """With rows of NaN, and levels of the largest factor that have no rows."""

    def longer(a: Array) -> Array:
        a, widths = compact(a, rank), [(0, 0)] * a.ndim
        widths[rank] = (0, padded(a.shape[rank], ROW_COUNTS) - a.shape[rank])
        a = a if a.dtype.kind == "f" else a.astype(float)
        return namespace(a).pad(a, widths, constant_values=np.nan)

    rows = jax.tree.map(longer, rows)
    if rows.varying is None:
        return rows
    levels, main = list(rows.varying.levels), np.argmax(_effects(rows.varying))
    levels[main] = int(padded(levels[main], LEVEL_COUNTS))
    return replace(rows, varying=replace(rows.varying, levels=tuple(levels)))


def _trimmed(levels: Any, rows: Rows, rank: int) -> Any:
    """What a multilevel fit keeps, with the sizes of the `rows` that it was given."""
    own, sites = replace(levels.structure, levels=rows.varying.levels), levels.sites
    if sites is not None:
        names = "own", "cross_x", "cross_y"
        sites = replace(sites, **{n: getattr(sites, n)[..., : own.levels[own.main]] for n in names})
    first = (slice(None),) * rank + (slice(rows.X.shape[-2]),)
    kept, stand_ins = jax.tree.map(lambda a: a[first], (levels.rows, levels.stand_ins))
    kept = kept and replace(kept, varying=replace(kept.varying, levels=own.levels))
    return replace(levels, sites=sites, rows=kept, stand_ins=stand_ins, structure=own)


def fitted(fit: Callable[[Problems], Posterior], problems: Problems) -> Posterior:
    """`fit(problems)`, for a batch that `suits`."""
    rows, rank = problems.data, len(problems.batch)
    if isinstance(rows, Rows):
        problems = dataclasses.replace(problems, data=_padded(rows, rank))
    with compiling(Effort.QUICK):
        post = fit(problems)
    if not problems.prior.is_multilevel:
        return post
    return replace(post, data=replace(post.data, levels=_trimmed(post.data.levels, rows, rank)))
