"""The posterior of a population's few parameters, with every group's own integrated out.

Arrays have the groups along their first axis and the points along their last.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.model.multilevel.search import searched
from bayesjax.model.multilevel.sites import level_totals
from bayesjax.model.target import Affine, Start, Target
from bayesjax.numerics.arrays import Array, cast
from bayesjax.numerics.blocks import Block
from bayesjax.numerics.pytree import replace, static, struct


class Pool:
    """A kind of population. Its coordinates are near Normal, and its log evidence is smooth in its
    `natural` parameters even where those lie at a bound.
    """

    def start(self) -> tuple[Affine, Array]:
        """A frame for the coordinates, and the longest step in each."""
        raise NotImplementedError

    def natural(self, u: Array) -> tuple[Array, Array]:
        """And the log prior of `u`."""
        raise NotImplementedError

    def evidence(self, groups: Any, natural: Array) -> tuple[Array, Array]:
        """Each group's, in the log, and a measure of how unlike the others it is."""
        raise NotImplementedError

    def penalty(self, oddness: Array, weights: Array) -> Array:
        """What is taken from the log density, for a constraint on all the groups together."""
        return 0.0

    def recentred(self, u: Array) -> tuple[Self, Array]:
        """With coordinates that suit the neighbourhood of one point, and that point in them."""
        return self, u

    @property
    def width(self) -> int:
        """About how many values a group's evidence makes."""
        return 4


@struct
class PopulationTarget(Target):
    """A sample of the groups may stand for all, by its `weights`, and a `tilt` that gives it their
    gradient at the centre.
    """

    pool: Any
    groups: Any
    weights: Array
    tilt: Array
    single: bool = static(default=False)

    @property
    def is_curved(self) -> bool:
        return False

    @property
    def is_transported(self) -> bool:
        return True

    @property
    def needs(self) -> float:
        """Its groups are fitted under 128 of its draws at most, which more could not improve."""
        return 1 / 4

    @property
    def layout(self) -> tuple[Block, ...]:
        return (Block("population", (self.size,)),)

    @property
    def width(self) -> int:
        return self.weights.shape[-1] * self.pool.width

    @property
    def cost(self) -> int:
        return 1024 * self.width

    def in_single(self) -> Self:
        return replace(self, single=True)

    def log_densities(self, z: Array) -> Array:
        natural, log_prior = self.pool.natural(self.frame.columns(z))
        given = self.pool, self.groups, natural
        pool, groups, rounded = cast(given, np.float32) if self.single else given
        each, oddness = pool.evidence(groups, rounded)
        log_prior += self.tilt @ natural - pool.penalty(oddness, self.weights)
        return log_prior + level_totals(self.weights[:, None] * each)

    def log_density(self, z: Array) -> Array:
        return self.log_densities(z[:, None])[0]

    def report(self, z: Array) -> Array:
        return self.frame(z)

    def reports(self, z: Array) -> Array:
        return self.frame.columns(z)


def _recentred(target: PopulationTarget, _: Array) -> tuple[PopulationTarget, Array]:
    pool, base = target.pool.recentred(target.frame.base)
    return replace(target, pool=pool, frame=replace(target.frame, base=base)), jnp.array(True)


def start_population(target: PopulationTarget, reach: Array) -> Start:
    target, found, probes = searched(target, reach, _recentred)
    return Start(target, found, jnp.int32(0), None, probes=probes)


def scores(groups: Any, weights: Array, pool: Pool, u: Array) -> tuple[Array, Array]:
    """At one point: the gradient of the weighted evidence in the natural parameters, and how unlike
    the others each group is.
    """

    def total(natural: Array) -> tuple[Array, Array]:
        each, oddness = pool.evidence(groups, natural[:, None])
        return weights @ each[:, 0], oddness[:, 0]

    return jax.grad(total, has_aux=True)(pool.natural(u[:, None])[0][:, 0])
