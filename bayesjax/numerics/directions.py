"""How far draws are from a reference's in every direction, which their marginals can hide.

Once the reference has a unit covariance, the sds along the draws' principal axes should be 1. For n
perfect Normal draws in d dimensions they lie within about sqrt(d / n) of it (Marchenko and Pastur
1967), and that much is forgiven.
"""

import numpy as np
from jaxtyping import Float

from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.linalg import eigh


def whitened_errors(own: Float[Array, "n d"], reference: Float[Array, "m d"]) -> Float[Array, "2"]:
    """The means' root mean square error, and the worst relative error of an sd, beyond chance.

    Both sets are in coordinates that give `reference` a mean of 0 and a unit covariance.
    """
    xp, mean = namespace(own, reference), own.mean(0)
    own = own - mean[None]
    variances, axes = (np.linalg.eigh if xp is np else eigh)(own.T @ own / len(own))
    sd = xp.sqrt(xp.maximum(variances, 0))

    def chance(draws: Array) -> Array:
        """It grows with the kurtosis along each axis, which for a Normal is 3."""
        squares = (draws @ axes) ** 2
        kurtosis = (squares**2).mean(0) / xp.maximum(squares.mean(0) ** 2, xp.finfo(sd.dtype).tiny)
        return xp.sqrt(len(sd) / len(draws) * (xp.maximum(kurtosis, 3) - 1) / 2)

    sd_errors = xp.abs(sd - 1) - xp.maximum(sd, 1) * (chance(own) + chance(reference))
    mean_error = xp.sqrt(xp.mean(mean**2)) - (1 / len(own) + 1 / len(reference)) ** 0.5
    return xp.stack([mean_error, sd_errors.max()])
