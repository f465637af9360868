"""A coefficient's probability of lying below zero, where zero is too far out for any point.

It is Laplace's approximation to the marginal, integrated by the r* formula (DiCiccio and Martin,
1991). Its relative error stays bounded however small the probability is.
"""

import jax
import jax.numpy as jnp

from bayesjax.model.mode import find_mode
from bayesjax.model.target import Target
from bayesjax.numerics.arrays import Array, Scalar, Vector, column_sums
from bayesjax.numerics.linalg import cholesky
from bayesjax.numerics.pytree import struct

ENOUGH = 0.02  # a search that is this near its top, in the log, is one step from it


@struct
class _Held(Target):
    """`whole` on the plane where `direction @ z` is `level`, times a unit Normal across it."""

    whole: Target
    direction: Array
    level: Array

    @property
    def is_concave(self) -> bool:
        return self.whole.is_concave

    def on_plane(self, z: Vector) -> Vector:
        return z + (self.level - self.direction @ z) * self.direction

    def log_density(self, z: Array) -> Array:
        return self.whole.log_density(self.on_plane(z)) - (self.direction @ z) ** 2 / 2

    def curvature(self, z: Array) -> tuple[Array, Array]:
        (gradient, hessian), own = self.whole.curvature(self.on_plane(z)), self.direction
        across = column_sums(own[:, None] * hessian)
        across -= (across @ own + 1) / 2 * own
        gradient -= (gradient + z) @ own * own
        return gradient, hessian - jnp.outer(across, own) - jnp.outer(own, across)


def score_above_zero(target: Target, index: Array) -> Scalar:
    """The Normal score of P(parameter `index` > 0), for a target whitened at its mode; or NaN."""
    along, origin = target.frame.basis[:, index], jnp.zeros_like(target.frame.base)
    sd = jnp.linalg.norm(along)
    held = _Held(target.frame, None, target, along / sd, -target.frame.base[index] / sd)
    mode = find_mode(held, origin, ENOUGH)
    value, gradient = jax.value_and_grad(target.log_density)(held.on_plane(mode.point))
    root = jnp.sqrt(2 * (target.log_density(origin) - value))
    log_q = jnp.log(-jnp.sign(held.level) * (gradient @ held.direction))
    log_q -= jnp.log(jnp.diagonal(cholesky(mode.inverse))).sum()
    score = -jnp.sign(held.level) * (root + (log_q - jnp.log(root)) / root)
    return jnp.where(mode.found & jnp.isfinite(score), score, jnp.nan)
