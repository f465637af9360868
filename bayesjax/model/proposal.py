"""Where importance sampling puts its points: near a Normal, bent to follow the posterior.

With third derivatives T of a whitened log density, a coordinate i has an sd that grows as
exp(T_iij z_j / 2) with a later one, and a mean that moves as T_jji z_j^2 / 2. Those are a funnel
and a banana, and both keep the map triangular, so that its Jacobian is known.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.engine.keys import Seed, to_normal
from bayesjax.model.target import Affine, Start, Target
from bayesjax.numerics.arrays import Array, cast, column_sums
from bayesjax.numerics.linalg import invert_upper, lower_root
from bayesjax.numerics.pytree import struct

SCRAMBLINGS = 8
# Of every 16 points, how many come from each of three Normals, and by how much each is widened,
# times the root of the dimension. The wide ones keep the weights of a heavier tail bounded.
SHARES, WIDENINGS = np.array([12, 3, 1]), np.array([0.2, 1.4, 3.4])
# The fewest points that give every scrambling its shares, mirrored.
LEAST_POINTS = 2 * SCRAMBLINGS * int(SHARES.sum())
BEND_UNIT = 1 / 64  # so that each fits a byte
# Beyond this many sds a bend grows more slowly, since the expansion no longer holds there.
BEND_REACH = 2.5
MAX_BEND, MAX_SKEW, MAX_SHIFT = 0.5, 0.15, 1.5
PROBE = math.sqrt(3)  # the nodes of the three-point Gauss-Hermite rule
# Weights are flattened by the first of these powers that leaves enough points to learn from.
POWERS = (1.0, 0.7, 0.5, 0.3, 0.15, 0.0)
LEAST_TO_LEARN = 100
MAX_LEARNT = 24  # parameters, beyond which a round's points can tell only their mean
# Weights understate a spread whose tails they have not reached, so it is widened by this, over the
# dimension.
MARGIN = 1.2


@struct
class Proposal:
    frame: Affine  # from the bent noise; its basis is lower triangular
    bends: Array  # T_iij / 2, in `BEND_UNIT`s

    def points(self, seed: Seed, count: int) -> tuple[Float[Array, "d n"], Float[Array, "n"]]:
        """Bent noise, in float32 and one scrambling after another, and its log density."""
        size, half = len(self.bends), count // (2 * SCRAMBLINGS)
        widths = 1 + WIDENINGS / size**0.5
        each = np.repeat(widths, SHARES * half // SHARES.sum()).astype(np.float32)
        noise = to_normal(seed.scrambled(0, size, SCRAMBLINGS, half)) * each[None, None]
        noise = jnp.concatenate([noise, -noise], axis=2).reshape(size, count)
        heights = np.log(SHARES / SHARES.sum()) - size * np.log(widths * math.sqrt(2 * math.pi))
        squares, slopes = column_sums(noise**2), (widths**-2 / 2).tolist()
        rates = (np.array(slopes[-1]) - slopes).astype(np.float32)[:-1, None]
        narrower = jnp.exp(
            rates * squares[None] + (heights - heights[-1]).astype(np.float32)[:-1, None]
        )
        log_density = jnp.log(1 + column_sums(narrower)) + float(heights[-1]) - slopes[-1] * squares

        bends = self.bends.astype(np.float32) * BEND_UNIT
        skew = jnp.clip(jnp.diagonal(bends) / 3, -MAX_SKEW, MAX_SKEW)[:, None]
        root = jnp.sqrt(1 + (noise / BEND_REACH) ** 2)
        slope, square = noise / root, 2 * BEND_REACH**2 * (root - 1) - 0.9  # of mean near 0
        log_scale = jnp.triu(bends, 1) @ slope
        bent = (noise + skew * square) * jnp.exp(log_scale) + jnp.tril(bends, -1).T @ square
        return bent, log_density - column_sums(log_scale + jnp.log(1 + 2 * skew * slope))

    @property
    def log_det(self) -> Array:
        return jnp.log(jnp.abs(jnp.diagonal(self.frame.basis))).sum()


def _in_units(bends: Array) -> Array:
    return jnp.round(jnp.clip(jnp.nan_to_num(bends) / BEND_UNIT, -127, 127)).astype(np.int8)


def around_mode(start: Start, target: Target) -> Proposal:
    """From the gradients on each side of the origin, if that is the only mode."""
    trusted = start.at_mode & ~start.several_modes
    steps = PROBE * jnp.eye(target.size, dtype=target.dtype)
    if (both := start.probes) is None:
        both = jax.vmap(jax.grad(target.log_density))(jnp.concatenate([steps, -steps]))
    up, down = jnp.split(jnp.where(trusted & jnp.isfinite(both).all(), both, 0), 2)
    curvature = jnp.diagonal(down - up) / (2 * PROBE)
    sd = jnp.where(curvature > 0, jnp.maximum(curvature, 1 / 4), 1) ** -0.5
    third = (up + down) / (2 * PROBE**2)
    shift = jnp.clip(third.sum(0) * sd, -MAX_SHIFT, MAX_SHIFT) * sd
    bends = jnp.clip(third * jnp.outer(sd**2, sd), -MAX_BEND, MAX_BEND)
    scale = jnp.maximum(sd, 1)
    if not target.is_log_concave:  # a tail may be long, so each axis is as wide as its flatter side
        flatter = jnp.minimum(jnp.diagonal(down), -jnp.diagonal(up)) / PROBE
        scale = jnp.where(curvature > 0, jnp.clip(flatter, 1 / 4, 1), 1) ** -0.5
        scale *= 1 + MARGIN / ((4 if target.is_transported else 2) * target.size)
        bends += jnp.triu(bends, 1) * (scale[None] - 1)
    return Proposal(Affine(shift, jnp.diag(scale)), _in_units(bends))


def around(normal: Affine, target: Target) -> Proposal:
    """With the moments of a Normal over the unconstrained parameters."""
    inverse, identity = target.frame.inverse_basis(), jnp.eye(target.size, dtype=target.dtype)
    own = normal.basis @ inverse
    still = jnp.diag(~normal.basis.any(0)) @ target.frame.basis.T  # columns that repeat others
    root = lower_root(own.T @ own + jnp.diag(still.any(0)) + 1e-6 * identity)
    return Proposal(
        Affine((normal.base - target.frame.base) @ inverse, root), _in_units(0 * identity)
    )


def _shrunk(found: Array, towards: Array, noise: Array) -> Array:
    """By James and Stein's rule, for errors whose squares add up to `noise`."""
    gap = found - towards
    return towards + jnp.maximum(1 - noise / jnp.sum(gap**2), 0) * gap


