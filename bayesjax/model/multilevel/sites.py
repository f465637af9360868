"""Gaussian rows reduced to a few for each level, and the effects removed from them.

A level's rows come to q that involve its effects u, `own @ u + cross @ x = noise`, where x holds
the crossed and common effects and then -1, for the response. What is left of all levels' rows is
one matrix of products. Nothing is subtracted from it, so a large spread loses no digits.

Covariances are relative to the noise, and the points lie along a last axis.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.model.multilevel.design import Design, Structure
from bayesjax.numerics import stacks
from bayesjax.numerics.arrays import Array, column_sums
from bayesjax.numerics.linalg import UNROLLED
from bayesjax.numerics.pytree import struct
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
    return jnp.ones(len(values), values.dtype) @ values


def products(sites: Sites, root: Array) -> tuple[Array, Array]:
    """With the main effects integrated out: the products left, and half a log determinant."""
    q, cross = len(root), sites.cross
    B = stacks.product(sites.own[..., None], root[:, :, None])
    unit = jnp.broadcast_to(stacks.identity(q, B), B.shape)
    factor = stacks.upper_rows(
        jnp.concatenate([unit + stacks.product(B, stacks.transposed(B)), unit], 1)
    )
    precision = stacks.product(stacks.transposed(factor[:, q:]), factor[:, q:])
    if cross.shape[1] <= UNROLLED:  # one product of matrices then serves all points
        pairs = cross[:, None, :, None] * cross[None, :, None]
        between = jnp.einsum("abcdj,abjp->cdp", pairs, precision)
    else:
        weighted = stacks.product(precision, cross[..., None])
        between = jnp.einsum("acj,adjp->cdp", cross, weighted)
    return sites.within[..., None] + between, level_totals(stacks.log_det(factor))


def crossed_prior(roots: list[Array], structure: Structure, size: int) -> tuple[Array, Array]:
    """Their precision, in a matrix of `size`, and half the log determinant of its inverse."""
    points, start = roots[0].shape[-1], 0
    precision, log_det = jnp.zeros((size, size, points), roots[0].dtype), 0 * roots[0][0, 0]
    for f in structure.crossed:
        inverse, count, own = stacks.inverted(roots[f]), structure.levels[f], structure.effects[f]
        one = stacks.product(stacks.transposed(inverse), inverse)
        each = np.eye(count, dtype=bool)[:, None, :, None, None] * one[None, :, None]
        part = slice(start, start := start + own)
        precision = precision.at[part, part].set(each.reshape(own, own, points))
        log_det += count * stacks.log_det(roots[f])
    return precision, log_det


def drawn(products: Array, noise: Array, given: Array) -> tuple[Array, Array]:
    """x, with its last values `given` and the others made from standard Normal `noise`.

    Also give half the log determinant of those others' precision.
    """
    count = len(noise)
    rows = stacks.upper_rows(products[:count])
    found = stacks.substituted(rows[:, :count], noise - stacks.times(rows[:, count:], given))
    given = jnp.broadcast_to(given, (len(given), found.shape[1]))
    return jnp.concatenate([found, given]), stacks.log_det(rows)


def main_effects(
    sites: Sites, root: Array, scale: Array, x: Array, noise: Array
) -> tuple[Array, Array]:
    """Given x, from `noise` of shape `(q, levels, nodes, points)`, or 1 for any but the first.

    Also give the effects' squared lengths under their prior.
    """
    q, B = len(root), stacks.product(sites.own[..., None], root[:, :, None])
    residual = -jnp.einsum("acj,cp->ajp", sites.cross, x / scale[None])
    precision = stacks.identity(q, B) + stacks.product(stacks.transposed(B), B)
    inverse = stacks.inverted(stacks.upper_rows(precision))
    centre = stacks.times(stacks.transposed(stacks.product(B, inverse)), residual)
    standard = stacks.times(inverse[:, :, :, None], centre[:, :, None] + noise)
    effects = stacks.times((root * scale[None, None])[:, :, None, None], standard)
    return effects, column_sums(standard**2)


def on_rows(Z: Array, index: Array, effects: Array) -> Array:
    """What effects `(q, levels, ...)` add to each row."""
    Z = Z.reshape(*Z.shape, *[1] * (effects.ndim - 2))
    return column_sums(Z * effects.at[:, index].get(mode="promise_in_bounds"))
