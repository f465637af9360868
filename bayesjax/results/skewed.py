"""A joint posterior as corrected EP gives it: skewed Normals, mixed over any hyperparameter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from bayesjax.engine.keys import Seed
from bayesjax.numerics import cumulants
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Draws, Values, places
from bayesjax.numerics.points import normal_points
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import lengths
from bayesjax.results.form import PLENTY
from bayesjax.results.knots import SCORES, KnotMarginal, zero_score_of
from bayesjax.results.marginals import Marginal
from bayesjax.results.points import PointView, masked
from bayesjax.results.samples import Samples
from bayesjax.results.tabulated import CHAINS, DRAWS, tail_df
from bayesjax.storage.schema import saved_as


@saved_as("skewed")
@struct
class Skewed:
    """In each part coef = mean + e @ basis, where e has the identity's covariance and these third
    `cumulants`. The parts take the hyperparameter's values in order, each its `share` of them.

    It is finite even for a problem with no answer.
    """

    shares: Array  # (..., parts)
    mean: Array  # (..., parts, k)
    basis: Array  # (..., parts, k, k)
    cumulants: Array  # (..., parts, values), packed

    def view(self, post: Any) -> "SkewedView":
        return SkewedView(post)

    def work(self, post: Any) -> int:
        each = post.k**2 if post.k <= cumulants.MAX_WHOLE else 4 * post.k
        return PLENTY * each * self.shares.shape[-1]

    def moments(self, A: Array | None = None) -> tuple[Array, Array, Array]:
        """For one problem: the mean, sd and skewness of each row of `A @ coef`, in each part."""

        def one(mean: Array, basis: Array, packed: Array) -> tuple[Array, Array, Array]:
            mean, rows = (mean, basis.T) if A is None else (A @ mean, A @ basis.T)
            T, units = cumulants.unpacked(packed, basis), cumulants.unit_rows(rows)
            return mean, lengths(rows), cumulants.skewness_of(T, units)

        return jax.vmap(one)(self.mean, self.basis, self.cumulants)

    def summary(self, A: Array | None = None) -> tuple[Array, Array, Array]:
        """Their means and sds in the mixture, and their knots in those units."""
        return cumulants.mixed(self.shares, *self.moments(A), SCORES)


class SkewedView(PointView):
    def __init__(self, post: Any) -> None:
        super().__init__(post)
        self.joint: Skewed = post.form.joint

    def combine(self, A: Array) -> Marginal:
        (mean, sd, knots), scores = self.joint.summary(A), self.form.zero_score[: self.post.k]
        knots, df = mean[:, None] + sd[:, None] * knots, jnp.full_like(sd, tail_df(self.post))
        found = KnotMarginal(mean, sd, knots, zero_score_of(A, scores), df)
        return masked(found, self.identifies(A))

    def covariance(self, A: Array) -> Array:
        own = self.joint
        gaps = own.mean - (own.shares @ own.mean)[None]
        rows = jnp.concatenate([own.basis, gaps[:, None]], axis=1) @ A.T
        return jnp.einsum("j,jam,jan->mn", own.shares, rows, rows)

    def _given(self, scores: Array) -> tuple[Array, Values]:
        """At some Normal scores of the hyperparameter: the part that holds each, and its value."""
        post, shares = self.post, jax.lax.stop_gradient(self.joint.shares)
        part = jnp.sum(scores[:, None] > ndtri(jnp.cumsum(shares)[None, :-1]), axis=1)
        found = Values()
        for block in post.layout[1:]:
            own = self.form.marginal(block, places(post.layout)[block]).between_knots(scores)
            found[block.name] = own.reshape(-1, *block.shape)
        return part, found

    def draws(self, seed: Seed, count: int) -> Draws:
        z = seed.normal(0, (count, self.post.k + 1), self.post.dtype)

        def one(mean: Array, basis: Array, packed: Array) -> Array:
            T = cumulants.unpacked(packed, basis)
            return mean[None] + cumulants.skewed_draws(T, z[:, 1:]) @ basis

        each = jax.vmap(one)(self.joint.mean, self.joint.basis, self.joint.cumulants)
        part, blocks = self._given(z[:, 0])
        return Draws(coef=each[part, np.arange(count)]) | blocks

    def samples(self) -> Samples:
        """Independent draws, from the problem's own seed."""
        draws = self.draws(self.post.seed, CHAINS * DRAWS).values()
        values = jnp.concatenate([a.reshape(CHAINS, DRAWS, -1) for a in draws], axis=2)
        values, none = jnp.where(self.post.usable, values, jnp.nan), np.zeros((CHAINS, DRAWS), bool)
        return Samples(values, jnp.asarray(none), self.form.mean, self.form.sd)

    def points(self, A: Array, count: int) -> tuple[Array, Values]:
        """For one linear predictor, which is all that these families have."""
        scores, others = normal_points(count, 2).astype(A.dtype).T
        part, blocks = self._given(others)
        moments = self.joint.moments(A)
        mean, sd, skewness = (a.T if len(a) == 1 else a[part].T for a in moments)
        return mean + sd * cumulants.standard_quantiles(skewness, scores[None]), blocks
