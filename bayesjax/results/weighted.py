"""Weighted points that are made again from a key, with draws kept only where those did not do."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.engine.keys import Seed
from bayesjax.engine.shelf import Shelf
from bayesjax.model.proposal import Proposal
from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.blocks import Block, constrained, places
from bayesjax.numerics.derivatives import nan_derivatives
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import lengths
from bayesjax.results.knots import (
    LIMITS,
    NORMAL_DF,
    KnotMarginal,
    is_logged,
    of_draws,
    tabulated,
    zero_score_of,
)
from bayesjax.results.marginals import Marginal
from bayesjax.results.points import PointForm, masked
from bayesjax.results.samples import Samples, SamplesView, partly_known
from bayesjax.storage.schema import saved_as

CHAINS, DRAWS = 4, 500
# A log weight is kept as a byte, in steps of this below the largest. The rounding costs 0.03% of
# the effective draws, and a point with under 1e-7 of the largest weight is dropped.
WEIGHT_STEP = 1 / 16


def as_bytes(log_weights: Array) -> Array:
    steps = jnp.round((log_weights - log_weights.max()) / WEIGHT_STEP)
    return jnp.clip(jnp.nan_to_num(steps + 255), 0, 255).astype(np.uint8)


def from_bytes(stored: Array, dtype: Any) -> Array:
    """Weights that add up to 1."""
    weights = jnp.where(stored > 0, jnp.exp((stored.astype(dtype) - 255) * WEIGHT_STEP), 0)
    return weights / jnp.maximum(weights.sum(), 1)


def _units(mean: Array, sd: Array, logged: Any) -> tuple[Array, Array]:
    xp = namespace(mean)
    size = xp.where(logged, mean, 1)
    unit = xp.where(logged, xp.minimum(sd / size, 1), sd)
    return xp.where(logged, xp.log(size), mean)[..., None], unit[..., None]


def packed(knots: Array, mean: Array, sd: Array, logged: np.ndarray) -> Array:
    """Standardised, so that float16 keeps them to a thousandth of an sd."""
    centre, unit = _units(mean, sd, logged)
    return ((knots - centre) / jnp.where(unit > 0, unit, 1)).astype(np.float16)


def resampled(weights: Float[Array, "n"]) -> Array:
    """`(CHAINS, DRAWS)`: which points are drawn, each as often as its weight asks.

    A chain takes its own scramblings, in a mixed order, and a point's repeats stay together.
    """
    length = len(weights) // CHAINS
    mixed = np.argsort(np.arange(length) * (5**0.5 - 1) / 2 % 1)
    order = (np.arange(CHAINS)[:, None] * length + mixed).astype(np.int32)
    totals = jnp.cumsum(weights[order], axis=1)
    wanted = totals[:, -1:] * ((np.arange(DRAWS) + 0.5) / DRAWS).astype(weights.dtype)[None]
    return jnp.take_along_axis(order, jax.vmap(jnp.searchsorted)(totals, wanted), 1, mode="clip")


@saved_as("weighted")
@struct
class Weighted(PointForm):
    """The unconstrained parameters are `proposal.frame` of its points, or of the shelf's draws."""

    mean: Array  # (..., p)
    sd: Array
    knots: Array  # (..., p, knots), from `packed`
    zero_score: Array
    proposal: Proposal
    weights: Array  # (..., points), as bytes
    seed: Seed
    shelf: Shelf  # of (CHAINS * DRAWS, p + 1): a draw, and then whether it diverged
    points: Array = None  # (..., p, points) in float16, if the proposal cannot make them again
    df: Array = None  # (..., p), of the tails, if not from the rows

    @property
    def num_draws(self) -> int:
        return CHAINS * DRAWS

    def view(self, post: Any) -> "WeightedView":
        return WeightedView(post)

    def marginal(self, block: Block, part: slice, df: Array = NORMAL_DF) -> KnotMarginal:
        batch = self.mean.shape[:-1]
        mean, sd, score = (
            a[..., part].reshape(batch + block.shape) for a in (self.mean, self.sd, self.zero_score)
        )
        knots = self.knots[..., part, :].reshape(*mean.shape, self.knots.shape[-1])
        centre, unit = _units(mean, sd, is_logged(block))
        xp, knots = namespace(sd), centre + unit * knots.astype(sd.dtype)
        df = xp.broadcast_to(xp.asarray(df, sd.dtype)[(..., *[None] * len(block.shape))], sd.shape)
        df = df if self.df is None else self.df[..., part].reshape(sd.shape)
        return KnotMarginal(
            mean, sd, knots, score, df, is_logged(block), LIMITS.get(block.constraint)
        )

    def block(self, post: Any, block: Block) -> Marginal:
        found = self.marginal(block, places(post.layout)[block], _tail_df(post))
        known = partly_known(post) if block.name == "coef" else None
        return found if known is None else masked(found, known)

    def work(self, post: Any, rows: int) -> int:
        return super().work(post, rows) + 4 * CHAINS * DRAWS * post.size

    def samples(self, post: Any) -> Samples:
        return post.common._map(_samples, work=self.work(post, 0))


