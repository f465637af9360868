"""Independent draws from one problem's proper prior."""

from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.engine.keys import Seed
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Block, Blocks, Draws
from bayesjax.numerics.householder import thin_qr
from bayesjax.numerics.linalg import invert_upper
from bayesjax.priors.density import Density, scalar

# A distribution that its block cuts off is drawn from again, and gives NaN after this many tries.
MAX_TRIES = 10_000
INSIDE = {"positive": lambda x: x > 0, "unit": lambda x: (x > 0) & (x < 1)}


def _block(d: Any, block: Block, key: jax.Array, count: int, dtype: Any) -> Array:
    inside, shape = INSIDE.get(block.constraint, jnp.isfinite), (count, block.size)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, values = state
        new = d.sample(jax.random.fold_in(key, number), shape).reshape(*shape, -1)[..., 0]
        return number + 1, jnp.where(jnp.isnan(values) & inside(new), new.astype(dtype), values)

    values = jax.lax.while_loop(
        lambda state: jnp.isnan(state[1]).any() & (state[0] < MAX_TRIES),
        attempt,
        (0, jnp.full(shape, jnp.nan, dtype)),
    )[1]
    values = jnp.sort(values, axis=1) if block.constraint == "ordered" else values
    return values.reshape(count, *block.shape)


def _one(d: Any, key: jax.Array) -> Array:
    return scalar(d.sample(key))


def from_density(density: Density, blocks: Blocks, seed: Seed, count: int) -> Draws:
    """Of the coefficients and of `blocks`."""
    flat = ["some coefficients"] * bool(density.flat.any())
    if flat := flat + [block.name for block in blocks if density.blocks[block.name] is None]:
        raise ValueError(
            f"the prior is flat on {' and '.join(flat)}, so it cannot be drawn from; give each a "
            "distribution, as in bj.Independent(dist.Normal(0, 1), sigma=dist.HalfNormal(1))"
        )
    dtype = density.centre.dtype
    own = Draws(
        (b.name, _block(density.blocks[b.name], b, seed.fold(1, i).key(), count, dtype))
        for i, b in enumerate(blocks)
    )
    mixed = jnp.zeros((count, len(density.centre)), dtype)
    for i, (d, columns) in enumerate(density.kinds):
        keys = jax.random.split(seed.fold(2, i).key(), (count, len(columns)))
        mixed = mixed.at[:, columns].set(jax.vmap(jax.vmap(_one), (None, 0))(d, keys).astype(dtype))
    if density.bend is not None:
        mixed = jax.vmap(density.bend.drawn)(mixed, own)
    q, r = thin_qr(density.mixing)
    coef = (mixed + density.centre[None]) @ q @ invert_upper(r).T
    return Draws(coef=coef) | {block.name: own[block.name] for block in blocks if block.reported}
