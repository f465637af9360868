"""What an approximate route returns for each problem: draws, or a Normal."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.pytree import static, struct
from bayesjax.results.empirical import LEVELS, ParticleMarginal, SampleMarginal, TableMarginal
from bayesjax.results.marginals import Marginal


@struct
class Samples:
    """Draws of the reported values, with summaries taken before any thinning."""

    values: Array  # (..., chain, draw, p)
    diverging: Array  # (..., chain, draw), or None for particles
    mean: Array  # (..., p)
    sd: Array
    table: Array = None  # (..., p, levels), once thinned
    cov: Array = None  # (..., p, p), once thinned
    walked: Array = None  # (..., draws, p): for particles, which are too few for quantiles
    # Whether predictions take their moments from all the draws, and not from those kept.
    matched: bool = static(default=True)

    @staticmethod
    def upgraded(fields: dict) -> dict:
        return {"walked": None, "matched": False} | fields

    @staticmethod
    def of(values: Array, diverging: Array = None) -> "Samples":
        """For one problem."""
        flat = values.reshape(-1, values.shape[-1])
        return Samples(
            values, diverging, flat.mean(0), flat.std(0, ddof=int(diverging is not None))
        )

    @property
    def flat(self) -> Array:
        """`(..., draws, p)`, with the chains joined."""
        *batch, chains, draws, size = self.values.shape
        if draws == 0:
            raise ValueError("this fit kept summaries only (keep=0); fit again and keep some draws")
        return self.values.reshape(*batch, chains * draws, size)

    @property
    def plenty(self) -> Array:
        """The draws that quantiles come from, shaped as `flat`."""
        return self.flat if self.walked is None else self.walked

    @property
    def ddof(self) -> int:
        """Particles are placed to have the right spread; random draws lose a degree of freedom."""
        return int(self.diverging is not None)

    @property
    def kind(self) -> type[SampleMarginal]:
        return SampleMarginal if self.ddof or self.walked is not None else ParticleMarginal

    def covariance(self) -> Array:
        if self.cov is not None:
            return self.cov
        centred = self.flat - self.mean[..., None, :]
        return centred.mT @ centred / (centred.shape[-2] - self.ddof)

    def thinned(self, keep: int) -> "Samples":
        xp = namespace(self)
        index = np.arange(keep) * self.values.shape[-2] // max(keep, 1)
        ordered = xp.sort(self.flat.mT, axis=-1)
        position = LEVELS * (ordered.shape[-1] - 1)
        low, high = (ordered[..., edge(position).astype(int)] for edge in (np.floor, np.ceil))
        share = (position % 1).astype(low.dtype)
        table = low + (high - low) * xp.broadcast_to(share, low.shape)
        values, diverging = self.values[..., index, :], self.diverging[..., index]
        return Samples(values, diverging, self.mean, self.sd, table, self.covariance())

    def marginal(self, part: slice | int, shape: tuple[int, ...] | None = None) -> Marginal:
        """Of some of the values, optionally arranged in `shape`."""
        kind = self.kind if self.table is None else TableMarginal
        values = self.plenty.mT if self.table is None else self.table
        fields: tuple = self.mean[..., part], self.sd[..., part], values[..., part, :]
        if shape is not None:
            rank = self.mean.ndim - 1
            fields = tuple(a.reshape(a.shape[:rank] + shape + a.shape[rank + 1 :]) for a in fields)
        return kind(*fields)

    def choose(self, key: jax.Array, count: int) -> Array:
        """For one problem: draws in random order, repeated only once all have been used."""
        order = jax.random.permutation(key, len(self.flat))
        return self.flat[order[jnp.arange(count) % len(order)]]

    def spaced(self, count: int) -> Array:
        """For one problem: at most `count` draws, evenly spaced along the chains."""
        return self.plenty[:: -(-len(self.plenty) // count)]


@struct
class Normal:
    """mean + z @ basis for standard Normal z, in the unconstrained parameters.

    It stays finite for a problem without an answer; the posterior puts in the NaN.
    """

    mean: Array
    basis: Array


@cache
def normal_points(count: int, size: int) -> np.ndarray:
    """Evenly spread, mirrored points whose mean and covariance are those of a standard Normal."""
    from scipy.stats import qmc

    cube = qmc.Sobol(size, seed=0).random_base2((count // 2 - 1).bit_length())[: count // 2]
    half = ndtri(cube * (1 - 1e-9) + 5e-10)
    points = np.concatenate([half, -half, np.zeros((count % 2, size))])
    if count < 4 * size:
        return points / points.std(0)
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / count)).T
