"""Coordinates in which least squares has roughly whitened a regression, whatever its units."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.families.base import Family
from bayesjax.model.closed_form import MAX_ROUNDING_SHARE
from bayesjax.model.observed import Observed, column_means, estimates_noise, linearised
from bayesjax.model.target import Affine
from bayesjax.numerics.arrays import Array, Scalar, Vector
from bayesjax.numerics.blocks import MAPS, Blocks, places, total_size
from bayesjax.numerics.least_squares import Solution, beyond_squares, least_squares, rounding
from bayesjax.numerics.linalg import qr_triangle
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.priors.density import Density, block_log_density

# Where to look for a start inside a prior's support, from the block's own unconstrained start.
OFFSETS = (0, -1, 1, -2, 2, -4, 4, -8, 8, -16, 16)


def linearised_fit(data: Observed, family: Family, density: Density) -> tuple[Solution, Array]:
    """Least squares on the link's scale under the prior's Normal shape, and the noise taken."""
    data, density = jax.lax.stop_gradient((data, density))
    rows, k, dtype = data.rows, data.rows.k, data.power.dtype
    tolerance, masks = rounding(data.n, k, dtype), family.masks(k)
    response, weights = linearised(data, family)
    X = rows.X - column_means(data)[None] if family.has_intercept else rows.X
    root, noise = jnp.sqrt(weights), jnp.ones((), dtype)
    X, y = X * jnp.outer(root, masks[0]), (response - rows.offset) * root
    if estimates_noise(family):
        alone = least_squares(jnp.pad(X, ((0, k), (0, 0))), jnp.pad(y, (0, k)), tolerance, False)
        exact = (data.n <= alone.rank) | (alone.rss <= tolerance**2 * (y @ y))
        variance = jnp.where(exact, y @ y / data.n, alone.rss / (data.n - alone.rank))
        noise = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    P, p, _ = density.rows()
    p = p if density.guess is None else p - P[:, k:] @ density.guess[k:]
    parts, root = [(P[:k, :k], p[:k]), (X / noise, y / noise)], jnp.sqrt(data.power)
    for name, mask in zip(family.predictors[1:], masks[1:], strict=True):
        parts.append((rows.X * jnp.outer(root, mask), root * family.start(noise).get(name, 0)))
    X, y = (jnp.nan_to_num(jnp.concatenate(part)) for part in zip(*parts, strict=True))
    return least_squares(X, y, tolerance, False), noise


def rough_status(data: Observed, density: Density, fit: Solution) -> Array:
    k, flat, eps = data.rows.k, density.flat, jnp.finfo(data.power.dtype).eps
    flat_sigma = density.blocks.get("sigma", ...) is None
    checks = {
        Status.NO_DATA: (data.n == 0) & (flat_sigma or flat.any()),
        Status.TOO_FEW_ROWS: flat_sigma & (data.n <= flat.sum() - (k - fit.rank) + 1),
        Status.ILL_CONDITIONED: (fit.condition * eps > MAX_ROUNDING_SHARE)
        | beyond_squares(jnp.column_stack([data.rows.X, data.rows.y])),
        Status.NOT_IDENTIFIED: fit.rank < k,
    }
    return worst(worst(data.status, density.status), verdict(checks))


def block_starts(family: Family, blocks: Blocks, noise: Scalar) -> Vector:
    """Unconstrained, and 0 where the family names no start."""
    given = family.start(noise)
    parts = (
        MAPS[b.constraint][1](jnp.ravel(given[b.name])) if b.name in given else np.zeros(b.size)
        for b in blocks
    )
    return jnp.concatenate([np.zeros(0), *parts], dtype=noise.dtype)


def rough_frame(
    data: Observed,
    family: Family,
    blocks: Blocks,
    density: Density | None,
    fit: Solution,
    noise: Array,
) -> tuple[Affine, Array]:
    """`blocks` are those after the coefficients. Also give which columns were dropped."""
    data, density, fit, noise = jax.lax.stop_gradient((data, density, fit, noise))
    k, dtype, start = data.rows.k, noise.dtype, block_starts(family, blocks, noise)
    dropped = (jnp.diagonal(fit.root) == 0).astype(dtype)
    information = (0.2 if family.discrete else 2) * data.n.astype(dtype)
    sd = (1 + information * (np.arange(len(start)) < total_size(family.blocks))) ** -0.5
    basis = jnp.diag(jnp.pad(sd, (k, 0))).at[:k, :k].set(fit.root.T + jnp.diag(dropped))
    if family.has_intercept:
        (response, weights), means = linearised(data, family), column_means(data) * (1 - dropped)
        level = weights @ (response - data.rows.offset) / jnp.where(data.n > 0, weights.sum(), 1)
        start, basis = (
            start.at[0].add(means @ fit.coef - level),
            basis.at[:k, k].set(means @ fit.root),
        )
        basis = jnp.flip(qr_triangle(jnp.flip(basis)))  # lower triangular again
    for block, part in places(blocks).items():
        if density is not None and block.name in density.blocks and block.constraint != "ordered":
            tries = start[part][None] + jnp.asarray(OFFSETS, dtype)[:, None]
            own = partial(block_log_density, density.blocks[block.name], block)
            inside = jnp.isfinite(jax.vmap(own)(tries))
            start = start.at[part].set(tries[jnp.argmax(inside)])
    guess = (
        jnp.append(fit.coef, start) if density is None or density.guess is None else density.guess
    )
    return Affine(guess, basis), dropped
