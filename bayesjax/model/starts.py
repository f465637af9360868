"""Where else to search for a regression's mode, when it can have several.

Least squares follows outliers of high leverage, and a Student-t posterior has a mode there too. A
prior that the rows contradict can leave one mode near the rows and another near itself.
"""

import jax
import jax.numpy as jnp

from bayesjax.engine.keys import Seed
from bayesjax.model.observed import Observed
from bayesjax.model.target import Affine
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import cholesky, invert_upper

# Fits through about k rows each. If half of them avoid the outliers, all fail once in 4,000.
SUBSETS = 12
REWEIGHTINGS = 3
SCALE_STEPS = 6


def weighted_fit(A: Array, residual: Array, weights: Array) -> Array:
    """The z that minimises sum(weights * (residual - A @ z)^2), for a roughly whitened A."""
    gram, limits = A.T * weights[None] @ A, jnp.finfo(A.dtype)
    ridge = 16 * limits.eps * jnp.trace(gram) + limits.tiny**0.5
    root = invert_upper(cholesky(gram + ridge * jnp.eye(len(gram), dtype=A.dtype)))
    return root @ ((weights * residual) @ A @ root)


def robust_fits(eta: Affine, data: Observed, df: float) -> tuple[Array, Array]:
    """Two values of z, where the linear predictor is `eta(z)`, and the log of sigma at each.

    They are the best of several fits that resist outliers, and the best that is unlike it.
    """
    used, root = data.power, jnp.sqrt(data.weights)
    A, y = eta.basis.T * root[:, None], (data.rows.y - eta.base) * root
    count, limits = jnp.maximum(used.sum(), 1), jnp.finfo(y.dtype)
    floor = (limits.eps * jnp.linalg.norm(data.rows.y * root)) ** 2 / count + limits.tiny
    # By a row's place among those used, so that padding changes nothing.
    place = jnp.maximum(jnp.cumsum(used > 0) - 1, 0)

    def typical(squares: Array) -> Array:
        return jnp.exp(used @ jnp.log(squares + floor) / count)

    def central(squares: Array) -> Array:
        return used / (1 + squares / (4 * typical(squares))) ** 2

    leverage = jnp.sum(A**2, axis=1)
    leverage /= jnp.exp(used @ jnp.log(leverage + limits.tiny) / count)

    def candidate(number: Array) -> tuple[Array, Array, Array]:
        order = Seed(jnp.zeros(2, jnp.uint32)).uniform(number, used.shape)[place].astype(y.dtype)
        order -= jnp.min(order, where=used > 0, initial=1)
        subset = jnp.exp(-4 * jnp.abs(order) * count / A.shape[1]) + limits.eps**0.5
        weights = jnp.select([number == 0, number == 1], [used, (1 + leverage) ** -3], subset)

        def refit(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            z = weighted_fit(A, y, state[1])
            return z, central((y - A @ z) ** 2)

        z = jax.lax.fori_loop(0, REWEIGHTINGS + 1, refit, (A[0], used * weights))[0]
        squares = (y - A @ z) ** 2

        def rescale(_: Array, variance: Array) -> Array:
            return used @ ((df + 1) * squares / (df + squares / variance)) / count + floor

        variance = jax.lax.fori_loop(0, SCALE_STEPS, rescale, 4 * typical(squares))
        misfit = count * jnp.log(variance) + (df + 1) * used @ jnp.log1p(squares / variance / df)
        return z, variance, jnp.where(jnp.isfinite(misfit), misfit, jnp.inf)

    z, variance, misfit = jax.lax.map(candidate, jnp.arange(SUBSETS + 2))
    best = jnp.argmin(misfit)
    gaps = z - z[best][None]
    unlike = jnp.sum(gaps @ (A.T @ A) * gaps, axis=1) > count * variance[best]
    chosen = jnp.stack([best, jnp.argmin(jnp.where(unlike, misfit, jnp.inf))])
    return z[chosen], jnp.log(variance[chosen]) / 2
