"""What a multilevel fit keeps of its rows, and each level's effects given the common parameters."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.engine.tiles import POINT_VALUES
from bayesjax.model.multilevel import sites as reduction
from bayesjax.model.multilevel.design import Structure, Units, design_of, within_levels
from bayesjax.model.multilevel.spreads import natural_root, root_of, sds_and_correlations
from bayesjax.model.multilevel.target import Likelihood
from bayesjax.model.observed import observe
from bayesjax.model.start import ProblemSummary
from bayesjax.numerics import stacks
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Draws, unconstrained
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.points import shuffled_points
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.numerics.stacks import Matrix
from bayesjax.reduce.varying import Grouping, Groupings, term_places
from bayesjax.storage.schema import saved_as

# Steps of Metropolis's method, which take effects from the stand-ins' Normal to their posterior.
SWEEPS = 12
STEP = 2.0  # in that Normal's sds, over the root of a level's number of effects


@saved_as("levels")
@struct
class Levels:
    units: Units
    sites: Any  # for the Gaussian family
    rows: Any  # for the others, with their stand-ins
    stand_ins: Any
    structure: Structure = static()

    @property
    def values(self) -> int:
        """About how many one draw of the effects makes."""
        own = self.structure
        columns = own.num_crossed + len(own.linear) + 1
        rows = 0 if self.rows is None else self.rows.y.shape[-1]
        return max(own.effects) * columns + columns**2 + rows


@saved_as("multilevel_summary")
@struct
class MultilevelSummary(ProblemSummary):
    levels: Any


def natural_roots(draws: Draws, groupings: Groupings) -> list[Matrix]:
    """Of each factor's covariance, along the draws."""
    cor, first, found = draws.get("cor", draws.sd[:, :0]).T, 0, []
    for grouping, part in zip(groupings, term_places(groupings), strict=True):
        own = cor[first : (first := first + len(grouping.pairs))]
        found.append(root_of(draws.sd.T[part], own, grouping))
    return found


def _standard_root(root: Matrix, axes: Array, grouping: Grouping) -> Matrix:
    """Upper triangular again, wherever the constant column is."""
    sizes = jnp.diagonal(axes)
    inverse = (2 * jnp.eye(len(axes), dtype=axes.dtype) - axes / sizes[None]) / sizes[:, None]
    sd, cor = sds_and_correlations(natural_root(root, inverse, grouping), grouping)
    return root_of(jnp.stack(sd), cor, grouping)


def _corrected(
    rows: Likelihood,
    rest: Any,
    eta: Array,
    effects: list[Array],
    roots: list[Matrix],
    scale: Array,
    seed: Seed,
) -> list[Array]:
    """Every level of a factor moves at once, since given all else they are independent."""
    design, walks = rows.design, []
    for Z, index, own, root in zip(design.Z, design.index, effects, roots, strict=True):
        inverse = stacks.indexed(stacks.inverted(stacks.scaled(root, scale)), None)
        weighted = (rows.stand_ins.weights[None, None] * Z[:, None] * Z[None]).T
        shown = (
            jax.ops.segment_sum(weighted, index, own.shape[1]).T[..., None]
            / scale[None, None, None] ** 2
        )
        prior = stacks.squared(stacks.transposed(inverse))
        walk = stacks.inverse_root(stacks.plus(prior, stacks.entries(shown)))
        walks.append((inverse, stacks.scaled(walk, STEP / math.sqrt(len(Z)))))

    def sweep(number: Array, state: tuple) -> tuple:
        effects, eta, each = list(state[0]), *state[1:]
        for f, (inverse, walk) in enumerate(walks):
            old, index, own = effects[f], design.index[f], seed.fold(number, f)
            step = jnp.stack(stacks.times(walk, list(own.normal(0, old.shape, old.dtype))))
            moved = eta + reduction.on_rows(design.Z[f], index, step)
            new = rows.each(moved[:, None], rest)[:, 0]
            squares = [stacks.dot(*[stacks.times(inverse, list(u))] * 2) for u in (old, old + step)]
            rise = (
                jax.ops.segment_sum(new - each, index, old.shape[1]) + (squares[0] - squares[1]) / 2
            )
            taken = jnp.log(own.uniform(1, rise.shape)) < rise
            effects[f] = jnp.where(taken[None], old + step, old)
            eta, each = jnp.where(taken[index], moved, eta), jnp.where(taken[index], new, each)
        return effects, eta, each

    return jax.lax.fori_loop(0, SWEEPS, sweep, (effects, eta, rows.each(eta[:, None], rest)[:, 0]))[
        0
    ]


