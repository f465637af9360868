"""Newton's method by secants, for a target whose gradient is cheap at many points at once.

Each round takes the gradient at the centre and to both sides along each whitened axis. That gives
the curvature over the posterior's whole width, and its skew, from one program.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.model.proposal import PROBE
from bayesjax.model.target import Affine, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import cholesky, eigh, invert_upper

MAX_ROUNDS = 60
# The search ends when a step is this short, in sds, and no curvature changes by this factor.
SHORT_STEP, SAME_CURVATURE = 0.4, 1.6
CURVATURES = (1 / 9, 1e4)  # to which one round's are held, in the last round's units


def _gradients(target: Target, z: Array) -> Array:
    def block(z: Array) -> Array:
        return jax.grad(lambda z: target.log_densities(z).sum())(z)

    return target.in_blocks(block, z, 4)


def searched(
    target: Target, reach: Array, refresh: Callable[[Any, Array], tuple[Any, Array]] | None = None
) -> tuple[Any, Array, Array]:
    """The target whitened at its mode, whether that was found, and `Start.probes`.

    `reach` is the longest step in each unconstrained parameter. `refresh(target, round)` may first
    improve the target about its centre, and says whether that has settled.
    """
    size, dtype = target.size, target.dtype
    identity = jnp.eye(size, dtype=dtype)
    points = jnp.column_stack([jnp.zeros(size, dtype), PROBE * identity, -PROBE * identity])

    def step(state: tuple) -> tuple:
        number, _, _, target, trust, last, _ = state
        target, steady = (target, True) if refresh is None else refresh(target, number)
        found = _gradients(target, points).T
        finite, sound = jnp.isfinite(found[0]).all(), jnp.isfinite(found).all()
        slope, (up, down) = jnp.nan_to_num(found[0]), jnp.split(found[1:], 2)
        secants = (down - up + down.T - up.T) / (4 * PROBE)
        values, vectors = eigh(jnp.where(sound, secants, 9 * identity))
        values = jnp.clip(jnp.abs(values), *CURVATURES)
        whitened, changes = slope @ vectors * values**-0.5, jnp.abs(jnp.log(values))
        move = vectors @ (whitened * values**-0.5)
        raw = move @ target.frame.basis / reach
        trust = jnp.where(raw @ last < 0, trust / 2, jnp.minimum(1.5 * trust, 1))
        share = jnp.minimum(trust / jnp.abs(raw).max(), 1) * (1 + trust) / 2
        done = sound & steady & (whitened @ whitened < SHORT_STEP**2)
        done &= changes.max() < jnp.log(SAME_CURVATURE) * jnp.minimum(1 + number / 4, 3)
        # Later rounds change the widths by less, since a wall makes them swing.
        values = jnp.where((number > 3) & (changes < 3), jnp.sqrt(values), values)
        basis = invert_upper(cholesky(vectors * values[None] @ vectors.T)).T
        target = target.moved(Affine(share * move, basis), jnp.log(jnp.diagonal(basis)).sum())
        skew = (up + down) / 2 - slope[None]
        probes = jnp.concatenate([skew - PROBE * identity, skew + PROBE * identity])
        return number + 1, done | ~finite, done, target, trust, raw, probes

    no = jnp.array(False)
    start = (jnp.int32(0), no, no, target, jnp.ones((), dtype), 0 * reach, points[:, 1:].T)
    _, _, found, target, _, _, probes = jax.lax.while_loop(
        lambda state: (state[0] < MAX_ROUNDS) & ~state[1], step, start
    )
    return target, found, probes
