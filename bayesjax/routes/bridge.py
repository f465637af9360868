"""The evidence from a sampler's draws, by bridge sampling (Meng and Wong, 1996)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.engine.keys import Seed
from bayesjax.model.target import Affine, Target
from bayesjax.numerics.arrays import Array, Scalar
from bayesjax.numerics.linalg import cholesky, invert_upper

POINTS = 256  # of each kind: from the chains, and from a Normal fitted to their other draws
ROUNDS = 8
STREAM = 2**30 + 1  # of random numbers; no sampler uses it


def log_evidence(target: Target, z: Float[Array, "draws chains d"], seed: Seed) -> Scalar:
    size, (early, late) = target.size, (half.reshape(-1, target.size) for half in jnp.split(z, 2))
    count = min(POINTS, len(late))
    centred = early - (mean := early.mean(0))[None]
    scatter, pull = centred.T @ centred / len(early), 2 * size / len(early)
    root = cholesky((scatter + jnp.diag(pull * jnp.diagonal(scatter) + 1e-6)) / (1 + pull))
    drawn = (late[:: len(late) // count][:count] - mean[None]) @ invert_upper(root)
    noise = jnp.concatenate([drawn, seed.normal(STREAM, (count, size), z.dtype)]).T
    ratios = target.at_points(Affine(mean, root).columns(noise)) + jnp.sum(noise**2, axis=0) / 2
    own, normal = jnp.split(ratios, 2)

    def improved(_: Array, guess: Array) -> Array:
        above, below = jax.nn.sigmoid(normal - guess).sum(), jax.nn.sigmoid(guess - own).sum()
        return guess + jnp.log(above / below)

    constant = size / 2 * math.log(2 * math.pi) + jnp.log(jnp.diagonal(root)).sum()
    return jax.lax.fori_loop(0, ROUNDS, improved, own.mean()) + constant + target.log_constant