def effect_draws(post: Any, draws: Draws, joint: bool) -> list[Array]:
    """`(draws, levels, q)` for each factor, one for each of one problem's `draws`.

    Unless they must be `joint`, all levels share evenly spread noise, which suits their marginals.
    """
    levels, family, dtype = post.data.levels, post.family, post.dtype
    own, units, sites, rows = levels.structure, levels.units, levels.sites, None
    if sites is None:
        data = observe(within_levels(levels.rows.filled(dtype), own.levels), family, dtype)
        design, stand_ins = design_of(data.rows, units, own), levels.stand_ins
        sites = reduction.reduced(design, stand_ins.weights, stand_ins.response, own)
        rows = Likelihood(
            replace(data.rows, varying=None), data.power, design, stand_ins, 0 * data.power, family
        )
    count, m, q = len(draws.coef), own.num_crossed, len(own.groupings[own.main].terms)
    blocks, inverse = post.layout[: 1 + len(family.blocks)], invert_upper(units.root)

    def some(given: tuple[Draws, Array, Array]) -> list[Array]:
        draws, noise, seed = given[0], given[1].T, Seed(jnp.zeros(2, np.uint32)).fold(given[2], 6)
        flat = jnp.column_stack([draws[block.name] for block in blocks])
        u = jax.vmap(lambda values: unconstrained(blocks, values), 0, 1)(flat)
        known = post.own_prior.sigma if post.own_prior.knows_noise else 1
        scale = draws.sigma if family.has_sigma else jnp.full_like(u[0], known)
        each = zip(natural_roots(draws, own.groupings), units.axes, own.groupings, strict=True)
        roots = [_standard_root(stacks.scaled(root, 1 / scale), *rest) for root, *rest in each]
        x = jnp.concatenate(
            [inverse @ (u[own.linear] - units.base[:, None]), -jnp.ones_like(u[:1])]
        )
        shared = noise[:q, None, None]
        if joint:
            shared = seed.normal(1, (q, own.levels[own.main], 1, len(scale)), dtype)
            noise = seed.normal(2, noise.shape, dtype)
        if m:
            products = reduction.products(sites, roots[own.main])[0]
            products += reduction.crossed_prior(roots, own, len(products))[0]
            x = reduction.drawn(products / scale[None, None] ** 2, noise[q:], x)[0]
        main = jnp.stack(reduction.main_effects(sites, roots[own.main], scale, x, shared)[0])[
            :, :, 0
        ]
        parts = jnp.split(x, np.cumsum([own.effects[f] for f in own.crossed], dtype=int))
        effects = [
            part.reshape(own.levels[f], -1, len(scale)).swapaxes(0, 1)
            for f, part in zip(own.crossed, parts, strict=False)
        ]
        effects.insert(own.main, main)
        if rows is not None:
            eta = design.offset[:, None] + design.columns @ x[:-1]
            eta += reduction.on_rows(design.Z[own.main], design.index[own.main], main)
            effects = _corrected(rows, rows.at(u), eta, effects, roots, scale, seed)
        return [jnp.einsum("ab,bjd->dja", *own) for own in zip(units.axes, effects, strict=True)]

    size = max(
        n
        for n in range(1, count + 1)
        if count % n == 0 and (n == 1 or n * levels.values <= POINT_VALUES)
    )
    given = draws, shuffled_points(count, q + m).astype(dtype)
    given = jax.tree.map(lambda a: jnp.reshape(a, (count // size, size, *a.shape[1:])), given)
    found = jax.lax.map(some, (*given, jnp.arange(count // size)))
    return [a.reshape(count, *a.shape[2:]) for a in found]
