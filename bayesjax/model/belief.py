"""One problem's non-conjugate prior, in the single form that the routes work with."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from bayesjax.model.independent import Independent
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import build, replace, struct
from bayesjax.numerics.status import Status, verdict


@struct
class Belief:
    """`mixing @ coef - centre` has the independent distributions of `parts`."""

    parts: Independent
    mixing: Array
    centre: Array
    log_det: Array  # of `mixing`
    status: Array
    # (a, b), where a (log extra - b) is added to `mixing @ coef`: the two are then correlated.
    tilt: tuple[Array, Array] | None = None

    @staticmethod
    def of(prior: Independent, k: int, dtype: Any) -> "Belief":
        identity, zero, joint = jnp.eye(k, dtype=dtype), jnp.zeros((), dtype), prior.joint
        if joint is None:
            return Belief(prior, identity, jnp.zeros(k, dtype), zero, jnp.int32(0))
        valid = jnp.isfinite(joint.mixing).all() & jnp.isfinite(joint.loc).all()
        valid &= jnp.all(jnp.diagonal(joint.mixing) != 0)
        mixing, loc = jnp.where(valid, joint.mixing, identity), jnp.where(valid, joint.loc, 0)
        parts = replace(standard_normal(k, dtype, prior.sigma), dispersion=prior.dispersion)
        log_det = jnp.log(jnp.abs(jnp.diagonal(mixing))).sum()
        return Belief(parts, mixing, mixing @ loc, log_det, verdict({Status.INVALID_PRIOR: ~valid}))


def standard_normal(k: int, dtype: Any, sigma: Any = None) -> Independent:
    coef = dist.Normal(jnp.zeros(k, dtype), jnp.ones(k, dtype), validate_args=False)
    return build(
        Independent, coef=(coef,), sigma=sigma, dispersion=None, columns=(tuple(range(k)),)
    )
