"""One problem's non-conjugate prior, in the single form that the routes work with."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from bayesjax.model.independent import Independent
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import build, struct


@struct
class Belief:
    """`mixing @ coef - centre` has the independent distributions of `parts`."""

    parts: Independent
    mixing: Array
    centre: Array
    log_det: Array  # of `mixing`
    status: Array

    @staticmethod
    def unmixed(parts: Independent, k: int, dtype: Any) -> "Belief":
        zero = jnp.zeros((), dtype)
        return Belief(parts, jnp.eye(k, dtype=dtype), jnp.zeros(k, dtype), zero, jnp.int32(0))


def standard_normal(k: int, dtype: Any, sigma: Any = None) -> Independent:
    coef = dist.Normal(jnp.zeros(k, dtype), jnp.ones(k, dtype), validate_args=False)
    return build(
        Independent, coef=(coef,), sigma=sigma, dispersion=None, columns=(tuple(range(k)),)
    )
