"""One problem's own likelihood for its coefficients, as a Normal, without its prior.

It is the log likelihood's second-order expansion about the posterior's centre, so its mean is the
one-step estimator. Unlike the maximum, that exists under separation too. A Normal understates the
evidence for a large effect (Hauck and Donner 1977), so each coefficient's likelihood ratio against
zero is found as well.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.families.base import Family
from bayesjax.model.observed import observe
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows

# Where the rows say nothing, the Normal is this many times as wide as the prior.
VAGUE = 1e3
CLIMBS = 8  # steps up the likelihood, for each end of a ratio


def normal_likelihood(
    source: Factor | Rows, centre: Values, family: Family, prior_root: Float[Array, "k k"]
) -> Values:
    """Its `mean`, a `root` of its covariance, and each coefficient's `deviance` at zero.

    The family's own blocks are held at `centre`. `prior_root` is
     a root of the prior's covariance, which gives the coefficients their units.
    """
    data = observe(source, family, prior_root.dtype)
    X, eta = data.rows.X @ prior_root, data.rows.X @ centre.coef + data.rows.offset
    blocks = {block.name: centre[block.name] for block in family.blocks}

    def log_likelihood(eta: Array) -> Array:
        return data.power @ family.each_row(family.log_prob, data.rows, [eta], **blocks)

    # Each row's term has only its own eta, so one derivative gives every row's curvature.
    slopes, curvatures = jax.jvp(jax.grad(log_likelihood), (eta,), (jnp.ones_like(eta),))
    weights = jnp.maximum(-curvatures, 0)  # an outlier under heavy tails curves the other way
    information = X.T * weights[None] @ X + jnp.eye(X.shape[1], dtype=X.dtype) / VAGUE**2
    inverse = invert_upper(cholesky(information))
    X, root = X @ inverse, prior_root @ inverse  # in coordinates w where the Normal is standard
    peak = slopes @ X

    def highest(w: Array, fixed: Array) -> Array:
        """The log likelihood's maximum from `w`, with no move along the unit vector `fixed`."""
        at = jax.value_and_grad(lambda w: log_likelihood(eta + X @ w))

        def climb(state: tuple, _: None) -> tuple[tuple, None]:
            w, (value, slope), length = state
            new = w + length * (slope - fixed * (fixed @ slope))
            better, worse = (new, found := at(new), length), (w, (value, slope), length / 4)
            return jax.tree.map(partial(jnp.where, found[0] >= value), better, worse), None

        return jax.lax.scan(climb, (w, at(w), jnp.ones((), w.dtype)), length=CLIMBS)[0][1][0]

    mean, sd = centre.coef + root @ peak, jnp.linalg.norm(root, axis=1)
    along = root / sd[:, None]
    starts = jnp.vstack([0 * peak, peak[None] - along * (mean / sd)[:, None]])
    heights = jax.vmap(highest)(starts, jnp.pad(along, ((1, 0), (0, 0))))
    return Values(mean=mean, root=root, deviance=2 * (heights[0] - heights[1:]))
