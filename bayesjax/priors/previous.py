"""A Normal approximation as the prior for further rows."""

import jax.numpy as jnp

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import replace
from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, Scales
from bayesjax.reduce.factor import factorise
from bayesjax.reduce.rows import Rows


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
            P, p = self.first[:, :-1], self.first[:, -1]
            shares = jnp.full(len(R), self.discount), jnp.full(len(P), 1 - self.discount)
            pulls = jnp.pad(p - P @ centre, (len(R), 0))
            both = factorise(Rows(jnp.concatenate([R, P]), pulls, jnp.concatenate(shares)), R)
            R = both.x[:-1]
            centre += invert_upper(R) @ both.y[:-1]
        return replace(Density.normal(R, R @ centre), guess=centre)
