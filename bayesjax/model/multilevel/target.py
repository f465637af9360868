"""A multilevel model's posterior over its common parameters and spreads.

Given the spreads and the family's blocks, the sites make all effects Normal. The common ones are
then measured in that Normal's own sds, so no funnel is left. For the Gaussian family the varying
ones are removed exactly. For the others, the sites only say where to put nodes for each main level,
and one draw of the crossed effects, at which the true likelihood is found.
"""

import math
from functools import cache
from itertools import accumulate, product
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.families.base import Family
from bayesjax.model.multilevel import sites as reduction
from bayesjax.model.multilevel.design import Design, Structure, Units
from bayesjax.model.multilevel.sites import Sites
from bayesjax.model.multilevel.spreads import Spread, natural_root, sds_and_correlations
from bayesjax.model.multilevel.stand_ins import StandIns
from bayesjax.model.regression import blocks_log_density
from bayesjax.model.target import Affine, Target
from bayesjax.numerics import stacks
from bayesjax.numerics.arrays import Array, cast, column_sums
from bayesjax.numerics.blocks import Block, Values, constrained, natural
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.points import normal_points
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.numerics.stacks import Matrix
from bayesjax.priors.density import Density
from bayesjax.reduce.rows import Rows

# For a level with q effects, the nodes along each axis in three ever finer rules; and with more
# effects, the nodes in all.
AXIS_NODES = {1: (5, 11, 21), 2: (4, 7, 12), 3: (3, 5, 8)}
SPREAD_NODES = (64, 256, 1024)
# A rule is trusted if the next moves the log density by less than this, so many sds out.
MAX_RULE_ERROR, RULE_REACH = 0.2, 2.5
MAX_SAMPLED_EFFECTS = 512  # of the main factor, beyond which chains too integrate them out
LOG_TAU = math.log(2 * math.pi)


