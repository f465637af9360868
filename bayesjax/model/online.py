"""A Normal approximation as the prior for further rows."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from bayesjax.model.belief import Belief, standard_normal
from bayesjax.model.priors import Prior
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import replace, struct
from bayesjax.reduce.factor import factorise
from bayesjax.reduce.rows import Rows


@struct
class Previous(Prior):
    """mean + z @ basis, over the coefficients and the log of any other parameter.

    With a `discount`, only that share of it is kept, and the rest is made up from `first`: the
    Normal shape of the prior that the stream began with, as rows [P p] for -|P theta - p|^2 / 2.
    """

    mean: Array
    basis: Array  # lower triangular
    first: Array | None
    discount: Array | None

    def _rows(self) -> tuple[Array, Array]:
        """Upper-triangular R and z, where R (theta - mean) - z is standard Normal."""
        R, zeros = invert_upper(self.basis.T), jnp.zeros_like(self.mean)
        if self.discount is None or self.first is None:
            return R, zeros
        P, p = self.first[:, :-1], self.first[:, -1]
        weights = jnp.append(jnp.full(len(R), self.discount), jnp.full(len(P), 1 - self.discount))
        both = factorise(
            Rows(jnp.concatenate([R, P]), jnp.append(zeros, p - P @ self.mean), weights), R
        )
        return both.x[:-1], both.y[:-1]

    def belief(self, data: Any, family: Any) -> Belief:
        (R, z), k = self._rows(), data.rows.k
        parts, centre = standard_normal(k, R.dtype), R[:k, :k] @ self.mean[:k] + z[:k]
        log_det = jnp.log(jnp.abs(jnp.diagonal(R)[:k])).sum()
        if family.extra is None:
            return Belief(parts, R, centre, log_det, jnp.int32(0))
        step = z[k] / R[k, k]
        own = dist.LogNormal(self.mean[k] + step, 1 / jnp.abs(R[k, k]), validate_args=False)
        parts, tilt = replace(parts, **{family.extra: own}), (R[:k, k], own.loc)
        return Belief(parts, R[:k, :k], centre - R[:k, k] * step, log_det, jnp.int32(0), tilt)