def _tail_df(post: Any) -> Array:
    """An unknown noise or dispersion gives the coefficients a Student t's tails."""
    family = post.family
    if len(family.predictors) > 1 or any(map(is_logged, family.blocks)):
        return namespace(post.n).maximum(post.n - post.k, 1)
    return NORMAL_DF


def _samples(post: Any) -> Samples:
    return WeightedView(post).form


class WeightedView(SamplesView):
    """Linear combinations come from the weighted points, and all else from draws among them."""

    def __init__(self, post: Any) -> None:
        super().__init__(post)
        own, dtype, total = post.form, post.dtype, CHAINS * DRAWS
        if (noise := own.points) is None:
            noise = own.proposal.points(own.seed, len(own.weights))[0]
        noise = noise.astype(dtype)
        weights = from_bytes(own.weights, dtype)
        drawn, diverging = noise.T[resampled(weights).ravel()], jnp.zeros(total, bool)
        self.sets = [(noise, weights)]
        if own.shelf.item is not None:
            kept, item = own.shelf.slot >= 0, own.shelf.item.astype(dtype)
            drawn, diverging = jnp.where(kept, item[:, :-1], drawn), kept & (item[:, -1] > 0)
            self.sets.append((item[:, :-1].T, jnp.full(total, 1 / total, dtype)))
        frame = own.proposal.frame
        values = jax.vmap(lambda z: constrained(post.layout, frame(z)))(drawn)
        values = jnp.where(post.usable, values, jnp.nan).reshape(CHAINS, DRAWS, -1)
        self.form = Samples(values, diverging.reshape(CHAINS, DRAWS), own.mean, own.sd)

    def _of_points(self, A: Array, fn: Any, for_kept: Any = None) -> Any:
        """The mean of each row of `A @ coef`, and `fn(centred, weights)`; or `for_kept` draws."""
        frame, k = self.post.form.proposal.frame, self.post.k

        def each(fn: Any, noise: Array, weights: Array) -> tuple:
            values = A @ frame.basis[:, :k].T @ noise
            mean = values @ weights
            return A @ frame.base[:k] + mean, fn(values - mean[:, None], weights)

        found = [each(f, *own) for f, own in zip((fn, for_kept or fn), self.sets, strict=False)]
        kept = self.post.form.shelf.slot >= 0
        return jax.tree.map(lambda a, b: jnp.where(kept, b, a), found[0], found[-1])

    def _moments(self, A: Array) -> tuple[Array, Array]:
        return self._of_points(A, _sd)

    @property
    def is_matched(self) -> bool:
        return True

    def combine(self, A: Array) -> Marginal:
        def spread(centred: Array, weights: Array) -> tuple[Array, Array]:
            sd = _sd(centred, weights)
            standard = centred / jnp.where(sd > 0, sd, 1)[:, None]
            knots = tabulated(jax.lax.stop_gradient(standard), weights)
            return sd, sd[:, None] * nan_derivatives(knots, standard)

        mean, (sd, knots) = self._of_points(A, spread, lambda x, w: (_sd(x, w), of_draws(x)))
        alone = zero_score_of(A, self.post.form.zero_score[: self.post.k])
        df, own = jnp.full_like(sd, _tail_df(self.post)), self.post.form.df
        if own is not None:
            df = jnp.min(jnp.where(A != 0, own[None, : self.post.k], NORMAL_DF), axis=1)
        return masked(KnotMarginal(mean, sd, mean[:, None] + knots, alone, df), self.identifies(A))

    def covariance(self, A: Array) -> Array:
        return self._of_points(A, lambda centred, weights: centred * weights[None] @ centred.T)[1]


def _sd(centred: Array, weights: Array) -> Array:
    return lengths(centred * jnp.sqrt(weights)[None])
