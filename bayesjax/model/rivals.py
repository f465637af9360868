"""What several searches for a mode found: the best, and the rivals that an answer must cover."""

import jax
import jax.numpy as jnp

from bayesjax.model.mode import Mode, whiten
from bayesjax.model.target import Affine, Rivals, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import cholesky, invert_upper, lower_root

# A rival matters if it has this share of the mass, or is far enough away to add this share to the
# variance.
MIN_SHARE = 0.01
MIN_ADDED_VARIANCE = 0.1
# Random starts lie in (-r, r) on the unconstrained scale, for radii up to this.
MAX_RADIUS = 20.0
# Where to look for a valley, on the way from the best mode to another.
WAYPOINTS = (0.25, 0.5, 0.75, 0.9)


def compare_modes(target: Target, modes: Mode) -> tuple[Mode, Rivals, Affine]:
    """The mode of most mass, its rivals, and coordinates that span them all."""
    dtype = modes.point.dtype
    identity = jnp.eye(target.size, dtype=dtype)
    roots = jax.vmap(cholesky)(jnp.where(modes.found[:, None, None], modes.inverse, identity[None]))
    mass = modes.value + jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)).sum(1)
    found = modes.found & jnp.isfinite(mass)
    index = jnp.argmax(jnp.where(found, mass, -jnp.inf))
    best = jax.tree.map(lambda a: a[index], modes)
    gaps = jnp.where(found[:, None], modes.point - best.point[None], 0)
    whitening = invert_upper(roots[index])
    distance = jnp.linalg.norm(gaps @ whitening, axis=1)
    direction = gaps @ whitening @ whitening.T / jnp.where(distance > 0, distance, 1)[:, None]
    width = jnp.linalg.norm(jnp.einsum("sij,sj->si", roots, direction), axis=1)
    share = jax.nn.sigmoid(mass - mass[index])

    def on_the_way(part: Array) -> Array:
        return jax.vmap(target.log_density)(best.point[None] + part * gaps)

    # Searches that stall at a kink end apart with no valley between them.
    level = jax.lax.map(on_the_way, jnp.asarray(WAYPOINTS, dtype)).min(0)
    apart = (distance > jnp.minimum(1, 2 * width)) & ~(level >= jnp.fmin(modes.value, best.value))
    counts = found & apart & ((share > MIN_SHARE) | (share * distance**2 > MIN_ADDED_VARIANCE))
    rivals = Rivals(
        origin=target.frame(best.point),
        direction=jnp.where(counts[:, None], direction @ target.frame.inverse_basis().T, 0),
        distance=jnp.where(counts, distance, 1),
        width=jnp.where(counts, width, 1),
        share=jnp.where(counts, share, 0),
    )
    # Half the weight on the best mode and half on the others, however many searches found each.
    weights = counts / (2 * jnp.maximum(counts.sum(), 1)).astype(dtype)
    shift = weights @ gaps
    spread = best.inverse + (gaps * weights[:, None]).T @ gaps - jnp.outer(shift, shift)
    return best, rivals, Affine(best.point + shift, lower_root(spread))


def settle(target: Target, modes: Mode, fallback: Array) -> tuple[Target, Array, Rivals | None]:
    """Whiten at the best of `modes`, or across them if it has rivals, or else at `fallback`.

    Also give whether a mode was found, and its rivals. A single search has none.
    """
    if len(modes.value) == 1:
        return *whiten(target, jax.tree.map(lambda a: a[0], modes)), None
    best, rivals, across = compare_modes(jax.lax.stop_gradient(target), modes)
    peaked, found = whiten(target, best)
    plain = Affine(fallback, jnp.eye(target.size, dtype=fallback.dtype))
    change = jax.tree.map(lambda a, b: jnp.where(rivals.exist, a, b), across, plain)
    rough = target.moved(change, jnp.log(jnp.diagonal(change.basis)).sum())
    return peaked.or_else(found & ~rivals.exist, rough), found | rivals.exist, rivals
