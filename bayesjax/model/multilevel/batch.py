"""A batch of multilevel problems made ready for a route, with any shared design reduced once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import spread
from bayesjax.engine.machine import require_memory
from bayesjax.engine.mapping import map_problems
from bayesjax.families.base import Family
from bayesjax.model.multilevel.design import Structure
from bayesjax.model.multilevel.levels import Levels, MultilevelSummary
from bayesjax.model.multilevel.start import reduce_levels
from bayesjax.numerics.arrays import Array, Shape, compact, is_traced, namespace
from bayesjax.numerics.pytree import replace
from bayesjax.priors.multilevel import Multilevel
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.rows import Rows

MAX_CROSSED = 512  # effects of the factors other than the largest, whose cost is cubic
MAX_TERMS = 12  # that vary by one factor
COPIES = 6  # of a problem's columns, which reducing them holds at once


def check_size(structure: Structure, rows: int, dtype: np.dtype) -> None:
    for grouping in structure.groupings:
        if len(grouping.terms) > MAX_TERMS:
            raise ValueError(
                f"{len(grouping.terms)} terms vary by {grouping.name}, and the limit is "
                f"{MAX_TERMS}. Let fewer vary, or give a category as a factor, as in (1 | g:kind)."
            )
    if structure.num_crossed > MAX_CROSSED:
        names = " and ".join(structure.groupings[f].name for f in structure.crossed)
        raise ValueError(
            f"The levels of {names} have {structure.num_crossed:,} effects in all. The largest "
            f"factor may have any number, but the others together at most {MAX_CROSSED}. "
            "Drop a factor or a varying slope, or fit the outer factor's levels apart with `by`."
        )
    columns = structure.num_crossed + len(structure.linear) + MAX_TERMS
    size = COPIES * columns * (rows + max(structure.effects)) * dtype.itemsize
    require_memory(size, "this model's levels", "number the levels from 0, or use fewer of them")


def _present(rows: Rows, rank: int) -> Array:
    """Which rows have a response; once for all problems, if they agree."""
    xp = namespace(rows)
    present = ~(xp.isnan(rows.y) | (rows.offset is not None and xp.isnan(rows.offset)))
    if is_traced(present) or not present.size:
        return present
    first = present[(slice(0, 1),) * rank]
    return first if (present == first).all() else present


def multilevel_inputs(
    rows: Rows, prior: Multilevel, family: Family, batch: Shape, dtype: np.dtype
) -> tuple[tuple, Callable[[Any], MultilevelSummary]]:
    """What `start_multilevel` takes, and a function that adds the levels to its summaries."""
    structure = Structure.of(prior, family, rows.k, rows.varying.levels)
    check_size(structure, rows.X.shape[-2], dtype)
    rows = jax.tree.map(lambda a: compact(a, len(batch)), rows)
    if not family.reduces:

        def with_rows(summary: MultilevelSummary) -> MultilevelSummary:
            xp = namespace(summary)
            kept = spread(jax.tree.map(lambda a: xp.array(a, dtype), rows), batch, xp)
            return replace(summary, levels=replace(summary.levels, rows=kept))

        return (rows, None, prior, family, structure), with_rows

    xp, varying = namespace(rows), rows.varying
    shared, work = (structure, np.zeros((), dtype)), COPIES * rows.X.shape[-2]
    reduced, valid = map_problems(
        reduce_levels,
        batch,
        rows,
        _present(rows, len(batch)),
        shared=shared,
        dtype=dtype,
        work=work,
    )
    # The common effects alone lose the rows that the varying ones do.
    lost = xp.isnan(varying.Z).any(-1) | ~(varying.index >= 0).all(-1)
    X = (
        rows.X
        if not is_traced(lost) and not lost.any()
        else xp.where(lost[..., None], np.nan, rows.X)
    )
    factor = reduce_rows(replace(rows, X=X, varying=None), batch, dtype)
    factor = replace(factor, valid=factor.valid & valid)

    def with_sites(summary: MultilevelSummary) -> MultilevelSummary:
        levels = Levels(reduced.units, reduced.sites, None, None, structure)
        return replace(summary, levels=spread(levels, batch, namespace(summary)))

    return (factor, reduced, prior, family, structure), with_sites
