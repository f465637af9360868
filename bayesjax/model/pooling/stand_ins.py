"""A group of another family as Gaussian rows, at a few values of its own dispersion or sigma.

The stand-ins give its evidence the right slope at the population for which they were made.
"""

import jax
import jax.numpy as jnp

from bayesjax.families.base import Family
from bayesjax.model.multilevel.stand_ins import StandIns, predictor_units
from bayesjax.model.multilevel.target import level_rule
from bayesjax.model.observed import linearised, observe
from bayesjax.model.pooling.coefficients import Groups
from bayesjax.model.pooling.units import Units
from bayesjax.model.regression import blocks_log_density
from bayesjax.model.rough import block_starts
from bayesjax.model.scales import density_of
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import natural, total_size
from bayesjax.numerics.linalg import cholesky, invert_upper, qr_triangle
from bayesjax.numerics.pytree import replace, struct
from bayesjax.priors.population import Population
from bayesjax.reduce.factor import Factor, factorise
from bayesjax.reduce.rows import Rows

# For the unconstrained blocks: how far their nodes may move in a sweep, and how wide they may be.
MAX_MOVE, MAX_WIDTH = 1.0, 2.0


@struct
class Expansion:
    stand_ins: StandIns  # by node
    centre: Array  # of the nodes
    width: Array


def _rule(family: Family, dtype: jnp.dtype) -> tuple[Array, Array]:
    size = total_size(family.blocks)
    nodes, heights = level_rule(size, 0) if size else (jnp.zeros((0, 1)), jnp.zeros(1))
    return jnp.asarray(nodes.T, dtype), jnp.asarray(heights, dtype)


def linearised_factor(rows: Rows, family: Family) -> Factor:
    """Of the responses on the link's scale, with each row counted once."""
    data = observe(rows, family, jnp.float64)
    response, weights = linearised(data, family)[0], (data.power > 0).astype(jnp.float64)
    factor = factorise(Rows(data.rows.X, response, weights, data.rows.offset), weights)
    return replace(factor, valid=data.status == 0)


def first_expansion(rows: Rows, family: Family, noise: Array) -> Expansion:
    data, count = observe(rows, family, noise.dtype), len(_rule(family, noise.dtype)[0])
    each = jax.tree.map(
        lambda a: jnp.tile(a[None], (count, 1)), StandIns.first(data, family, noise)
    )
    centre = block_starts(family, family.blocks, noise)
    return Expansion(each, centre, jnp.full_like(centre, (4 + data.n) ** -0.5))


def expanded(
    rows: Rows, state: Expansion, family: Family, units: Units, prior: Population, sweeps: Array
) -> tuple[Expansion, Groups]:
    """Under one draw of a standard population, whose noise is raw. `wide` is the evidence there."""
    dtype, k = state.centre.dtype, rows.k
    data, (nodes, heights) = observe(rows, family, dtype), _rule(family, dtype)
    seen, density = data.rows, density_of(prior, data, family)[0]
    X, offset = units.size * seen.X @ units.axes, seen.offset + seen.X @ units.origin
    design, centre = X @ prior.roots[0], offset + X @ prior.means[0]

    def at_node(own: StandIns, u: Array) -> tuple[StandIns, Array, Array]:
        at = natural(family.blocks, u)
        inverse = invert_upper(
            cholesky(jnp.eye(k, dtype=dtype) + design.T * own.weights[None] @ design)
        )
        spread = design @ inverse
        pull = own.weights * (own.response - centre) @ spread
        mean, blocks = centre + spread @ pull, jax.tree.map(lambda a: a[None], at)

        def log_likelihood(etas: Array) -> Array:
            each = jax.vmap(lambda eta: family.log_probs(seen, [eta[:, None]], blocks)[:, 0], 1, 1)
            return data.power[:, None] * each(etas)

        unit = predictor_units(seen, family, at.get("sigma", 1))
        new, ratio = own.refined(log_likelihood, mean, jnp.sum(spread**2, axis=1), unit)
        squares = own.weights @ (own.response - mean) ** 2 + jnp.sum((inverse @ pull) ** 2)
        ratio += blocks_log_density(density, family.blocks, u)
        return new, ratio, jnp.log(jnp.diagonal(inverse)).sum() - squares / 2

    def sweep(_: Array, carried: tuple) -> tuple:
        old = carried[0]
        new, ratios, kernels = jax.vmap(at_node)(
            old.stand_ins, old.centre[None] + old.width[None] * nodes
        )
        # A parabola through the nodes' log evidence says where they should be.
        values = jax.nn.softmax(heights - jnp.sum(nodes**2, axis=1) / 2) * (
            ratios + kernels - (ratios + kernels).max()
        )
        bend = jnp.clip(jnp.nan_to_num(values @ (1 - nodes**2), nan=1), 1 / 2, 16)
        move = jnp.clip(jnp.nan_to_num(old.width * (values @ nodes) / bend), -MAX_MOVE, MAX_MOVE)
        moved = Expansion(new, old.centre + move, jnp.minimum(old.width * bend**-0.5, MAX_WIDTH))
        return moved, old.stand_ins, ratios + heights + jnp.log(old.width).sum(), kernels

    state, used, constant, kernels = jax.lax.fori_loop(
        0, sweeps, sweep, (state, state.stand_ins, heights, heights)
    )

    def triangle(own: StandIns) -> Array:
        both = jnp.column_stack([X, own.response - offset]) * jnp.sqrt(own.weights)[:, None]
        return qr_triangle(jnp.pad(both, ((0, max(k + 1 - len(both), 0)), (0, 0))))

    R = jax.vmap(triangle)(used)
    evidence = jax.nn.logsumexp(constant + kernels)
    return state, Groups(
        R[:, :k, :k],
        R[:, :k, k],
        constant - R[:, k, k] ** 2 / 2,
        evidence,
        jnp.diagonal(prior.roots[0]),
    )
