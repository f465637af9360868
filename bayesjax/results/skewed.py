"""A posterior known by its mean, covariance and third cumulants, as corrected EP gives them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.elementwise import elementwise
from bayesjax.engine.keys import Seed
from bayesjax.numerics import cumulants
from bayesjax.numerics.arrays import Array, has_jax, namespace
from bayesjax.numerics.blocks import Block, Draws, Values
from bayesjax.numerics.points import normal_points
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import lengths
from bayesjax.results.form import PLENTY
from bayesjax.results.knots import NORMAL_DF, SCORES, KnotMarginal, zero_score_of
from bayesjax.results.marginals import Marginal
from bayesjax.results.points import PointForm, PointView, masked
from bayesjax.results.samples import partly_known
from bayesjax.storage.schema import saved_as


@saved_as("skewed")
@struct
class Skewed(PointForm):
    """coef = mean + e @ basis, where e has the identity's covariance and these third `cumulants`.

    It is finite even for a problem with no answer.
    """

    mean: Array  # (..., k)
    basis: Array  # (..., k, k)
    cumulants: Array  # (..., k (k + 1) (k + 2) / 6)
    sd: Array  # these two follow from those above
    skewness: Array
    zero_score: Array  # as in `KnotMarginal`

    @staticmethod
    def of(mean: Array, basis: Array, packed: Array) -> "Skewed":
        """For one problem."""
        spread = _spread(basis.T, cumulants.unpacked(packed, len(mean)))
        return Skewed(mean, basis, packed, *spread, jnp.full_like(mean, jnp.nan))

    def view(self, post: Any) -> "SkewedView":
        return SkewedView(post)

    def marginal(self, known: Array) -> KnotMarginal:
        fields = self.mean, self.sd, self.skewness, self.zero_score
        return _marginal(*masked(fields, known))

    def block(self, post: Any, block: Block) -> Marginal:
        usable, identified = post.usable[..., None], partly_known(post)
        return self.marginal(usable if identified is None else usable & identified)

    def work(self, post: Any, rows: int) -> int:
        return super().work(post, rows) + PLENTY * post.k**2


def _spread(rows: Array, T: Array) -> tuple[Array, Array]:
    """The sd and the skewness of `rows @ e`."""
    sd = lengths(rows)
    unit = rows / jnp.where(sd > 0, sd, 1)[:, None]
    return sd, jnp.sum(cumulants.along(T, unit) * unit, axis=1)


def _quantiles(mean: Array, sd: Array, skewness: Array, scores: Array) -> Array:
    return mean + sd * cumulants.standard_quantiles(skewness, scores)


def _marginal(mean: Array, sd: Array, skewness: Array, zero_score: Array) -> KnotMarginal:
    scores = SCORES.astype(mean.dtype).reshape(*[1] * mean.ndim, -1)
    given = mean[..., None], sd[..., None], skewness[..., None], scores
    knots = _quantiles(*given) if has_jax(given) else elementwise(_quantiles, *given)
    df = namespace(sd).broadcast_to(np.asarray(NORMAL_DF, sd.dtype), sd.shape)
    return KnotMarginal(mean, sd, knots, zero_score, df)


class SkewedView(PointView):
    def __init__(self, post: Any) -> None:
        super().__init__(post)
        self.tensor = cumulants.unpacked(self.form.cumulants, post.k)

    def _moments(self, A: Array) -> tuple[Array, Array, Array]:
        return A @ self.form.mean, *_spread(A @ self.form.basis.T, self.tensor)

    def combine(self, A: Array) -> Marginal:
        found = _marginal(*self._moments(A), zero_score_of(A, self.form.zero_score))
        return masked(found, self.identifies(A))

    def covariance(self, A: Array) -> Array:
        return (rows := A @ self.form.basis.T) @ rows.T

    def draws(self, seed: Seed, count: int) -> Draws:
        z = jax.random.normal(seed.key(), (count, self.post.k), self.tensor.dtype)
        e = cumulants.skewed_draws(self.tensor, z)
        return Draws(coef=self.form.mean[None] + e @ self.form.basis)

    def points(self, A: Array, count: int) -> tuple[Array, Values]:
        """For one linear predictor, which is all that these families have."""
        scores = normal_points(count, 2)[None, :, 0].astype(A.dtype)
        mean, sd, skewness = (a[:, None] for a in self._moments(A))
        return _quantiles(mean, sd, skewness, scores), Values()
