"""Least squares with its classical statistics, from the same factor as the exact route."""

from typing import Any

import numpy as np

from bayesjax.engine.elementwise import guarded
from bayesjax.fitting.arrays import fit
from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.status import Status
from bayesjax.results.batch import Batch
from bayesjax.storage.schema import saved_as


@saved_as("least_squares", coef="marginal")
@struct
class LeastSquares(Batch):
    """`coef` and `stderr` are `(..., k)`; the rest are `(...)`."""

    n: Array
    marginal: Any  # a `StudentMarginal`

    @property
    def coef(self) -> Array:
        return self.marginal.loc

    @property
    def stderr(self) -> Array:
        return guarded(lambda unit, s: unit * s, self.marginal.unit, self.marginal.scale)

    @property
    def df(self) -> Array:
        """n less the design's rank."""
        return namespace(self).where(self.usable, self.marginal.df[..., 0], np.nan)

    @property
    def s2(self) -> Array:
        """The unbiased variance, rss / df."""
        variance = guarded(lambda s: s**2, self.marginal.scale[..., 0])
        return namespace(self).where(self.status == Status.PERFECT_FIT, 0, variance)

    @property
    def rss(self) -> Array:
        return guarded(lambda s2, df: s2 * df, self.s2, self.df)

    @property
    def sigma2_mle(self) -> Array:
        """rss / n."""
        return guarded(lambda rss, n: rss / n, self.rss, self.n.astype(self.dtype))

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """Confidence intervals for the coefficients."""
        return self.marginal.interval(level)


def ols(X: Any, y: Any, weights: Any = None, offset: Any = None, dtype: Any = None) -> LeastSquares:
    """Weighted least squares for a batch, with the shapes and statuses of `fit`.

    >>> ols([[1, 0], [1, 1], [1, 2]], [1, 2, 4]).coef.round(4)
    array([0.8333, 1.5   ])
    """
    post = fit(X, y, weights=weights, offset=offset, dtype=dtype)
    return LeastSquares(post.status, post.n, post.coef.marginal)
