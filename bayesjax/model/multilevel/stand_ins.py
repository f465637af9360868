"""Gaussian rows that stand in for those of another family, by expectation propagation.

Each is moved until it gives its linear predictor the mean and variance that the true row would. A
row that is far from that counts for a fraction of itself, which makes the step Newton's.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.families.base import Family
from bayesjax.model.observed import Observed, linearised
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import struct
from bayesjax.reduce.rows import Rows
from bayesjax.storage.schema import saved_as

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
LOG_WEIGHTS = np.log(WEIGHTS / WEIGHTS.sum())
MAX_RISE = 3.0  # in the log of a node's weight, beyond which the nodes cannot follow a row
VARIANCE_RANGE = (0.2, 3.0)  # by which one row may multiply its predictor's, in one step
# In units of eta: how far the point of expansion moves in a step, and how far a row may point.
MAX_MOVE, MAX_PULL = 1.5, 30.0


@saved_as("stand_ins")
@struct
class StandIns:
    weights: Array  # precisions
    response: Array  # with the offset
    centre: Array  # the eta at which each was last made

    @staticmethod
    def first(data: Observed, family: Family, noise: Array) -> "StandIns":
        response, weights = linearised(data, family)
        return StandIns(weights / noise**2, response, response)

    def refined(
        self, log_likelihood: Callable[[Array], Array], mean: Array, variance: Array, unit: Array
    ) -> tuple["StandIns", Array]:
        """Given each predictor's moments under these, and how far it is between unlike values.

        Also give the log of the rows' likelihood over the old stand-ins' kernel, on average.
        """
        used, info = self.weights > 0, jnp.finfo(mean.dtype)
        centre = self.centre + jnp.clip(mean - self.centre, -MAX_MOVE * unit, MAX_MOVE * unit)
        # The nodes stay far enough apart for a curvature to show above rounding.
        floor = info.eps**0.5 / jnp.maximum(self.weights, unit**-2)
        sd, nodes = jnp.sqrt(jnp.maximum(variance, floor)), jnp.asarray(NODES, mean.dtype)
        etas, log_weights = (
            centre[:, None] + jnp.outer(sd, nodes),
            LOG_WEIGHTS.astype(sd.dtype)[None],
        )
        gaps = (
            log_likelihood(etas) + self.weights[:, None] * (etas - self.response[:, None]) ** 2 / 2
        )
        gaps = jnp.where(gaps < jnp.inf, gaps, -jnp.inf)
        ratio = jnp.sum(jax.nn.logsumexp(gaps + log_weights, axis=1), where=used)
        gaps -= gaps[:, len(NODES) // 2, None]
        power = 1 / jnp.maximum(gaps.max(1) / MAX_RISE, 1)
        tilted = jax.nn.softmax(power[:, None] * gaps + log_weights)
        shift = tilted @ nodes
        change = jnp.clip(tilted @ nodes**2 - shift**2, *VARIANCE_RANGE)
        slope = self.weights * (self.response - centre) + shift / (change * power * sd)
        weights = self.weights + (1 / change - 1) / (power * sd**2)
        weights = jnp.maximum(weights, jnp.abs(slope) / (MAX_PULL * unit) + info.eps / unit**2)
        new = StandIns(weights, centre + slope / weights, centre)
        sound = used & jnp.isfinite(new.weights + new.response)
        return jax.tree.map(lambda a, b: jnp.where(sound, a, b), new, self), ratio


def predictor_units(rows: Rows, family: Family, noise: Array) -> Array:
    """For each row: 1 on a link's scale, and otherwise its noise."""
    return noise * rows.weights**-0.5 if family.support == "real" else jnp.ones_like(rows.y)
