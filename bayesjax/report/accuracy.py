"""How far a posterior is from a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.numerics.blocks import split
from bayesjax.report.joint import JointDistances, Stein, joint_errors
from bayesjax.results.empirical import ParticleMarginal, SampleMarginal

# The Wasserstein distance is the mean gap between quantiles, by the midpoint rule on these.
_MIDPOINTS = (np.arange(50) + 0.5) / 50
# Then the tails, the 95% interval, and the one that is two sds wide in a Normal.
_LEVELS = np.concatenate([_MIDPOINTS, [0.01, 0.99, 0.025, 0.975, 0.158655, 0.841345]])
# An exact reference has no noise, so it shows that of as many perfect draws as a sampler takes.
PERFECT_DRAWS = 4000
JOINT_DRAWS = 512  # of a route, for the joint distances, whose cost grows as the square


@dataclass(frozen=True)
class Scores:
    """Each measure is `(runs, parameters)`, or if joint `(runs, 1)`. A run is of one problem."""

    measures: dict[str, np.ndarray]
    whitened: np.ndarray  # (runs, 2): the errors of the means and the sds, over every direction

    @staticmethod
    def joined(each: Sequence["Scores"]) -> "Scores":
        measures = {n: np.concatenate([s.measures[n] for s in each]) for n in each[0].measures}
        return Scores(measures, np.concatenate([s.whitened for s in each]))

    def by_run(self) -> dict[str, np.ndarray]:
        """Each measure at the parameter where it is worst."""
        return {name: _worst(name, values, axis=1) for name, values in self.measures.items()}

    def medians(self) -> dict[str, float]:
        return {name: _median(values) for name, values in self.by_run().items()}

    def extremes(self) -> dict[str, float]:
        return {name: float(_worst(name, v, axis=0)) for name, v in self.by_run().items()}

    def within(self, mean_error: float, sd_error: float) -> np.ndarray:
        """Which runs are within both tolerances, in every parameter and every direction."""
        jointly = (self.whitened <= [mean_error, sd_error]).all(1)
        return self.marginally_within(mean_error, sd_error) & jointly

    def marginally_within(self, mean_error: float, sd_error: float) -> np.ndarray:
        """Which runs have every parameter within both tolerances."""
        means, sds = self.measures["mean_error"], self.measures["sd_ratio"]
        return ((means <= mean_error) & (np.abs(sds - 1) <= sd_error)).all(1)


MARGINAL = "mean_error", "sd_ratio", "wasserstein", "interval_mass", "tail_error"


def _worst(name: str, values: np.ndarray, axis: int) -> np.ndarray:
    badness = -values if name == "interval_mass" else np.abs(values - (name == "sd_ratio"))
    where = np.argmax(np.where(np.isnan(badness), -np.inf, badness), axis=axis, keepdims=True)
    return np.take_along_axis(values, where, axis).squeeze(axis)


def _median(values: np.ndarray) -> float:
    """One of the values: the midpoint of two sd ratios either side of 1 would flatter them."""
    known = np.sort(values[~np.isnan(values)])
    return float(known[(len(known) - 1) // 2]) if len(known) else np.nan


@dataclass(frozen=True)
class Profile:
    """Moments `(problems, parameters)`, and quantiles with the levels on a first axis."""

    mean: np.ndarray
    sd: np.ndarray
    quantiles: np.ndarray

    @staticmethod
    def of(post: Any) -> "Profile":
        readers = (lambda each: each.mean, lambda each: each.sd, _quantiles)
        return Profile(*(post.gathered(read) for read in readers))

    @staticmethod
    def of_draws(draws: np.ndarray) -> "Profile":
        """From `(problems, draws, parameters)`."""
        return Profile(draws.mean(1), draws.std(1, ddof=1), np.quantile(draws, _LEVELS, axis=1))

    @property
    def width(self) -> np.ndarray:
        return (self.quantiles[-1] - self.quantiles[-2]) / 2


def _quantiles(marginal: Any) -> np.ndarray:
    if not isinstance(marginal, SampleMarginal):
        return marginal.quantile(_LEVELS)
    # The same as `quantile`, with one pass over the draws for all the levels.
    rule: Any = "hazen" if isinstance(marginal, ParticleMarginal) else "linear"
    return np.quantile(np.sort(marginal.values), _LEVELS, axis=-1, method=rule)


def _marginal(own: Profile, target: Profile, mass: np.ndarray) -> dict[str, np.ndarray]:
    # Where the reference has no variance, its median and central width stand in for its moments.
    finite, middle = (
        np.isfinite(target.sd),
        slice(len(_MIDPOINTS) // 2 - 1, len(_MIDPOINTS) // 2 + 1),
    )
    centres = [np.where(finite, p.mean, p.quantiles[middle].mean(0)) for p in (own, target)]
    spread, unit = (np.where(finite, p.sd, p.width) for p in (own, target))
    body, tails, _ = np.split(np.abs(own.quantiles - target.quantiles), [len(_MIDPOINTS), -4])
    with np.errstate(invalid="ignore"):  # a deterministic site may never vary
        found = [a / unit for a in (np.abs(centres[0] - centres[1]), spread, body.mean(0))]
        return dict(zip(MARGINAL, [*found, mass, tails.max(0) / unit], strict=True))


class Reference:
    """A posterior with one batch axis, against which others for the same problems are scored.

    If it is `exact`, it has no error of its own. `stein` gives the kernel Stein discrepancy.
    """

    def __init__(self, post: Any, exact: bool, key: Any, stein: Stein | None = None) -> None:
        self.post, self.profile, self.key = post, Profile.of(post), key
        self.is_exact = exact or post.form.num_draws is None
        draws = draws_of(post, PERFECT_DRAWS, key)
        # A route's draws are set against the first of these. The rest stand for a perfect route's.
        self.count = min(JOINT_DRAWS, draws.shape[1] // 4)
        anchors, *spares = np.split(draws, range(3 * self.count, draws.shape[1] + 1, self.count), 1)
        self.perfect, self.spares, self.joint = draws, spares[:-1], JointDistances(anchors, stein)

    def _scores(self, own: Profile, draws: np.ndarray) -> Scores:
        def below(x: np.ndarray) -> np.ndarray:
            at, blocks = split(self.post.layout, x), self.post.blocks
            return self.post.joined(type(at)({name: blocks[name].cdf(at[name]) for name in at}))

        mass = below(own.quantiles[-3]) - below(own.quantiles[-4])
        joint = {name: a[:, None] for name, a in self.joint.of(draws[:, : self.count]).items()}
        whitened = np.array(list(map(joint_errors, draws, self.perfect)))
        return Scores(_marginal(own, self.profile, mass) | joint, whitened)

    def score(self, post: Any) -> Scores:
        return self._scores(Profile.of(post), draws_of(post, PERFECT_DRAWS, self.key + 1))

    def noise(self) -> Scores:
        """The scores that finite draws alone would cause."""
        # Half of the chains differ from all of them by as much as all of them do from the truth.
        draws = self.perfect if self.is_exact else np.array_split(all_draws(self.post), 2, 1)[0]
        own = Profile.of_draws(draws)
        return Scores.joined([self._scores(own, spare) for spare in self.spares])


def all_draws(post: Any) -> np.ndarray:
    draws = post.joined(post.draws)
    return draws.reshape(*post.shape, -1, draws.shape[-1])


def draws_of(post: Any, count: int, key: int) -> np.ndarray:
    """`(..., draws, parameters)` in random order: `count` of them, or all that it has if fewer."""
    if post.form.num_draws is None:
        return post.joined(post.sample(key, count))
    if post.form.num_draws == 0:
        return np.full((*post.shape, count, post.size), np.nan)
    order = np.random.default_rng(key).permutation(post.form.num_draws)
    return all_draws(post)[..., order[:count], :]
