"""A joint posterior as weighted points, or as draws of equal weight."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.model.target import Affine
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import constrained
from bayesjax.numerics.derivatives import nan_derivatives
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import lengths
from bayesjax.results.knots import NORMAL_DF, KnotMarginal, of_draws, tabulated, zero_score_of
from bayesjax.results.marginals import Marginal
from bayesjax.results.points import masked
from bayesjax.results.samples import Samples, SamplesView
from bayesjax.results.tabulated import CHAINS, DRAWS, tail_df
from bayesjax.storage.schema import saved_as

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
class Weighted:
    """The unconstrained parameters are `frame` of each column of `points`."""

    frame: Affine
    points: Array  # (..., p, points), so whitened that float16 will do
    weights: Array  # (..., points), as bytes; None for draws, one chain after another
    diverging: Array = None  # (..., points), for draws

    def view(self, post: Any) -> "WeightedView":
        return WeightedView(post)

    def work(self, post: Any) -> int:
        return 4 * CHAINS * DRAWS * post.size


class WeightedView(SamplesView):
    """Linear combinations come from the weighted points, and all else from draws among them."""

    def __init__(self, post: Any) -> None:
        super().__init__(post)
        own, total = post.form.joint, CHAINS * DRAWS
        self.noise = own.points.astype(post.dtype)
        self.weights = jnp.full(total, 1 / total, post.dtype)
        drawn, diverging = self.noise.T, own.diverging
        if own.weights is not None:
            self.weights, diverging = from_bytes(own.weights, post.dtype), jnp.zeros(total, bool)
            drawn = drawn[resampled(self.weights).ravel()]
        values = jax.vmap(lambda z: constrained(post.layout, own.frame(z)))(drawn)
        values = jnp.where(post.usable, values, jnp.nan).reshape(CHAINS, DRAWS, -1)
        self.form = Samples(values, diverging.reshape(CHAINS, DRAWS), post.form.mean, post.form.sd)

    def samples(self) -> Samples:
        return self.form

    def _centred(self, A: Array) -> tuple[Array, Array]:
        """The mean of each row of `A @ coef`, and how far from it each point lies."""
        frame, k = self.post.form.joint.frame, self.post.k
        values = A @ frame.basis[:, :k].T @ self.noise
        mean = values @ self.weights
        return A @ frame.base[:k] + mean, values - mean[:, None]

    def _moments(self, A: Array) -> tuple[Array, Array]:
        mean, centred = self._centred(A)
        return mean, lengths(centred * jnp.sqrt(self.weights)[None])

    @property
    def is_matched(self) -> bool:
        return True

    def combine(self, A: Array) -> Marginal:
        (mean, sd), centred, form = self._moments(A), self._centred(A)[1], self.post.form
        if form.joint.weights is None:
            knots = of_draws(centred)
        else:
            standard = centred / jnp.where(sd > 0, sd, 1)[:, None]
            knots = tabulated(jax.lax.stop_gradient(standard), self.weights)
            knots = sd[:, None] * nan_derivatives(knots, standard)
        alone = zero_score_of(A, form.zero_score[: self.post.k])
        df = jnp.full_like(sd, tail_df(self.post))
        if form.df is not None:
            df = jnp.min(jnp.where(A != 0, form.df[None, : self.post.k], NORMAL_DF), axis=1)
        return masked(KnotMarginal(mean, sd, mean[:, None] + knots, alone, df), self.identifies(A))

    def covariance(self, A: Array) -> Array:
        return (centred := self._centred(A)[1]) * self.weights[None] @ centred.T
