"""Draws from a sampler, or particles as one chain."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.blocks import Block, Draws, Values, places, split
from bayesjax.numerics.least_squares import Solution
from bayesjax.numerics.pytree import static, struct
from bayesjax.numerics.special import safe_sqrt
from bayesjax.results.empirical import (
    LEVELS,
    ParticleMarginal,
    SampleMarginal,
    TableMarginal,
    ThinnedMarginal,
)
from bayesjax.results.marginals import Marginal
from bayesjax.results.points import PointForm, PointView, masked
from bayesjax.storage.schema import saved_as

NO_DRAWS = "this fit kept summaries only (keep=0); fit again and keep some draws"


@saved_as("samples")
@struct
class Samples(PointForm):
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
            raise ValueError(NO_DRAWS)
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

    @property
    def kept_draws(self) -> int | None:
        return None if self.table is None else self.num_draws

    def view(self, post: Any) -> "SamplesView":
        return SamplesView(post)

    def block(self, post: Any, block: Block) -> Marginal:
        found = self.marginal(places(post.layout)[block], block.shape)
        known = partly_known(post) if block.name == "coef" else None
        return found if known is None else masked(found, known)

    @property
    def num_draws(self) -> int:
        return self.values.shape[-3] * self.values.shape[-2]

    def samples(self, post: Any) -> "Samples":
        return self

    def chains(self, post: Any) -> Draws:
        draws, xp = split(post.layout, self.values), namespace(self)
        if (known := partly_known(post)) is None:
            return draws
        return draws | {"coef": xp.where(known[..., None, None, :], draws.coef, xp.nan)}


def _identified(span: Solution) -> Array:
    return span.identified


def partly_known(post: Any) -> Array | None:
    """Which coefficients are identified, or None if all surely are, so that nothing is copied."""
    span = post.data and post.data.span
    if span is None or (isinstance(span.null, np.ndarray) and not span.null.any()):
        return None
    known = map_problems(_identified, post.shape, span, dtype=post.dtype)
    return None if isinstance(known, np.ndarray) and known.all() else known


def matched_to(values: Array, mean: Array, sd: Array) -> Array:
    """Each row of `values`, moved and stretched to a known mean and sd."""
    centred = values - values.mean(1, keepdims=True)
    own = safe_sqrt(jnp.mean(centred**2, axis=1))
    return mean[:, None] + centred * (sd / jnp.where(own > 0, own, 1))[:, None]


class SamplesView(PointView):
    @property
    def is_matched(self) -> bool:
        """Whether its points are moved to moments that are known better than they show."""
        return self.form.matched and not (self.form.table is None and self.form.walked is None)

    def _moments(self, A: Array) -> tuple[Array, Array]:
        """The means and sds of `A @ coef` over all the draws, kept or not."""
        samples, k = self.form, self.post.k
        if samples.cov is None:
            values = A @ samples.flat[:, :k].T
            return values.mean(1), values.std(1, ddof=samples.ddof)
        return A @ samples.mean[:k], safe_sqrt(jnp.sum(A @ samples.cov[:k, :k] * A, axis=1))

    def combine(self, A: Array) -> Marginal:
        samples, k, moments = self.form, self.post.k, self._moments(A)
        if samples.table is None:
            marginal = samples.kind(*moments, A @ samples.plenty[:, :k].T)
        else:
            kept = samples.values.reshape(-1, len(samples.mean))[:, :k]
            marginal = ThinnedMarginal(*moments, matched_to(A @ kept.T, *moments))
        return masked(marginal, self.identifies(A))

    def covariance(self, A: Array) -> Array:
        samples, k = self.form, self.post.k
        if samples.cov is not None:
            return A @ samples.cov[:k, :k] @ A.T
        return jnp.atleast_2d(jnp.cov(A @ samples.flat[:, :k].T, ddof=samples.ddof))

    def draws(self, seed: Seed, count: int) -> Draws:
        """In random order, repeated only once all have been used."""
        order = jax.random.permutation(seed.key(), len(self.form.flat))
        return split(self.post.layout, self.form.flat[order[jnp.arange(count) % len(order)]])

    def plenty(self) -> Draws:
        return split(self.post.layout, self.form.plenty)

    def points(self, A: Array, count: int) -> tuple[Array, Values]:
        samples, layout = self.form, self.post.layout
        draws = split(layout, samples.plenty[:: -(-len(samples.plenty) // count)])
        etas, at = (
            A @ draws.coef.T,
            Values({b.name: draws[b.name] for b in self.post.family.blocks}),
        )
        if not self.is_matched:
            return etas, at
        if "sigma" in at:
            square = split(layout, samples.mean**2 + samples.sd**2).sigma
            at["sigma"] *= jnp.sqrt(square / jnp.mean(at.sigma**2))
        return matched_to(etas, *self._moments(A)), at
