"""A Normal prior whose coefficients may be correlated."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array, is_traced
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import struct
from bayesjax.priors.density import Density
from bayesjax.storage.schema import saved_as


@saved_as("joint_normal")
@struct
class JointNormal:
    """`mixing @ (coef - loc)` is standard Normal. `mixing` is triangular, either way up."""

    loc: Array  # (..., k)
    mixing: Array  # (..., k, k)

    @staticmethod
    def of(normal: Any) -> "JointNormal":
        """From NumPyro's `MultivariateNormal`."""
        if is_traced(normal):
            upper = jnp.vectorize(invert_upper, signature="(k,k)->(k,k)")(normal.scale_tril.mT)
            return JointNormal(
                jnp.broadcast_to(normal.loc, (*normal.loc.shape[:-1], upper.shape[-1])) * 1.0,
                upper.mT,
            )
        # NumPyro factorises in JAX's default precision, so the matrix that it was given is used.
        given = {
            name: np.asarray(a, np.float64) for name, a in vars(normal).items() if "_matrix" in name
        }
        lower: Array
        loc, lower = (np.asarray(a, np.float64) for a in (normal.loc, normal.scale_tril))
        mixing: Array
        try:
            if "covariance_matrix" in given:
                lower = np.linalg.cholesky(given["covariance_matrix"])
            if "precision_matrix" in given:
                mixing = np.linalg.cholesky(given["precision_matrix"], upper=True)
            else:
                mixing = np.tril(np.linalg.inv(lower))
        except np.linalg.LinAlgError:
            mixing = np.array(np.nan)
        if not (np.isfinite(mixing).all() and np.isfinite(loc).all()):
            raise ValueError("the prior's coef needs a finite loc and a positive definite matrix")
        return JointNormal(np.broadcast_to(loc, (*loc.shape[:-1], mixing.shape[-1])), mixing)

    def density(self, **blocks: Any) -> Density:
        """For one problem."""
        valid = jnp.isfinite(self.mixing).all() & jnp.isfinite(self.loc).all()
        valid &= jnp.all(jnp.diagonal(self.mixing) != 0)
        mixing = jnp.where(valid, self.mixing, jnp.eye(len(self.loc), dtype=self.loc.dtype))
        return Density.normal(mixing, mixing @ jnp.where(valid, self.loc, 0), **blocks).flagged(
            ~valid
        )
