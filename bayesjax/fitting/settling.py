"""Give a family the settings that it takes from the responses, such as an ordinal one's levels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesjax.families.base import Family
from bayesjax.fitting.stores import RowStore
from bayesjax.numerics.arrays import is_traced
from bayesjax.reduce.rows import Rows


def declared_levels(y: Any) -> list[float]:
    """The numbers of an ordered pandas categorical, Polars enum or Arrow dictionary, in order."""
    if isinstance(y, list | tuple) or (hasattr(y, "dtypes") and np.ndim(y) == 2):  # several columns
        columns = y if isinstance(y, list | tuple) else (y[name] for name in y.columns)
        orders = {tuple(declared_levels(each)) for each in columns if hasattr(each, "__len__")}
        if len(orders) > 1:
            raise ValueError("y's parts differ in their levels' order; pass bj.Ordinal(levels=...)")
        return list(orders.pop()) if orders else []
    kind = getattr(y, "dtype", None)
    if hasattr(kind, "categories") and getattr(kind, "ordered", type(kind).__name__ == "Enum"):
        values = kind.categories  # type: ignore[union-attr]
    elif getattr(getattr(y, "type", None), "ordered", False):
        values = (y.combine_chunks() if hasattr(y, "chunks") else y).dictionary
    else:
        return []
    return np.asarray(values).astype(float).tolist()


def settled_on_arrays(family: Family, rows: Rows, y: Any) -> Family:
    """`y` is the response as the caller gave it, which may declare an order."""
    if family.is_settled:
        return family
    declared = declared_levels(y)
    family = family.settled(rows.used_y(), None, declared)
    if not declared and not is_traced(rows):
        responses = rows.counted_y()
        batch = responses.shape[:-1]

        def describe(flat: int) -> str:
            return f"problem {', '.join(map(str, np.unravel_index(flat, batch)))}"

        flat = responses.reshape(math.prod(batch), responses.shape[-1])
        family.check_learnt([(np.arange(len(flat)), flat)], describe)
    return family


def settled_on_groups(
    family: Family,
    store: RowStore,
    terms: Sequence[str],
    declared: Sequence[Any],
    describe: Callable[[int], str],
) -> Family:
    """`declared` has the response's levels in order, if its column gives them."""
    if family.is_settled:
        return family
    family = family.settled(store.responses(), terms, declared)
    if not declared and store.count > 1:
        family.check_learnt(((at, rows.counted_y()) for at, rows in store.dense()), describe)
    return family
