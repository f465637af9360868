"""A safeguarded Newton search for a log density's mode, and the whitening that it gives."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.engine.operation import Operation
from bayesjax.model.target import Affine, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.derivatives import undefined
from bayesjax.numerics.linalg import cholesky, eigh, invert_upper
from bayesjax.numerics.lowering import Like
from bayesjax.numerics.pytree import struct

MAX_STEPS = 100
MAX_BACKTRACKS = 30
# Under separation the gain vanishes while the steps do not, so a mode needs small steps too.
SMALL_STEP = 1e-2


@struct
class Mode:
    point: Array
    value: Array
    inverse: Array  # of the curvature, with its eigenvalues made positive
    found: Array

    @property
    def ran_off(self) -> Array:
        """Under a flat prior, all but no curvature means that the search ran towards infinity."""
        spread = jnp.trace(self.inverse, axis1=-2, axis2=-1)
        return spread > jnp.finfo(spread.dtype).eps ** -0.6


def _by_eigenvalues(A: Array) -> tuple[Array, Array]:
    """The inverse of `A` with its eigenvalues made positive, and whether they already were."""
    (values, vectors), least = eigh(A), 8 * jnp.finfo(A.dtype).eps
    return vectors / jnp.maximum(jnp.abs(values), least)[None] @ vectors.T, values[0] > least


def _by_cholesky(A: Array) -> tuple[tuple[Array, Array], Array]:
    root = invert_upper(cholesky(A))
    return (root @ root.T, jnp.array(True)), 8 * jnp.finfo(A.dtype).eps * jnp.sum(root**2) < 1


def _with_ridge(A: Array) -> tuple[Array, Array]:
    """As `_by_eigenvalues`, where only rounding can make one negative."""
    ridge = 8 * len(A) * jnp.finfo(A.dtype).eps
    inverse = _by_cholesky(A + ridge * jnp.eye(len(A), dtype=A.dtype))[0][0]
    return inverse, 2 * ridge * jnp.trace(inverse) < 1


_positive_inverse = Operation(
    lambda A: (A, Like((), bool)), careful=_by_eigenvalues, quick=_by_cholesky, quick_on_cpu=False
)


def find_mode(target: Target, start: Float[Array, "d"], enough: float = 0) -> Mode:
    """Climb from `start`, until a step would gain only rounding, or less than `enough` in the log.

    No derivative passes through the search.
    """
    target, start = jax.lax.stop_gradient((target, start))
    eps, invert = (
        jnp.finfo(start.dtype).eps,
        _with_ridge if target.is_concave else _positive_inverse,
    )

    def step(state: tuple[Array, Array, Mode]) -> tuple[Array, Array, Mode]:
        count, _, z = state[0], state[1], state[2].point
        value, (gradient, hessian) = state[2].value, target.curvature(z)
        finite = jnp.isfinite(value) & jnp.isfinite(gradient).all() & jnp.isfinite(hessian).all()
        diagonal = jnp.abs(jnp.diagonal(hessian))
        unit = jnp.where(diagonal > 0, diagonal, 1) ** -0.5
        units, identity = jnp.outer(unit, unit), jnp.eye(len(z), dtype=z.dtype)
        inverse, concave = invert(jnp.where(finite, hessian * units, identity))
        inverse *= units
        direction = inverse @ gradient
        gain = gradient @ direction
        lost_in_rounding = gain < 16 * eps * (1 + jnp.abs(value))

        def backtrack(search: tuple[Array, ...]) -> tuple[Array, ...]:
            tries, share = search[:2]
            new = target.log_density(z + share / 4 * direction)
            rises = (new > value + 1e-4 * gain * share / 4) | (lost_in_rounding & (new > value - 1))
            return tries + 1, share / 4, rises & jnp.isfinite(new), new

        _, share, moved, new = jax.lax.while_loop(
            lambda search: (search[0] < MAX_BACKTRACKS) & ~search[2],
            backtrack,
            (0, jnp.asarray(4, z.dtype), False, value),
        )
        small = jnp.all(jnp.abs(direction) < SMALL_STEP + eps**0.5 * jnp.abs(z))
        # A kink, as under a double-exponential prior, stalls the search at a true mode.
        stalled = ~moved | (share * gain < eps**0.5 * (share < 1e-3))
        stop = ~finite | stalled | (lost_in_rounding & small) | (concave & (gain < 2 * enough))
        found = stop & finite & concave & (gain < 4 * len(z))
        point = jnp.where(moved & finite, z + share * direction, z)
        return count + 1, stop, Mode(point, jnp.where(moved & finite, new, value), inverse, found)

    blank = Mode(start, target.log_density(start), jnp.diag(start), jnp.array(False))
    return jax.lax.while_loop(lambda s: (s[0] < MAX_STEPS) & ~s[1], step, (0, False, blank))[2]


def _root(target: Target, point: Array, found: Array) -> tuple[Array, Array]:
    """The curvature's Cholesky factor at a mode, or else the identity; and which it is."""
    hessian = target.curvature(point)[1]
    found &= jnp.isfinite(cholesky(jax.lax.stop_gradient(hessian))).all()
    return cholesky(jnp.where(found, hessian, jnp.eye(target.size, dtype=point.dtype))), found


@jax.custom_jvp
def _following(target: Target, point: Array, found: Array) -> Array:
    """`point`, which moves with the target so that the gradient there stays zero."""
    return point


@_following.defjvp
def _following_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """By the implicit function theorem. It is written at the moving point, so every order holds."""
    target, point = primals[0], _following(*primals)
    with jax.default_matmul_precision("highest"):
        slope, pull = jax.jvp(lambda t: jax.grad(t.log_density)(point), (target,), tangents[:1])
        root, found = _root(target, point, primals[2])
        inverse = jnp.where(found, invert_upper(root), 0)
        # A search that ended at a kink or a bound is not where the gradient vanishes.
        stalled = found & (jnp.linalg.norm(slope @ inverse) > SMALL_STEP)
        change = inverse @ (pull @ inverse)
        return point, jnp.where(stalled, undefined(change), change)


def whiten(target: Target, mode: Mode) -> tuple[Target, Array]:
    """Move the target to its mode and curvature, or leave it where it is if it has none."""
    point = _following(target, jnp.where(mode.found, mode.point, 0), mode.found)
    root, found = _root(target, point, mode.found)
    change = Affine(jnp.where(found, point, 0), invert_upper(root).T)
    return target.moved(change, -jnp.log(jnp.diagonal(root)).sum()), found
