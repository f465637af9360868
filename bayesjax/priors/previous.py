"""A Normal approximation as the prior for further rows."""

import jax.numpy as jnp

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import replace
from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, Scales


class Previous(Prior, listed=False):
    """mean + z @ basis, over all the unconstrained parameters.

    With a `discount`, only that share of it is kept, and the rest is made up from `first`: the
    Normal shape of the prior that the stream began with, as rows [P p] for -|P theta - p|^2 / 2.
    """

    mean: Array
    basis: Array  # lower triangular
    first: Array | None
    discount: Array | None

    def density(self, scales: Scales) -> Density:
        R, centre = invert_upper(self.basis.T), self.mean
        if self.discount is not None and self.first is not None:
            # In the earlier Normal's own coordinates, where its precision is the identity.
            P, pulls = self.first[:, :-1] @ self.basis.T, self.first @ jnp.append(-centre, 1)
            kept, rest = self.discount * jnp.eye(len(R), dtype=R.dtype), 1 - self.discount
            U = cholesky(kept + rest * P.T @ P)
            root = invert_upper(U)
            R, centre = U @ R, centre + rest * root @ (pulls @ P @ root) @ self.basis
        return replace(Density.normal(R, R @ centre), guess=centre)
