"""A multilevel posterior with its varying effects, which are drawn when they are needed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.model.multilevel.levels import effect_draws
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Draws
from bayesjax.numerics.pytree import settings
from bayesjax.reduce.rows import Rows
from bayesjax.results.components import Components, at_draws, effects_name
from bayesjax.results.knots import KnotMarginal, tabulated
from bayesjax.results.points import PointView, masked
from bayesjax.results.samples import matched_to

# A model that makes more values than this for one draw has fewer draws, in steps of two.
DRAWS, LEAST_DRAWS, VALUES = 2000, 500, 2**14
EFFECT_BLOCK = 256  # summarised at a time


def num_draws(post: Any) -> int:
    return max(DRAWS >> (post.data.levels.values // VALUES).bit_length(), LEAST_DRAWS)


def effects_work(post: Any) -> int:
    """The values that one problem makes to draw its effects."""
    return num_draws(post) * min(post.data.levels.values, VALUES)


def _common_draws(post: Any) -> Draws:
    """Spread evenly over all that the form has, and harmless if there is no answer."""
    draws, count = post.form.view(post).plenty(), num_draws(post)
    index = np.arange(count) * len(draws.coef) // count
    return jax.tree.map(lambda a: jnp.where(post.usable, a[index], 0.5), draws)


def with_effects(post: Any, draws: Draws, joint: bool) -> Draws:
    each = zip(post.own_prior.groupings, effect_draws(post, draws, joint), strict=True)
    return draws | {effects_name(grouping): own for grouping, own in each}


def chains_with_effects(post: Any, chains: Draws) -> Draws:
    """For one problem, whose draws are `(chain, draw, *block)`."""
    shape = chains.coef.shape[:2]
    flat = jax.tree.map(lambda a: jnp.nan_to_num(a, nan=0.5).reshape(-1, *a.shape[2:]), chains)
    found = jax.tree.map(
        lambda a: jnp.where(post.usable, a, jnp.nan), with_effects(post, flat, True)
    )
    return jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), found) | chains


class MultilevelView(PointView):
    def __init__(self, post: Any, joint: bool) -> None:
        super().__init__(post)
        self.all = with_effects(post, _common_draws(post), joint)

    def plenty(self) -> Draws:
        return self.all

    def draws(self, seed: Seed, count: int) -> Draws:
        """In random order, repeated only once all have been used."""
        order = jax.random.permutation(seed.key(), len(self.all.coef))
        return jax.tree.map(lambda a: a[order[jnp.arange(count) % len(order)]], self.all)

    def _components(self, row: Rows, count: int) -> Components:
        at = at_draws(self.post, self.all, row)
        some = jax.tree.map(lambda a: a[:: -(-len(a) // count)], at)
        some["eta"] = matched_to(some.eta[None], at.eta.mean()[None], at.eta.std()[None])[0]
        return Components(self.post.family, some, jnp.full_like(some.eta, 1 / len(some.eta)))


@settings
class Which:
    factor: int


def effect_marginals(post: Any, which: Which) -> KnotMarginal:
    """For one problem, `(levels, q)`."""
    draws = effect_draws(post, _common_draws(post), joint=False)[which.factor]
    values = draws.reshape(len(draws), -1).T
    weights = jnp.full(len(draws), 1 / len(draws), np.float32)

    def summarised(values: Array) -> tuple[Array, Array, Array]:
        mean, sd = values.mean(), values.std()
        standard = ((values - mean) / jnp.where(sd > 0, sd, 1)).astype(np.float32)
        return mean, sd, mean + sd * tabulated(standard[None], weights)[0]

    found = jax.lax.map(summarised, values, batch_size=EFFECT_BLOCK)
    mean, sd, knots = (a.reshape(draws.shape[1:] + a.shape[1:]) for a in found)
    df = jnp.full_like(sd, max(post.data.levels.structure.levels[which.factor] - 1, 1))
    found = KnotMarginal(mean, sd, knots, jnp.full_like(sd, jnp.nan), df)
    return masked(found, jnp.broadcast_to(post.usable, sd.shape))
