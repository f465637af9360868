"""The covariance between a factor's levels: its prior, and coordinates in which it is near Normal.

With J levels that each measure an effect to within s, the rows tell log(1 + sd^2 / s^2) / 2 to
about (2 J)^-1/2. Near zero that coordinate bends, so that a density which is flat in the sd there
gets a Normal's tail. A correlation's coordinate is what the levels' noisy estimates would show,
which the rows tell equally well whatever the sds are.

Every array has the points along its last axis.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from bayesjax.numerics import stacks
from bayesjax.numerics.arrays import Array, column_sums, namespace
from bayesjax.numerics.pytree import static, struct
from bayesjax.numerics.special import softplus
from bayesjax.numerics.stacks import Matrix
from bayesjax.priors.density import log_prob, normal_shape
from bayesjax.reduce.varying import Grouping

# Below this an sd is as good as zero. Its density goes on falling, so that a search can come back.
LEAST_BENT = -30.0


@struct
class Spread:
    """For standardised terms. Its sds are relative to a `scale`: the noise, if there is one."""

    error: Array  # s
    levels: Array  # how many have rows
    telling: Array  # J: as many, less what their noise hides of a typical sd
    unit: Array  # the mean of an sd's default prior
    shape: Array  # of the LKJ prior
    stated: tuple[Any, ...]  # the prior of each sd times its `stretch`, or None for the default
    stretch: Array
    grouping: Grouping = static()

    @staticmethod
    def of(
        grouping: Grouping,
        information: Array,
        levels: Array,
        unit: Array,
        scale: Array,
        **prior: Any,
    ) -> "Spread":
        """`information` is a typical level's precision for each term, at a scale of 1."""
        levels = namespace(levels).maximum(levels, 1).astype(information.dtype)
        precision = information + (scale / unit) ** 2
        telling = levels * (information / precision) ** 2 + 2
        return Spread(precision**-0.5, levels, telling, unit, grouping=grouping, **prior)

    @property
    def size(self) -> int:
        return len(self.grouping.terms) + len(self.grouping.pairs)

    def start(self, sd: Array, scale: Array) -> tuple[Array, Array]:
        """Coordinates for about these relative sds and no correlation, and their rough sds."""
        for a, d in enumerate(self.stated):  # a stated prior may allow only some values
            if d is not None:
                centre, tightness = normal_shape(d)
                low, high = (jnp.abs(centre + side / tightness) for side in (-0.5, 0.5))
                own = jnp.clip(sd[a] * scale * self.stretch[a], jnp.minimum(low, high), high)
                sd = sd.at[a].set((own / (scale * self.stretch[a])).astype(sd.dtype))
        xp = namespace(self, sd)
        own = xp.log1p((sd / self.error) ** 2) / 2
        width = xp.full(self.size, (2 * self.telling) ** -0.5)
        return xp.pad(own, (0, self.size - len(own))), width

    def _sds(self, u: Array) -> tuple[Array, Array]:
        """sd / s, and the log of its slope."""
        width = self.telling**-0.5 / 2
        x = u / width
        root = jnp.sqrt(1 + x**2)
        below = jnp.where(x > 0, 1 / (root + jnp.abs(x)), root - x) ** 2
        bent = x - below / 8
        held = jnp.maximum(bent, LEAST_BENT)
        soft = softplus(held)
        ratio = jnp.sqrt(jnp.expm1(2 * width * soft))
        return ratio, (bent + held) / 2 - soft + jnp.log(
            (1 / ratio + ratio) * (1 + below / (4 * root))
        )

    def _correlated(self, u: Array, ratio: list[Array]) -> tuple[Matrix, Array]:
        """An upper-triangular root of the correlations, and the log prior of their coordinates."""
        shown, one = [own**2 / (1 + own**2) for own in ratio], jnp.ones_like(ratio[0])
        rows: Matrix = [
            [one if a == b else None for b in range(len(ratio))] for a in range(len(ratio))
        ]
        total = 0 * one
        for (a, b), own in zip(self.grouping.pairs, u, strict=True):
            gain = jax.lax.rsqrt(shown[a] * shown[b] + (2 * self.shape + 1) / self.telling)
            rows[a][b] = jnp.sinh(gain * own)
            total += jnp.log(gain**2 * (1 + rows[a][b] ** 2) / math.pi) / 2
        for run in self.grouping.runs:  # under LKJ, each row's slants are a multivariate t
            power = self.shape + (len(run) - 1) / 2
            for a in run[:-1]:
                squares = stacks.dot(rows[a], rows[a])
                total += (
                    gammaln(power) - gammaln(power - (run[-1] - a) / 2) - power * jnp.log(squares)
                )
                rows[a] = stacks.scaled(rows[a], jax.lax.rsqrt(squares))
        return rows, total

    def __call__(self, u: Array, scale: Array) -> tuple[Matrix, Array]:
        """An upper-triangular root of the relative covariance, and the log prior of `u`."""
        q = len(self.grouping.terms)
        ratio, log_slope = self._sds(u[:q])
        rows, total = self._correlated(u[q:], list(ratio))
        sd = self.error * ratio
        total += column_sums(log_slope) + q * jnp.log(self.error * scale)
        for d, own, stretch in zip(self.stated, sd * scale[None], self.stretch, strict=True):
            if d is None:
                total -= own / self.unit + jnp.log(self.unit)
            else:
                total += jax.vmap(lambda x, d=d: log_prob(d, x))(own * stretch) + jnp.log(stretch)
        return list(map(stacks.scaled, rows, sd)), total


def natural_root(root: Matrix, axes: Array, grouping: Grouping) -> Matrix:
    """For the terms that `axes` makes of these. It mixes only those that are correlated."""
    run = np.repeat(np.arange(len(grouping.sets)), grouping.sets)
    mixing = [
        [a if run[i] == run[j] else None for j, a in enumerate(row)]
        for i, row in enumerate(stacks.entries(axes))
    ]
    return stacks.product(mixing, root)


def sds_and_correlations(root: Matrix, grouping: Grouping) -> tuple[list[Array], list[Array]]:
    cov = stacks.squared(root)
    sd = list(map(jnp.sqrt, stacks.diagonal(cov)))
    return sd, [cov[a][b] / (sd[a] * sd[b]) for a, b in grouping.pairs]


def root_of(sd: Array, cor: Array, grouping: Grouping) -> Matrix:
    """The inverse of `sds_and_correlations`, for draws that may have been rounded."""
    info, given = jnp.finfo(sd.dtype), dict(zip(grouping.pairs, cor, strict=True))
    rows: Matrix = [[None] * len(sd) for _ in sd]
    for run in grouping.runs:
        for a in reversed(run):
            left = jnp.ones_like(sd[0])
            for b in reversed(range(a + 1, run.stop)):
                known = stacks.dot(rows[a], rows[b])
                found = (given[a, b] - (0 if known is None else known)) / rows[b][b]
                rows[a][b] = jnp.clip(found, -jnp.sqrt(left), jnp.sqrt(left))
                left = jnp.maximum(left - rows[a][b] ** 2, info.eps)
            rows[a][a] = jnp.sqrt(left)
    return list(map(stacks.scaled, rows, jnp.maximum(sd, info.tiny**0.25)))
