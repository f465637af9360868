"""Where else to search for a regression's mode, when it can have several.

Least squares follows outliers of high leverage, and a Student-t posterior has a mode there too. A
prior that the rows contradict can leave one mode near the rows and another near itself.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.engine.keys import Seed
from bayesjax.model.observed import Observed, linearised
from bayesjax.model.regression import RegressionTarget
from bayesjax.model.rough import block_starts
from bayesjax.model.target import Affine
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import cholesky, invert_upper

# Fits through about k rows each. If half of them avoid the outliers, all fail once in 4,000.
SUBSETS = 12
REWEIGHTINGS = 3
SCALE_STEPS = 6


def weighted_fit(
    A: Float[Array, "n k"], residual: Float[Array, "n"], weights: Float[Array, "n"]
) -> Float[Array, "k"]:
    """The z that minimises sum(weights * (residual - A @ z)^2), for a roughly whitened A."""
    gram, limits = A.T * weights[None] @ A, jnp.finfo(A.dtype)
    ridge = 16 * limits.eps * jnp.trace(gram) + limits.tiny**0.5
    root = invert_upper(cholesky(gram + ridge * jnp.eye(len(gram), dtype=A.dtype)))
    return root @ ((weights * residual) @ A @ root)


def _robust_fits(
    eta: Affine, response: Array, weights: Array, used: Array, df: float
) -> tuple[Array, Array]:
    """Two values of z, where the linear predictor is `eta(z)`, and sigma at each.

    They are the best of several fits that resist outliers, and the best that is unlike it.
    """
    root = jnp.sqrt(weights)
    A, y = eta.basis.T * root[:, None], (response - eta.base) * root
    count, limits = jnp.maximum(used.sum(), 1), jnp.finfo(y.dtype)
    floor = (limits.eps * jnp.linalg.norm(response * root)) ** 2 / count + limits.tiny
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
        first = jnp.select([number == 0, number == 1], [used, (1 + leverage) ** -3], subset)

        def refit(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            z = weighted_fit(A, y, state[1])
            return z, central((y - A @ z) ** 2)

        z = jax.lax.fori_loop(0, REWEIGHTINGS + 1, refit, (A[0], used * first))[0]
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
    return z[chosen], jnp.sqrt(variance[chosen])


def other_starts(rough: RegressionTarget, data: Observed, follows_rows: bool) -> list[Array]:
    """Points from which a search may reach another mode."""
    rough, data = jax.lax.stop_gradient((rough, data))
    family, density, k = rough.family, rough.density, data.rows.k
    width, (response, weights) = k + family.has_intercept, linearised(data, family)
    eta, mixed = (
        Affine(rough.linear.base[part], rough.linear.basis[:width, part])
        for part in (slice(len(response)), slice(-rough.size, k - rough.size or None))
    )

    def point(z: Array, noise: Array) -> Array:
        wanted = block_starts(family, rough.blocks[1:], noise)[width - k :]
        frame = rough.frame
        return jnp.append(z, (wanted - frame.base[width:]) / jnp.diagonal(frame.basis)[width:])

    starts: list[Array] = []
    if family.tail_df is not None:
        starts += map(point, *_robust_fits(eta, response, weights, data.power, family.tail_df))
    if follows_rows or density is None or density.flat.all():
        return starts
    if rough.is_log_concave:
        return starts
    loc, tightness, _ = density.normal_shape()
    by_rows = weighted_fit(eta.basis.T, response - eta.base, weights)
    by_prior = weighted_fit(mixed.basis.T, loc[:k] - mixed.base, tightness[:k] ** 2)
    for z in (by_rows, by_prior):
        starts.append(
            point(z, jnp.sqrt(weights @ (response - eta(z)) ** 2 / jnp.maximum(data.n, 1)))
        )
    return starts