@cache
def level_rule(q: int, fineness: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes `(q, count)`, and log weights for the integral of anything that is near Normal."""
    if q in AXIS_NODES:
        points, weights = np.polynomial.hermite_e.hermegauss(AXIS_NODES[q][fineness])
        nodes = np.array(list(product(points, repeat=q))).T
        shares = np.prod(list(product(weights / weights.sum(), repeat=q)), axis=1)
    else:
        nodes = normal_points(SPREAD_NODES[fineness], q).T
        shares = np.full(nodes.shape[1], 1 / nodes.shape[1])
    return nodes, np.log(shares) + np.sum(nodes**2, axis=0) / 2


@struct
class Likelihood:
    """The rows of a family that does not reduce."""

    rows: Rows  # with only the columns of further predictors
    power: Array
    design: Design
    stand_ins: StandIns
    baseline: Array  # each row's log likelihood at the centre, so that sums of them stay small
    family: Family = static()

    def at(self, u: Array) -> tuple[list[Array], Values]:
        """The further predictors and the blocks, at each column of the common parameters."""
        family, k = self.family, self.rows.k
        etas = [self.rows.X * mask[None] @ u[:k] for mask in family.masks(k)[1:]]
        own = u[k:].at[0].set(0) if family.has_intercept else u[k:]
        return etas, jax.vmap(lambda u: natural(family.blocks, u), 1, axis_size=u.shape[1])(own)

    def each(self, eta: Array, at: tuple[list[Array], Values]) -> Array:
        """For `eta` of shape `(rows, nodes, points)`."""

        def node(eta: Array) -> Array:
            return self.family.log_probs(self.rows, [eta, *at[0]], at[1])

        return self.power[:, None, None] * jax.vmap(node, 1, 1)(eta) - self.baseline[:, None, None]


@struct
class CommonPrior:
    density: Density  # without its mixing
    mixing: Affine
    dropped: Array  # a precision's root, for the columns that repeat others under a flat prior
    pull: Array  # its Normal shape, as products over x

    def __call__(self, u: Array, family: Family) -> Array:
        k, mixed = len(self.dropped), self.mixing(u)
        total = self.density.log_prob(mixed[:k]) - column_sums((self.dropped * u[:k]) ** 2) / 2
        return total + blocks_log_density(self.density, family.blocks, mixed[k:])


@struct
class Conditional:
    """What the outer parameters settle, at each point."""

    u: Array  # the common parameters, unconstrained; those that are free are still 0
    scale: Array
    roots: list[Matrix]
    log_prior: Array
    given: Array  # the end of x
    products: Array  # over x, from the rows with the main effects removed
    log_det: Array  # which that leaves
    crossed: Array  # the crossed effects' prior precision
    precision: Array  # both, and the common effects' prior


@struct
class MultilevelTarget(Target):
    """The unconstrained parameters are: noise for any `sampled` effects, noise for the free common
    parameters, the other common parameters, and each spread's coordinates.
    """

    units: Units
    sites: Sites
    spreads: tuple[Spread, ...]
    prior: CommonPrior
    bend: Any  # for bounds
    noise: Array  # the scale, or a typical one if it is the family's sigma
    count: Array  # of the rows
    likelihood: Any  # None for the Gaussian family
    seed: Seed
    family: Family = static()
    blocks: tuple[Block, ...] = static()
    structure: Structure = static()
    df: Array = None
    sampled: tuple[int, int] | None = static(default=None)  # how many main and crossed effects are
    fineness: int = static(default=0)
    single: bool = static(default=False)

    @property
    def layout(self) -> tuple[Block, ...]:
        return self.blocks

    @property
    def is_curved(self) -> bool:
        return self.bend is not None

    @property
    def is_transported(self) -> bool:
        return True

    @property
    def integrates(self) -> bool:
        return self.likelihood is not None and self.sampled is None

    @property
    def tail_df(self) -> Array:
        return self.df

    @property
    def _terms(self) -> int:
        return len(self.structure.groupings[self.structure.main].terms)

    @property
    def _has_main(self) -> bool:
        return self.sampled is not None and self.sampled[0] > 0

    @property
    def width(self) -> int:
        own = self.structure
        columns = own.num_crossed + len(own.linear) + 1
        width = max(own.effects) * max(3 * self._terms, columns) + 2 * columns**2
        if self.likelihood is None:
            return width
        nodes = len(level_rule(self._terms, self.fineness)[1])
        return width + self.likelihood.power.shape[-1] * (1 if self._has_main else nodes)

    @property
    def cost(self) -> int:
        return (16 if self.likelihood is None else 8) * self.width

    def in_single(self) -> Self:
        return replace(self, single=True)

    def finer(self) -> Self:
        return replace(self, fineness=self.fineness + 1) if self.likelihood else self

    def expanded(self) -> Self:
        effects = max(self.structure.effects)
        sampled = effects * (effects <= MAX_SAMPLED_EFFECTS), self.structure.num_crossed
        more, frame = sum(sampled), self.frame
        basis = jnp.eye(more + self.size, dtype=self.dtype).at[more:, more:].set(frame.basis)
        frame = Affine(jnp.pad(frame.base, (more, 0)), basis)
        return replace(self, frame=frame, sampled=sampled, fineness=1)

    def strays(self) -> Array:
        if self.likelihood is None or self._has_main:
            return jnp.array(False)
        own = sum(block.size for block in self.blocks)
        steps = RULE_REACH * jnp.eye(self.size, dtype=self.dtype)[:, -own:]
        z = jnp.column_stack([0 * steps[:, 0], steps, -steps])
        ours, finer = (each.in_blocks(each.log_densities, z) for each in (self, self.finer()))
        # An error counts for less where the density has fallen by more than a Normal's would.
        weights = jnp.exp(jnp.minimum(jnp.maximum(ours, finer) - finer[0] + RULE_REACH**2 / 2, 0))
        return jnp.any(weights * jnp.abs(ours - finer - (ours - finer)[0]) > MAX_RULE_ERROR)

    def conditional(self, outer: Array) -> Conditional:
        """From the unconstrained parameters after the noise."""
        own, units, k = self.structure, self.units, self.blocks[0].size
        places = np.array(own.bounded + own.others, int)
        sizes = [len(places), *(spread.size for spread in self.spreads)]
        common, *coordinates = jnp.split(outer, list(accumulate(sizes))[:-1])
        u = (
            jnp.zeros((len(own.free) + len(places), outer.shape[1]), outer.dtype)
            .at[places]
            .set(common)
        )
        log_prior = jnp.zeros_like(u[0])
        if (bend := self.bend) is not None:
            coef, _, log_prior = jax.vmap(lambda coef: bend(coef, Values()), 1, (1, 1, 0))(u[:k])
            u = u.at[:k].set(coef)
        scale = jnp.broadcast_to(self.noise, log_prior.shape)
        if self.family.has_sigma:
            scale = jax.vmap(lambda u: natural(self.family.blocks, u).sigma, 1)(u[k:])
        given, free = -jnp.ones_like(u[:1]), len(own.free)
        if own.bounded:
            moved = u[np.array(own.bounded)] - units.base[free:, None]
            given = jnp.concatenate([invert_upper(units.root[free:, free:]) @ moved, given])
        inputs = self.spreads, coordinates, scale, given, self.sites, self.prior.pull
        spreads, coordinates, scale, given, sites, pull = self._rounded(inputs)
        roots, priors = zip(
            *(spread(own, scale) for spread, own in zip(spreads, coordinates, strict=True)),
            strict=True,
        )
        products, log_det = reduction.products(sites, roots[own.main])
        crossed, crossed_det = reduction.crossed_prior(list(roots), own, len(products))
        log_prior += sum(priors) - crossed_det - own.num_crossed * jnp.log(scale)
        products, crossed = (a * scale[None, None] ** -2 for a in (products, crossed))
        precision = products + crossed + pull[..., None]
        return Conditional(
            u, scale, list(roots), log_prior, given, products, log_det, crossed, precision
        )

    def _rounded(self, tree: Any, rows: bool = False) -> Any:
        """Crossed effects are nearly collinear with an intercept, so only `rows` then round."""
        return (
            cast(tree, np.float32) if self.single and (rows or not self.structure.crossed) else tree
        )

    def _over_levels(self, at: Conditional, u: Array, x: Array, noise: Array) -> Array:
        """The log likelihood, with the main effects integrated out or made from `noise`."""
        own, main, q = self.likelihood, self.structure.main, self._terms
        if len(noise):
            nodes, log_weights = noise.reshape(q, -1, 1, x.shape[1]), np.full(1, -q * LOG_TAU / 2)
        else:
            nodes, log_weights = level_rule(q, self.fineness)
            nodes = nodes.astype(x.dtype)[:, None, :, None]
        given = own, self.sites, at.roots[main], at.scale, x, own.at(u), nodes
        own, sites, root, scale, x, rest, nodes = self._rounded(given, rows=True)
        effects, squares = reduction.main_effects(sites, root, scale, x, nodes)
        design = own.design
        eta = (design.offset[:, None] + design.columns @ x[:-1])[:, None]
        eta += reduction.on_rows(design.Z[main], design.index[main], effects)
        each = jax.ops.segment_sum(own.each(eta, rest), design.index[main], len(squares))
        each += log_weights.astype(each.dtype)[None, :, None] - squares / 2
        each = each.swapaxes(0, 1)
        top = jax.lax.stop_gradient(each.max(0))
        each = top + jnp.log(column_sums(jnp.exp(each - top[None])))
        return reduction.level_totals(each.astype(u.dtype)) + self.likelihood.baseline.sum()

    def _evaluate(self, z: Array, noise: Array = None) -> tuple[Array, Array]:
        """The log densities and the reports. `noise` is for crossed effects that are not in z."""
        own, units, (main, crossed) = self.structure, self.units, self.sampled or (0, 0)
        m, ends = own.num_crossed, list(accumulate([main, crossed, len(own.free)]))
        main_noise, crossed_noise, free_noise, outer = jnp.split(self.frame.columns(z), ends)
        at = self.conditional(outer)
        total: Array = -crossed * LOG_TAU / 2
        if noise is not None:
            crossed_noise, total = noise, jnp.sum(noise**2, axis=0) / 2
        elif not crossed:
            crossed_noise = jnp.zeros((m, z.shape[1]), z.dtype)
        noise = self._rounded(jnp.concatenate([crossed_noise, free_noise]))
        x, log_det = reduction.drawn(at.precision, noise, at.given)
        free = units.base[:, None] + units.root @ x[m:-1].astype(z.dtype)
        u = at.u.at[np.array(own.free, int)].set(free[: len(own.free)])
        total += (
            at.log_prior
            - log_det
            - at.log_det
            + jax.vmap(lambda u: self.prior(u, self.family), 1)(u)
        )
        if self.likelihood is None:
            total -= reduction.squared_length(at.products + at.crossed, x) / 2
            total -= self.count * jnp.log(at.scale / self.noise)
        else:
            total += self._over_levels(at, u, x, main_noise)
            total -= reduction.squared_length(at.crossed, x) / 2 if m else 0
        each = [
            sds_and_correlations(natural_root(stacks.scaled(root, at.scale), axes, g), g)
            for axes, root, g in zip(units.axes, at.roots, own.groupings, strict=True)
        ]
        spreads = [value for part in zip(*each, strict=True) for values in part for value in values]
        common = jax.vmap(
            lambda u: constrained(self.blocks[: 1 + len(self.family.blocks)], u), 1, 1
        )(u)
        return total, jnp.concatenate([common, jnp.stack(spreads)])

    def log_densities(self, z: Array) -> Array:
        return self._evaluate(z)[0]

    def log_density(self, z: Array) -> Array:
        return self.log_densities(z[:, None])[0]

    def reports(self, z: Array) -> Array:
        return self.in_blocks(lambda z: self._evaluate(z)[1], z)

    def report(self, z: Array) -> Array:
        return self._evaluate(z[:, None])[1][:, 0]

    def weighed(self, z: Array, single: bool) -> tuple[Array, Array]:
        target, m = self.in_single() if single else self, self.structure.num_crossed
        if not (self.integrates and m):
            return target.in_blocks(target._evaluate, z.astype(self.dtype))
        both = jnp.concatenate(
            [z.astype(self.dtype), self.seed.normal(0, (m, z.shape[1]), self.dtype)]
        )
        return target.in_blocks(lambda both: target._evaluate(both[:-m], both[-m:]), both)
