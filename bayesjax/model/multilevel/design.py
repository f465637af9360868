"""One problem's columns in standard units, which depend on its design and never on a response.

The factor with the most effects is the *main* one. The effects of any others are *crossed*: they
get a column each, before those of the common effects.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.families.base import Family
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import invert_upper, qr_triangle
from bayesjax.numerics.pytree import replace, settings, struct
from bayesjax.priors.multilevel import Multilevel
from bayesjax.reduce.rows import Rows, constant_columns, intercept_mask
from bayesjax.reduce.varying import Grouping, Groupings, term_places
from bayesjax.storage.schema import saved_as


@saved_as("multilevel_shape")
@settings
class Structure:
    """Sizes, and the order of the common parameters, which are `coef` and the family's blocks."""

    groupings: Groupings
    levels: tuple[int, ...]
    centres: tuple[bool, ...]
    free: tuple[int, ...]  # those that enter eta linearly and have no bounds
    bounded: tuple[int, ...]  # those that enter it and have some
    others: tuple[int, ...]

    @staticmethod
    def of(prior: Multilevel, family: Family, k: int, levels: tuple[int, ...]) -> "Structure":
        linear = [*np.flatnonzero(family.masks(k)[0]).tolist(), *[k] * family.has_intercept]
        bounded, size = prior.common.bounded(), k + sum(block.size for block in family.blocks)
        return Structure(
            prior.groupings,
            levels,
            prior.centres(),
            free=tuple(j for j in linear if j not in bounded),
            bounded=tuple(j for j in linear if j in bounded),
            others=tuple(j for j in range(size) if j not in linear),
        )

    @property
    def linear(self) -> np.ndarray:
        return np.array(self.free + self.bounded, int)

    @property
    def effects(self) -> list[int]:
        return [count * len(g.terms) for g, count in zip(self.groupings, self.levels, strict=True)]

    @property
    def main(self) -> int:
        return int(np.argmax(self.effects))

    @property
    def crossed(self) -> list[int]:
        return [f for f in range(len(self.levels)) if f != self.main]

    @property
    def num_crossed(self) -> int:
        return sum(self.effects) - max(self.effects)


@saved_as("multilevel_units")
@struct
class Units:
    """The linear parameters are `base + root @ standard`, and effects are `axes @ standard`."""

    base: Array
    root: Array  # upper triangular
    axes: tuple[Array, ...]  # for each factor


@struct
class Design:
    columns: Array  # (n, crossed + linear)
    offset: Array  # with what `Units.base` adds
    Z: tuple[Array, ...]  # (q, n) for each factor
    index: tuple[Array, ...]


def _linear_columns(rows: Rows, structure: Structure) -> Array:
    """A block that stands in for an intercept is subtracted from eta."""
    return jnp.pad(rows.X, ((0, 0), (0, 1)), constant_values=-1)[:, structure.linear]


def standard_axes(Z: Array, weights: Array, grouping: Grouping, centres: bool) -> Array:
    """`Z @ axes` has mean squares of 1. It is centred on a constant column that it is tied to."""
    q, share = Z.shape[1], weights / jnp.maximum(weights.sum(), jnp.finfo(Z.dtype).tiny)
    axes, constant = jnp.eye(q, dtype=Z.dtype), constant_columns(Z, weights > 0)
    if centres:
        tied = np.repeat(np.arange(len(grouping.sets)), grouping.sets)
        intercept = intercept_mask(constant)
        shifts = share @ Z / jnp.prod(constant, where=intercept)
        moved = intercept[:, None] & (tied[:, None] == tied) & ~jnp.isfinite(constant)[None]
        axes = jnp.where(moved, -shifts[None], axes)
    sizes = jnp.sqrt(share @ (Z @ axes) ** 2)
    return axes / jnp.where(sizes > 0, sizes, 1)[None]


def units_of(rows: Rows, weights: Array, response: Array, structure: Structure) -> Units:
    """From least squares on screened rows, with a ridge that only repeated columns feel."""
    X = _linear_columns(rows, structure)
    scaled = X * jnp.sqrt(weights)[:, None]
    lengths = jnp.linalg.norm(scaled, axis=0)
    ridge = jnp.finfo(X.dtype).eps ** 0.4 * jnp.where(lengths > 0, lengths, 1)
    root = invert_upper(qr_triangle(jnp.concatenate([scaled, jnp.diag(ridge)])))
    base = root @ (weights * (response - rows.offset) @ (X @ root))
    each = zip(
        term_places(structure.groupings), structure.groupings, structure.centres, strict=True
    )
    axes = (
        standard_axes(rows.varying.Z[:, part], weights, g, centres) for part, g, centres in each
    )
    return Units(base, root, tuple(axes))


def design_of(rows: Rows, units: Units, structure: Structure) -> Design:
    X, parts = _linear_columns(rows, structure), term_places(structure.groupings)
    Z = tuple((rows.varying.Z[:, p] @ axes).T for p, axes in zip(parts, units.axes, strict=True))
    index = tuple(rows.varying.index.astype(np.int32).T)
    crossed = (
        jax.nn.one_hot(index[f], structure.levels[f], dtype=X.dtype)[..., None] * Z[f].T[:, None]
        for f in structure.crossed
    )
    columns = jnp.column_stack([*(a.reshape(len(X), -1) for a in crossed), X @ units.root])
    return Design(columns, rows.offset + X @ units.base, Z, index)


def within_levels(rows: Rows, levels: tuple[int, ...]) -> Rows:
    """A negative index leaves its row out, and any other that is no level's is invalid."""
    index = rows.varying.index
    stray = (index >= jnp.asarray(levels, index.dtype)[None]) | (index % 1 > 0)
    index = jnp.where(index < 0, jnp.nan, jnp.where(stray, jnp.inf, index))
    return replace(rows, varying=replace(rows.varying, index=index))
