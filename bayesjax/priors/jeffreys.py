"""The Gaussian family's default prior."""

import numpy as np

from bayesjax.priors.rows import ConjugatePrior, PriorRows
from bayesjax.reduce.factor import Factor


class Jeffreys(ConjugatePrior):
    """p(beta, sigma^2) proportional to 1 / sigma^2. Its intervals are the classical ones.

    It needs more rows than columns, and has no evidence.
    """

    is_flat = True

    def rows(self, factor: Factor) -> PriorRows:
        zero, k = np.zeros((), factor.y.dtype), factor.x.shape[-1]
        return PriorRows(np.zeros((0, k), zero.dtype), zero[None][:0], zero, zero, zero, np.True_)
