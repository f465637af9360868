"""The covariance between a factor's levels: its prior, and coordinates in which it is near Normal.

With J levels that each measure an effect to within s, the rows tell asinh(sd / s) to about
J^-1/2, or near zero to J^-1/4. There the coordinate bends, so that a density which is flat at zero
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
from bayesjax.numerics.arrays import Array, column_sums
from bayesjax.numerics.pytree import static, struct
from bayesjax.numerics.special import softplus
from bayesjax.priors.density import log_prob, normal_shape
from bayesjax.reduce.varying import Grouping


@struct
class Spread:
    """For standardised terms. Its sds are relative to a `scale`: the noise, if there is one."""

    error: Array  # (q,): s
    levels: Array  # how many have rows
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
        levels = jnp.maximum(levels, 1).astype(information.dtype)
        error = (information + (scale / unit) ** 2 / jnp.sqrt(levels)) ** -0.5
        return Spread(error, levels, unit, grouping=grouping, **prior)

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
        own = jnp.arcsinh(jnp.clip(sd / self.error, self.levels**-0.25 / 2, 1e8))
        return jnp.pad(own, (0, self.size - len(own))), jnp.full(
            self.size, (2 * self.levels + 4) ** -0.5
        )

    def _sds(self, u: Array) -> tuple[Array, Array]:
        """sd / s, and the log of its slope."""
        width = self.levels**-0.25 / 2
        x = u / width
        root = jnp.sqrt(1 + x**2)
        below = jnp.where(x > 0, 1 / (root + jnp.abs(x)), root - x) ** 2
        bent = x - below / 8
        soft = softplus(bent)
        ratio = jnp.sinh(width * soft)
        return ratio, bent - soft + jnp.log((1 + ratio**2) * (1 + below / (4 * root)) ** 2) / 2

    def _correlated(self, u: Array, ratio: Array) -> tuple[Array, Array]:
        """An upper-triangular root of the correlations, and the log prior of their coordinates."""
        q, pairs, total = len(ratio), self.grouping.pairs, jnp.zeros_like(ratio[0])
        if not pairs:
            return stacks.identity(q, ratio[None]), total
        first, second = np.array(pairs).T
        shown = ratio**2 / (1 + ratio**2)
        gain = jax.lax.rsqrt(shown[first] * shown[second] + (2 * self.shape + 1) / self.levels)
        slant = jnp.sinh(gain * u)
        places = np.eye(q, dtype=int)  # among a zero, a one and the slants
        places[first, second] = 2 + np.arange(len(pairs))
        rows = jnp.concatenate([total[None], total[None] + 1, slant])[places]
        squares = column_sums(stacks.transposed(rows**2))
        # Under LKJ, each row's slants are a multivariate t.
        own = np.unique(first)
        free, size = np.bincount(first)[own], np.repeat(self.grouping.sets, self.grouping.sets)[own]
        power = self.shape + ((size - 1) / 2).astype(u.dtype)
        constant = gammaln(power) - gammaln(power - (free / 2).astype(u.dtype))
        total += constant.sum() - len(pairs) * math.log(math.pi) / 2
        total += column_sums(jnp.log(gain**2 * (1 + slant**2))) / 2
        total -= column_sums(power[:, None] * jnp.log(squares[own]))
        return rows * jax.lax.rsqrt(squares)[:, None], total

    def __call__(self, u: Array, scale: Array) -> tuple[Array, Array]:
        """An upper-triangular root of the relative covariance, and the log prior of `u`."""
        q = len(self.error)
        ratio, log_slope = self._sds(u[:q])
        rows, total = self._correlated(u[q:], ratio)
        sd = self.error[:, None] * ratio
        total += column_sums(log_slope) + jnp.log(self.error).sum() + q * jnp.log(scale)
        for d, own, stretch in zip(self.stated, sd * scale[None], self.stretch, strict=True):
            if d is None:
                total -= own / self.unit + jnp.log(self.unit)
            else:
                total += jax.vmap(lambda x, d=d: log_prob(d, x))(own * stretch) + jnp.log(stretch)
        return sd[:, None] * rows, total


def sds_and_correlations(root: Array, grouping: Grouping) -> tuple[Array, Array]:
    cov = stacks.product(root, stacks.transposed(root))
    sd = jnp.sqrt(stacks.pivots(cov))
    found = (cov[a, b][None] / (sd[a] * sd[b])[None] for a, b in grouping.pairs)
    return sd, jnp.concatenate([sd[:0], *found])


def root_of(sd: Array, cor: Array, grouping: Grouping) -> Array:
    """The inverse of `sds_and_correlations`, for draws that may have been rounded."""
    matrix = jnp.broadcast_to(stacks.identity(len(sd), sd[None]), (len(sd), *sd.shape))
    for (a, b), value in zip(grouping.pairs, cor, strict=True):
        matrix = matrix.at[a, b].set(value).at[b, a].set(value)
    columns, least = [], jnp.finfo(sd.dtype).eps
    for a in reversed(range(len(sd))):
        column = jnp.clip(
            matrix[:, a] * jax.lax.rsqrt(jnp.maximum(matrix[a, a], least))[None], -1, 1
        )
        column = column.at[a + 1 :].set(0).at[a].max(least**0.5)
        matrix -= column[:, None] * column[None]
        columns.insert(0, column)
    return jnp.maximum(sd, jnp.finfo(sd.dtype).tiny ** 0.25)[:, None] * jnp.stack(columns, 1)
