"""Draws of a population's parameters, by the search and the stages that a multilevel model has."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take, lift
from bayesjax.engine.keys import seeds
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.progress import report, reporting
from bayesjax.engine.tiles import power_of_two_within
from bayesjax.model.pooling.target import Pool, PopulationTarget, scores, start_population
from bayesjax.model.target import Affine, Start
from bayesjax.numerics.arrays import Array, on_host
from bayesjax.numerics.pytree import replace
from bayesjax.results.posterior import Posterior
from bayesjax.results.tabulated import CHAINS, DRAWS
from bayesjax.routes.auto import Auto
from bayesjax.routes.mcmc import MCMC

LABEL = "Learning the prior"
# With more groups than this, a sample gives the posterior its shape, and all of them its centre.
SAMPLE = 1024
ODDEST = 128  # of that sample are the groups least like the rest, which stand for themselves alone
MAX_ROUNDS = 24
SETTLED = 1.0  # in its own sds: the most that a whole last round would move the population
LEAST_PADDED = 32


class _Stages(Auto, listed=False):
    """Each gradient reads every group, so the sampler starts with its quickest attempt."""

    @property
    def last_resort(self) -> MCMC:
        return MCMC(num_chains=CHAINS, num_draws=2 * DRAWS, max_attempts=2)


ROUTE = _Stages(num_points=2048)  # there is one problem, and it has a dozen parameters or more


def one(fn: Any, *args: Any) -> Any:
    """Call a function of one problem, compiled."""
    found = map_problems(
        fn, (1,), *lift(jax.tree.map(np.asarray, args), (), (1,)), dtype=np.float64, tile=1
    )
    return jax.tree.map(lambda a: a[0], found)


def _count(groups: Any) -> int:
    return len(jax.tree.leaves(groups)[0])


def _padded(groups: Any, chosen: np.ndarray, weights: Any, size: int) -> tuple[Any, np.ndarray]:
    spare, weights = -len(chosen) % size, np.broadcast_to(weights, chosen.shape).astype(float)
    return flat_take(groups, (_count(groups),), np.pad(chosen, (0, spare), "edge")), np.pad(
        weights, (0, spare)
    )


def _scores(groups: Any, weights: np.ndarray, pool: Pool, u: Array) -> tuple[Array, Array]:
    parts = jax.tree.map(lambda a: a.reshape(-1, SAMPLE, *a.shape[1:]), (groups, weights))
    slopes, oddness = map_problems(
        scores, parts[1].shape[:1], *parts, shared=(pool, u), dtype=np.float64, tile=1
    )
    return slopes.sum(0), oddness.ravel()


def _sampled(oddness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order, rest = np.argsort(-oddness, kind="stable"), SAMPLE - ODDEST
    share = (len(order) - ODDEST) / rest
    chosen = np.r_[:ODDEST, ODDEST + ((np.arange(rest) + 0.5) * share).astype(int)]
    return order[chosen], np.r_[np.ones(ODDEST), np.full(rest, share)]


@dataclass
class Search:
    """It goes in rounds, since the groups' stand-ins, or the tilt of their sample, follow it."""

    pool: Any
    frame: Affine
    reach: np.ndarray
    rounds: int = 0
    sample: Any = None
    tilt: Any = None
    start: Any = None

    @staticmethod
    def of(pool: Pool) -> "Search":
        with on_host():
            return Search(pool, *pool.start())

    def step(self, groups: Any) -> bool:
        """Whether it has settled."""
        count, pool, u = _count(groups), self.pool, self.frame.base
        report(LABEL, self.rounds, MAX_ROUNDS)
        share = 1.0
        if count <= SAMPLE:
            own = _padded(
                groups, np.arange(count), 1, max(power_of_two_within(2 * count - 1), LEAST_PADDED)
            )
            tilt = np.zeros(jax.eval_shape(type(pool).natural, pool, u[:, None])[0].shape[0])
        else:
            slope, oddness = _scores(*_padded(groups, np.arange(count), 1, SAMPLE), pool, u)
            self.sample = _sampled(oddness[:count]) if self.rounds < 2 else self.sample
            own = _padded(groups, self.sample[0], self.sample[1], SAMPLE)
            tilt = (slope - _scores(*own, pool, u)[0]) * (self.rounds > 0)
            if self.rounds > 1:  # a sample that is flatter than the whole overshoots, and swings
                share = 1 / (2 + self.rounds // 8)
                tilt = self.tilt + share * (tilt - self.tilt)
            self.tilt = tilt
        target = PopulationTarget(self.frame, np.zeros(()), pool, *own, tilt)
        self.start, moved = one(_searched, target, self.reach)
        self.pool, self.frame, self.rounds = (
            self.start.target.pool,
            self.start.target.frame,
            self.rounds + 1,
        )
        return bool(moved < SETTLED * share) and (self.rounds > 1 or count <= SAMPLE)

    def settle(self, groups: Any) -> bool:
        """For groups that do not change."""
        if _count(groups) <= SAMPLE:
            self.step(groups)
            return True
        return any(self.step(groups) for _ in range(MAX_ROUNDS))

    def draws(self, count: int, single: bool) -> tuple[np.ndarray, bool]:
        """`(parameters, draws)` for `count` groups, and whether they passed their check."""
        start = lift(replace(self.start, single=np.asarray(single and count <= SAMPLE)), (), (1,))
        with reporting(lambda *_: None):
            found = ROUTE.run(start, seeds(0, (1,)), (1,), None)
        post = Posterior(found.status, found.form, None, ROUTE, start.target.layout)
        every = post._map(_plenty)[0]
        # The more groups, the less its uncertainty matters and the more each draw costs.
        size = 128 if count <= 300 else 32 if count <= SAMPLE else 8
        some = every[np.random.default_rng(0).permutation(len(every))[:size]]
        some = (some - some.mean(0)) / some.std(0) * found.form.sd + found.form.mean
        report(LABEL, 1, 1)
        if not np.isfinite(some).all():
            return np.tile(self.frame.base[:, None], size), False
        return some.T, bool(found.status[0] == 0)


def _searched(target: PopulationTarget, reach: Array) -> tuple[Start, Array]:
    """And how far it moved, in sds of the natural parameters."""
    start = start_population(target, reach)
    new: Any = start.target
    before = target.pool.natural(target.frame.base[:, None])[0]
    steps = jnp.eye(new.size, new.size + 1, 1, dtype=new.dtype)
    after = new.pool.natural(new.frame.columns(steps))[0]
    sd = jnp.linalg.norm(after[:, 1:] - after[:, :1], axis=1)
    return start, (abs(after[:, 0] - before[:, 0]) / sd).max()


def _plenty(post: Posterior) -> Array:
    return post.form.view(post).plenty().population
