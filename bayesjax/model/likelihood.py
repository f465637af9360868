"""What one problem's own rows say of its coefficients, whatever prior it was fitted under.

It is their likelihood under `Weak`, without which separation by chance would pass for certainty,
expanded to second order about the fitted posterior's centre. That Normal understates the evidence
for a large effect (Hauck and Donner 1977), so each coefficient's likelihood ratio against zero is
found as well.
"""

from functools import partial

import jax
import jax.numpy as jnp

from bayesjax.families.base import Family
from bayesjax.model.observed import observe
from bayesjax.model.scales import density_of
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.status import is_usable
from bayesjax.priors.weak import Weak
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows

CLIMBS = 8  # steps up the likelihood, for each end of a ratio


def normal_likelihood(source: Factor | Rows, centre: Values, family: Family) -> Values:
    """Its `mean`, a `root` of its covariance, and each coefficient's `deviance` at zero.

    The family's own blocks are held at `centre`. All are NaN if the rows are too few for `Weak`.
    """
    data = observe(source, family, centre.coef.dtype)
    X, blocks = data.rows.X, {block.name: centre[block.name] for block in family.blocks}
    weak = density_of(Weak(), data, family)[0]
    (P, p, _), eta = weak.rows(), X @ centre.coef + data.rows.offset

    def log_likelihood(eta: Array) -> Array:
        return data.power @ family.each_row(family.log_prob, data.rows, [eta], **blocks)

    # Each row's term has only its own eta, so one derivative gives every row's curvature.
    curvatures = jax.jvp(jax.grad(log_likelihood), (eta,), (jnp.ones_like(eta),))[1]
    weights = jnp.maximum(-curvatures, 0)  # an outlier under heavy tails curves the other way
    root = invert_upper(cholesky(X.T * weights[None] @ X + P.T @ P))

    @jax.value_and_grad
    def height(w: Array) -> Array:
        """In coordinates about the centre, where the Normal has a unit covariance."""
        gaps = P @ (centre.coef + root @ w) - p
        return log_likelihood(eta + X @ (root @ w)) - gaps @ gaps / 2

    def highest(w: Array, fixed: Array) -> Array:
        """The maximum from `w`, with no move along the unit vector `fixed`."""

        def climb(state: tuple, _: None) -> tuple[tuple, None]:
            w, (value, slope), length = state
            new = w + length * (slope - fixed * (fixed @ slope))
            better, worse = (new, found := height(new), length), (w, (value, slope), length / 4)
            return jax.tree.map(partial(jnp.where, found[0] >= value), better, worse), None

        return jax.lax.scan(climb, (w, height(w), jnp.ones((), w.dtype)), length=CLIMBS)[0][1][0]

    peak, sd = height(jnp.zeros_like(centre.coef))[1], jnp.linalg.norm(root, axis=1)
    mean, along = centre.coef + root @ peak, root / sd[:, None]
    starts = jnp.vstack([0 * peak, peak[None] - along * (mean / sd)[:, None]])
    heights = jax.vmap(highest)(starts, jnp.pad(along, ((1, 0), (0, 0))))
    found = Values(mean=mean, root=root, deviance=2 * (heights[0] - heights[1:]))
    return jax.tree.map(lambda a: jnp.where(is_usable(weak.status), a, jnp.nan), found)
