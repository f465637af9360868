"""One row's response as a family's distribution, averaged over points from the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri

from bayesjax.engine.keys import Seed
from bayesjax.families.base import Family, as_count
from bayesjax.model.multilevel.levels import natural_roots
from bayesjax.numerics import stacks
from bayesjax.numerics.arrays import Array, Scalar
from bayesjax.numerics.blocks import MAPS, Values
from bayesjax.numerics.points import shuffled_points
from bayesjax.numerics.special import invert
from bayesjax.reduce.rows import Rows
from bayesjax.reduce.varying import Grouping, Groupings, VaryingRows, term_places


def effects_name(grouping: Grouping) -> str:
    return f"{grouping.name}_effects"


def _varying_part(groupings: Groupings, draws: Any, row: VaryingRows) -> Array:
    """A level that was not fitted comes from the population, by noise that its number chooses."""
    count, total = len(draws.coef), jnp.zeros_like(draws.coef[:, 0])
    noise = jnp.asarray(shuffled_points(count, len(row.Z))[::-1], total.dtype)
    each = zip(
        groupings, term_places(groupings), natural_roots(draws, groupings), row.index, strict=True
    )
    for grouping, part, root, index in each:
        effects, level = draws[effects_name(grouping)], index.astype(np.int32)
        turn = Seed(jnp.zeros(2, np.uint32)).fold(level, part.start).words[0] % count
        new = jnp.stack(
            stacks.times(root, list(jnp.roll(noise[:, part], turn.astype(np.int32), axis=0).T)), 1
        )
        fitted = (level >= 0) & (level < effects.shape[1])
        total += jnp.where(fitted, effects[:, level], new) @ row.Z[part]
    return total


def at_draws(post: Any, draws: Values, row: Rows) -> Values:
    """What the family needs for one filled row, along the draws."""
    family, ones = post.family, jnp.ones_like(draws.coef[:, 0])
    etas = [draws.coef @ (row.X * mask) for mask in family.masks(post.k)]
    if row.varying is not None:
        etas[0] += _varying_part(post.own_prior.groupings, draws, row.varying)
    at = Values(zip(family.predictors, [etas[0] + row.offset, *etas[1:]], strict=True))
    return at | {block.name: draws[block.name] for block in family.blocks} | of_row(post, row, ones)


def log_likelihoods(family: Family, at: Values, y: Scalar, weight: Scalar) -> Array:
    """One row's, along the draws."""
    each = jax.vmap(lambda at: family.log_prob(y, at) + family.log_constant(y, at))(at)
    return each if family.precisions else weight * each


def of_row(post: Any, row: Rows, ones: Array) -> dict[str, Array]:
    known = {"sigma": post.own_prior.sigma} if post.own_prior.knows_noise else {}
    given = known | {"weight": row.weights if post.family.precisions else 1, "trials": row.trials}
    return {name: ones * value for name, value in given.items()}


def solve_quantile(
    cdf: Callable[[Array], Array], q: Scalar, low: Scalar, high: Scalar, smooth: bool = True
) -> Scalar:
    """On the probit scale, where Newton's method needs few steps."""
    inside, info = (q > 0) & (q < 1), jnp.finfo(q.dtype)
    probit = ndtri(jnp.where(inside, q, 0.5))
    root = invert(
        lambda x: ndtri(jnp.clip(cdf(x), info.tiny, 1 - info.eps)), probit, low, high, smooth
    )
    return jnp.where(inside, root, jnp.where(q == 0, -jnp.inf, jnp.inf))


@dataclass(frozen=True)
class Components:
    family: Family
    at: Values  # with a first axis over the components
    weights: Array

    def each(self, fn: Callable[..., Any], *args: Array) -> Any:
        return jax.vmap(lambda at: fn(*args, at))(self.at)

    def cdf(self, y: Scalar) -> Scalar:
        return jnp.sum(self.weights * self.each(self.family.cdf, y))

    def log_prob(self, y: Scalar) -> Scalar:
        family, y = self.family, as_count(y) if self.family.discrete else y
        own = jax.tree.map(lambda a: a[0], self.at)
        possible = family.in_support(y, own)
        y = jnp.where(possible, y, family.blank)
        density = logsumexp(self.each(family.log_prob, y), b=self.weights)
        return jnp.where(possible, density + family.log_constant(y, own), -jnp.inf)

    def quantile(self, q: Scalar) -> Scalar:
        tail = jnp.where((q > 0) & (q < 1), jnp.minimum(q, 1 - q), 0.5) / 2
        ends = jax.lax.stop_gradient(self.each(self.family.bracket, jax.lax.stop_gradient(tail)))
        return (self._whole if self.family.discrete else self._continuous)(q, tail, *ends)

    def _whole(self, q: Scalar, tail: Scalar, lows: Array, highs: Array) -> Scalar:
        """The least count whose probability reaches q, for equal weights."""
        # Dropping the largest ends keeps the bracket narrow when the means are heavy-tailed.
        ends = jnp.floor(jnp.quantile(lows, tail)) - 1, jnp.ceil(jnp.quantile(highs, 1 - tail))
        eps = jnp.finfo(q.dtype).eps

        def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.floor((ends[0] + ends[1]) / 2)
            reached = self.cdf(middle) >= q
            return jnp.where(reached, ends[0], middle), jnp.where(reached, middle, ends[1])

        return jax.lax.while_loop(lambda b: b[1] - b[0] > 1 + 4 * eps * b[1], halve, ends)[1]

    def _continuous(self, q: Scalar, tail: Scalar, lows: Array, highs: Array) -> Scalar:
        """Unconstrained, in typical widths and squeezed, so that a wide bracket costs few steps."""
        (forward, back, _), info = MAPS[self.family.support], jnp.finfo(q.dtype)
        limits = (info.min, info.max) if self.family.support == "real" else (info.tiny, info.max)
        limits = (info.tiny, 1 - info.eps) if self.family.support == "unit" else limits
        weights, means = jax.lax.stop_gradient((self.weights, self.each(self.family.mean)))
        lows, means, highs = (back(jnp.clip(a, *limits)) for a in (lows, means, highs))
        counts, centre = weights > tail / len(weights), jnp.sum(weights * means)
        width = jnp.exp(jnp.sum(weights * jnp.log(jnp.maximum(highs - means, info.tiny))))
        ends = lows.min(where=counts, initial=jnp.inf), highs.max(where=counts, initial=-jnp.inf)

        def value(v: Array) -> Array:
            return forward(centre + width * jnp.sinh(v))

        low, high = (jnp.arcsinh((end - centre) / width) for end in ends)
        return value(solve_quantile(lambda v: self.cdf(value(v)), q, low, high))
