"""A proposal with a part at each of several modes, which a wider search has counted."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.engine.keys import Seed, to_normal
from bayesjax.model.mode import find_mode
from bayesjax.model.proposal import SCRAMBLINGS, SHARES, WIDENINGS
from bayesjax.model.rivals import MAX_RADIUS, compare_modes
from bayesjax.model.target import Affine, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import struct

SEARCHES, MAX_MODES = 64, 8
MAX_WIDTH = 4.0  # of the starts that lie about the known modes, in their own spread


@struct
class AmongModes:
    """Shaped like a `Proposal` that leaves the target's coordinates as they are."""

    frame: Affine
    log_det: Array
    parts: Affine  # one for each mode, with an upper-triangular basis
    shares: Array

    def points(self, seed: Seed, count: int) -> tuple[Float[Array, "d n"], Float[Array, "n"]]:
        size, half, dtype = len(self.frame.base), count // (2 * SCRAMBLINGS), self.shares.dtype
        widths, uniform = 1 + WIDENINGS / size**0.5, seed.scrambled(0, size + 1, SCRAMBLINGS, half)
        each = np.repeat(widths, SHARES * half // SHARES.sum()).astype(dtype)
        noise = to_normal(uniform[1:]).astype(dtype) * each[None, None]
        noise = jnp.concatenate([noise, -noise], axis=2).reshape(size, count)
        edges = jnp.cumsum(self.shares)[:-1] / self.shares.sum()
        which = jnp.sum(jnp.tile(uniform[0], (1, 2)).reshape(count, 1) > edges[None], axis=1)
        z = jnp.take_along_axis(
            jax.vmap(Affine.columns, (0, None))(self.parts, noise), which[None, None], 0
        )[0]
        heights = np.log(SHARES / SHARES.sum()) - size * np.log(widths * math.sqrt(2 * math.pi))

        def log_density(part: Affine, share: Array) -> Array:
            squares = jnp.sum((invert_upper(part.basis).T @ (z - part.base[:, None])) ** 2, axis=0)
            own = heights[:, None] - squares[None] / (2 * widths[:, None] ** 2)
            return own.astype(dtype) + jnp.log(share) - jnp.log(jnp.diagonal(part.basis)).sum()

        return z, jax.nn.logsumexp(jax.vmap(log_density)(self.parts, self.shares), axis=(0, 1))


def _starts(target: Target, seed: Seed) -> Array:
    """Half lie about the modes that are known, and half about the unconstrained origin."""
    shape, dtype, frame = (SEARCHES // 2, target.size), target.dtype, target.frame
    widths, radii = (
        jnp.geomspace(1.0, most, shape[0], dtype=dtype)[:, None] for most in (MAX_WIDTH, MAX_RADIUS)
    )
    far = radii * (2 * seed.uniform(1, shape).astype(dtype) - 1) - frame.base[None]
    return jnp.concatenate([widths * seed.normal(0, shape, dtype), far @ frame.inverse_basis()])


def around_modes(target: Target, seed: Seed) -> tuple[AmongModes, Array]:
    """Also whether the list looks complete: where one search alone found a mode, others hide."""
    modes = jax.vmap(lambda z: find_mode(target, z))(_starts(target, seed))
    (best, rivals, _), identity = (
        compare_modes(target, modes),
        Affine.identity(target.size, target.dtype),
    )
    is_best = jnp.arange(SEARCHES) == jnp.argmax((modes.point == best.point[None]).all(1))
    counts = (is_best & best.found) | (rivals.share > 0)
    roots = jax.vmap(cholesky)(
        jnp.where(counts[:, None, None], modes.inverse, identity.basis[None])
    )
    gaps = (modes.point[None] - modes.point[:, None]) @ jax.vmap(invert_upper)(roots)
    same = (jnp.sum(gaps**2, axis=2) < 1) & modes.found[None]
    leads = counts & ~jnp.tril(same & counts[None], -1).any(1)
    mass = jnp.where(leads, jnp.where(is_best, 1, rivals.share / (1 - rivals.share)), 0)
    complete = leads.any() & (leads.sum() <= MAX_MODES) & jnp.all((same.sum(1) > 1) | ~leads)
    # Half the points follow the mass, and half are shared equally, so that no mode has too few.
    shares, kept = jax.lax.top_k(
        mass / mass.sum() + leads / leads.sum().astype(mass.dtype), MAX_MODES
    )
    parts = Affine(jnp.where(leads[:, None], modes.point, 0)[kept], roots[kept])
    return AmongModes(identity, jnp.zeros((), target.dtype), parts, shares / shares.sum()), complete