def _linear_part(bends: Array) -> Array:
    """The scale that each coordinate needs, to have a variance near 1 once it is bent."""
    moved = 2 * jnp.sum(jnp.tril(bends, -1) ** 2, axis=0)
    return jnp.sqrt(jnp.maximum(1 - moved, 1 / 4)) * jnp.exp(-jnp.sum(jnp.triu(bends, 1) ** 2, 1))


def adapted(old: Proposal, bent: Float[Array, "d n"], log_weights: Float[Array, "n"]) -> Proposal:
    """With the first three moments of its weighted points, as far as those can be told."""
    identity = jnp.eye(len(bent), dtype=bent.dtype)
    powers = jnp.asarray(POWERS, bent.dtype)[:, None]
    tried = jax.nn.softmax(powers * jnp.maximum(log_weights - log_weights.max(), -1e4)[None])
    weights = tried[jnp.argmax(LEAST_TO_LEARN * jnp.sum(tried**2, axis=1) < 1)]

    before = old.bends.astype(bent.dtype) * BEND_UNIT
    unit = _linear_part(before)
    x = bent * unit[:, None]
    mean = x @ weights
    x -= mean[:, None]
    # An estimate's squared errors add up to about this. A mirrored pair is one draw of a square.
    size, share = len(x), weights @ weights
    noise = 2 * size * (size + 1) * share if size <= MAX_LEARNT else jnp.inf
    margin = 1 + MARGIN / size
    root = lower_root(
        _shrunk(x * weights[None] @ x.T, identity / margin**2, noise) + 1e-4 * identity
    )
    x = invert_upper(root.T) @ x
    bends = _shrunk((x**2 - 1) * weights[None] @ x.T / 2, before, noise / 2)
    bends = jnp.clip(bends, -MAX_BEND, MAX_BEND)
    scale = _linear_part(bends)
    change = Affine(mean / unit, margin * scale[:, None] * root / unit[None])
    bends += jnp.tril(bends, -1) * (1 / scale[None] - 1)
    new = Proposal(old.frame.after(cast(change, old.frame.base.dtype)), _in_units(bends))
    sound = jnp.isfinite(change.basis).all()
    return jax.tree.map(lambda a, b: jnp.where(sound, a, b), new, old)
