"""Gaussian rows reduced to a few for each level, and the effects removed from them.

A level's rows come to q that involve its effects u, `own @ u + cross @ x = noise`, where x holds
the crossed and common effects and then -1, for the response. What is left of all levels' rows is
one matrix of products. Nothing is subtracted from it, so a large spread loses no digits.

Covariances are relative to the noise, and the points lie along a last axis.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.model.multilevel.design import Design, Structure
from bayesjax.numerics import stacks
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.stacks import Matrix
from bayesjax.storage.schema import saved_as


@saved_as("sites")
@struct
class Sites:
    """The response's parts are apart, so that many responses can share the rest."""

    own: Array  # (q, q, levels), upper triangular
    cross_x: Array  # (q, columns, levels)
    cross_y: Array  # (q, levels)
    within_x: Array  # (columns, columns)
    within_y: Array  # (columns + 1,)

    @property
    def cross(self) -> Array:
        return jnp.concatenate([self.cross_x, self.cross_y[:, None]], axis=1)

    @property
    def within(self) -> Array:
        top = jnp.column_stack([self.within_x, self.within_y[:-1]])
        return jnp.concatenate([top, self.within_y[None]])


def reduced(design: Design, weights: Array, response: Array, structure: Structure) -> Sites:
    """By Gram-Schmidt within every level at once."""
    index, root = design.index[structure.main], jnp.sqrt(weights)
    sums = partial(
        jax.ops.segment_sum, segment_ids=index, num_segments=structure.levels[structure.main]
    )
    Z, y = design.Z[structure.main].T * root[:, None], ((response - design.offset) * root)[:, None]
    parts, found = [Z, design.columns * root[:, None], y], []
    floors = jnp.finfo(y.dtype).eps * sums(Z**2)
    for a in range(Z.shape[1]):
        squares = sums(parts[0][:, a] ** 2)
        unit = parts[0][:, a] * jnp.where(squares > floors[:, a], squares**-0.5, 0)[index]
        along = [sums(unit[:, None] * part) for part in parts]
        parts = [part - unit[:, None] * own[index] for part, own in zip(parts, along, strict=True)]
        found.append([own.T for own in along])
    (own, cross, cross_y), (_, X, y) = map(jnp.stack, zip(*found, strict=True)), parts
    return Sites(own, cross, cross_y[:, 0], X.T @ X, jnp.append(y.T @ X, y.T @ y))


def level_totals(values: Array) -> Array:
    """The sum over levels, which are the first of two axes."""
    # A product with ones that each problem has for itself is XLA's quickest sum.
    return (values[:, 0] * 0 + 1) @ values


def _shown(sites: Sites, root: Matrix) -> Matrix:
    """What each level's rows make of standard Normal effects."""
    return stacks.product(stacks.upper(sites.own[..., None]), stacks.indexed(root, None))


def products(sites: Sites, root: Matrix) -> tuple[Array, Array]:
    """With the main effects integrated out: the products left, and half a log determinant."""
    rows, scales = stacks.upper_rows(stacks.squared(_shown(sites, root), 1))
    precision, cross = stacks.squared(stacks.inverted(rows, scales)), sites.cross
    if cross.shape[1] <= stacks.MAX_SIZE:  # a product of matrices then serves all the points
        first, second = np.triu_indices(cross.shape[1])
        places = np.zeros((cross.shape[1],) * 2, int)
        places[first, second] = places[second, first] = np.arange(len(first))
        pairs = cross[:, None, first] * cross[None, :, second]
        terms = (
            (pairs[a, b] + pairs[b, a] if a > b else pairs[a, a]) @ each
            for a, row in enumerate(precision)
            for b, each in enumerate(row[: a + 1])
        )
        between = stacks.total(terms)[places]
    else:
        weighted = stacks.times(stacks.indexed(precision, None), cross[..., None])
        between = jnp.einsum("acj,adjp->cdp", cross, jnp.stack(weighted))
    return sites.within[..., None] + between, -level_totals(stacks.log_product(scales))


def crossed_prior(roots: list[Matrix], structure: Structure, size: int) -> tuple[Any, Any]:
    """Their precision, in a matrix of `size`, and half the log determinant of its inverse."""
    precision: Array = 0
    start = log_det = 0
    for f in structure.crossed:
        count, own = structure.levels[f], structure.effects[f]
        one = stacks.stacked(stacks.squared(stacks.transposed(stacks.inverted(roots[f]))))
        each = np.eye(count, dtype=bool)[:, None, :, None, None] * one[None, :, None]
        margins = start, size - (start := start + own)
        precision += jnp.pad(each.reshape(own, own, -1), (margins, margins, (0, 0)))
        log_det += count * stacks.log_product(stacks.diagonal(roots[f]))
    return precision, log_det


def drawn(products: Array, noise: Array, given: Array) -> tuple[Array, Array]:
    """x, with its last values `given` and the others made from standard Normal `noise`.

    Also give half the log determinant of those others' precision.
    """
    count = len(noise)
    if count > stacks.MAX_SIZE:
        U = jax.vmap(cholesky, 2)(products[:count, :count])
        inverse, pull = (
            jax.vmap(invert_upper)(U),
            jnp.einsum("abp,bp->pa", products[:count, count:], given),
        )
        noise -= jnp.einsum("pba,pb->ap", inverse, pull)
        found = jnp.einsum("...ab,b...->a...", inverse, noise)
        log_det = jnp.log(jnp.diagonal(U, axis1=1, axis2=2)).sum(1)
        return jnp.concatenate(
            [found, jnp.broadcast_to(given, (len(given), noise.shape[1]))]
        ), log_det
    rows, scales = stacks.upper_rows(stacks.entries(products[:count]))
    rest = [own - stacks.dot(row[count:], given) for own, row in zip(noise, rows, strict=True)]
    x = jnp.broadcast_arrays(*stacks.substituted(rows, scales, rest), *given, noise.sum(0))
    return jnp.stack(x[:-1]), -stacks.log_product(scales)


def squared_length(products: Array, x: Array) -> Array:
    if len(x) > stacks.MAX_SIZE:
        return jnp.einsum("ap,abp,bp->p", x, products, x)
    return stacks.dot(x, stacks.times(stacks.entries(products), list(x)))


def main_effects(
    sites: Sites, root: Matrix, scale: Array, x: Array, noise: Array
) -> tuple[list[Array], Array]:
    """Given x, from `noise` of shape `(q, levels, nodes, points)`, or 1 for any but the first.

    Also give the effects' squared lengths under their prior.
    """
    across = stacks.transposed(_shown(sites, root))
    pull = stacks.times(across, [cross.T @ (-x / scale[None]) for cross in sites.cross])
    both = [[*row, own] for row, own in zip(stacks.squared(across, 1), pull, strict=True)]
    rows, scales = stacks.indexed(stacks.upper_rows(both), np.s_[:, None])
    standard = stacks.substituted(
        rows, scales, [row[-1] + own for row, own in zip(rows, noise, strict=True)]
    )
    effects = stacks.times(stacks.indexed(stacks.scaled(root, scale), np.s_[None, None]), standard)
    return effects, stacks.dot(standard, standard)


def on_rows(Z: Array, index: Array, effects: Any) -> Array:
    """What q effects, each `(levels, ...)`, add to each row."""
    Z = Z.reshape(*Z.shape, *[1] * (effects[0].ndim - 1))
    return stacks.dot(Z, [own.at[index].get(mode="promise_in_bounds") for own in effects])
