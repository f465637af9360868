"""Ordered levels, by the cumulative logit."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.families.base import Family, Moments, as_count
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Block, Values
from bayesjax.numerics.deferred import dist
from bayesjax.numerics.special import softplus

MAX_LEVELS = 100
CUTPOINT_SD = 2.5


def _off_scale(levels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Marks the rising `levels` that the scale may not have, given how many `rows` hold each.

    The scale is the evenly spaced run with the most rows, less an end that only one row holds.
    """
    steps = np.diff(levels)
    run = np.cumsum(np.append(False, steps != np.quantile(steps, 0.5, method="lower")))
    lone_end = (rows == 1) & np.isin(levels, levels[[0, -1]])
    return (run != np.bincount(run, rows).argmax()) | lone_end


class Ordinal(Family):
    """P(y <= level j) = logistic(cutpoints[j] - eta). The cutpoints take the intercept's place.

    `levels` run from lowest to highest. They are whole numbers, or the texts of a table's column,
    which count as 1, 2 and so on. By default they are an ordered categorical's own, or else the
    whole numbers among all the responses.
    """

    support = "count"
    log_concave = True
    has_intercept = True
    levels: Any = None

    def __post_init__(self) -> None:
        if self.levels is None:
            return
        levels = np.asarray(self.levels)
        if levels.ndim != 1 or not 2 <= len(levels) <= MAX_LEVELS:
            raise ValueError(
                f"an ordinal response needs a list of 2 to {MAX_LEVELS} levels, each a whole "
                f"number or a name, not {str(self.levels)[:60]}"
            )
        named = levels.dtype.kind in "OU"
        own: Any = tuple(map(str if named else int, levels))
        if len(set(own)) < len(own) or not (named or np.array_equal(own, levels)):
            raise ValueError(
                f"levels must be distinct whole numbers or names, not {levels.tolist()}"
            )
        object.__setattr__(self, "levels", own)

    @property
    def is_settled(self) -> bool:
        return self.levels is not None

    def settled(self, y: Array, terms: Sequence[str] | None, labels: Sequence[Any] = ()) -> Self:
        if self.is_settled or labels:
            return self if self.is_settled else type(self)(labels)
        if y is None:
            raise ValueError("under jit, name the levels, as in bj.Ordinal(levels=[1, 2, 3])")
        seen = np.unique(as_count(np.unique(np.asarray(y)).astype(float)))
        return type(self)(seen[np.isfinite(seen) & (seen == seen.round())])

    def check_learnt(
        self, batches: Iterable[tuple[np.ndarray, np.ndarray]], describe: Callable[[int], str]
    ) -> None:
        """Refuse a stray value, such as 99 for "no answer": every problem would get its level."""
        levels, total = np.array(self.levels), 0
        rows, problems, holder = np.zeros((3, len(levels)), int)
        for at, y in batches:
            y = as_count(y)
            counts = np.stack([np.count_nonzero(y == level, axis=1) for level in levels], axis=1)
            total += int(counts.any(1).sum())
            rows += counts.sum(0)
            problems += np.count_nonzero(counts, axis=0)
            holder = np.where(counts.any(0), at[counts.argmax(0)], holder)
        stray = _off_scale(levels, rows) & (problems < total)
        if stray.any():
            first = np.flatnonzero(stray)[rows[stray].argmin()]
            raise ValueError(
                f"The response {levels[first]} is in {rows[first]:,} of {rows.sum():,} rows, as in "
                f"{describe(holder[first])}, and stands apart from the levels "
                f"{levels[~stray].tolist()}. As a level it would change the answers of those that "
                "lack it. If it means no answer, make it missing; otherwise name all the levels, "
                f"as in bj.Ordinal(levels={levels.tolist()})."
            )

    @property
    def blocks(self) -> tuple[Block, ...]:
        labels = tuple(f"{low}|{high}" for low, high in pairwise(self.levels or (0, 1)))
        return (Block("cutpoints", (len(labels),), "ordered", labels),)

    @property
    def blank(self) -> float:
        return 1 if isinstance(self.levels[0], str) else self.levels[0]

    def _values(self, like: Array) -> Array:
        named = isinstance(self.levels[0], str)
        return jnp.asarray(range(1, len(self.levels) + 1) if named else self.levels, like.dtype)

    def _shares(self, at: Values) -> Array:
        below = jax.nn.sigmoid(at.cutpoints - at.eta)
        return jnp.diff(jnp.pad(below, 1, constant_values=(0, 1)))

    def in_support(self, y: Array, at: Values) -> Array:
        return jnp.any(y == self._values(y))

    def log_prob(self, y: Array, at: Values) -> Array:
        # logistic(u) - logistic(l) = logistic(u) logistic(-l) (1 - exp(l - u)) cancels nothing.
        own = y == self._values(y)
        upper, lower = (jnp.sum(at.cutpoints, where=side) for side in (own[:-1], own[1:]))
        between = jnp.sum(jnp.log(-jnp.expm1(-jnp.diff(at.cutpoints))), where=own[1:-1])
        above, below = softplus(at.eta - upper), softplus(lower - at.eta)
        return between - jnp.where(own[-1], 0, above) - jnp.where(own[0], 0, below)

    def mean(self, at: Values) -> Array:
        return self._shares(at) @ self._values(at.eta)

    def variance(self, at: Values) -> Array:
        return self._shares(at) @ (self._values(at.eta) - self.mean(at)) ** 2

    def cdf(self, y: Array, at: Values) -> Array:
        return jnp.sum(self._shares(at), where=self._values(y) <= y)

    def bracket(self, tail: Array, at: Values) -> tuple[Array, Array]:
        return self._values(tail).min(), self._values(tail).max()

    def sample(self, key: jax.Array, at: Values) -> Array:
        latent = at.eta + jax.random.logistic(key, (), at.eta.dtype)
        return self._values(latent)[jnp.sum(at.cutpoints < latent)]

    def linearised(self, y: Array, at: Values) -> tuple[Array, Array]:
        below = jnp.argmax(self._values(y) == y).astype(y.dtype) + 0.5
        return jnp.log(below / (len(self.levels) - below)), 0.25

    def start(self, noise: Array) -> dict[str, Array]:
        below = jnp.arange(1, len(self.levels), dtype=noise.dtype)
        return {"cutpoints": jnp.log(below / (len(self.levels) - below))}

    def default_priors(self, moments: Moments) -> dict[str, Any]:
        return {"cutpoints": dist.Normal(0.0, CUTPOINT_SD, validate_args=False)}
