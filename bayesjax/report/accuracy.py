"""How far a posterior's marginals are from a reference's."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesjax.numerics.blocks import split
from bayesjax.results.empirical import ParticleMarginal, SampleMarginal

# The Wasserstein distance is the mean gap between quantiles, by the midpoint rule on these.
_MIDPOINTS = (np.arange(50) + 0.5) / 50
# Then the 95% interval, and the one that is two sds wide in a Normal.
_LEVELS = np.concatenate([_MIDPOINTS, [0.025, 0.975, 0.158655, 0.841345]])
# An exact reference has no noise, so it shows that of as many perfect draws as a sampler takes.
PERFECT_DRAWS = 4000


@dataclass(frozen=True)
class Scores:
    """Each is `(problems, parameters)`, in the reference's sds where it has a unit."""

    mean_error: np.ndarray
    sd_ratio: np.ndarray
    wasserstein: np.ndarray
    interval_mass: np.ndarray

    def by_problem(self) -> dict[str, np.ndarray]:
        """Each measure at the parameter where it is worst."""
        return {name: _worst(name, getattr(self, name), axis=1) for name in MEASURES}

    def medians(self) -> dict[str, float]:
        return {name: _median(values) for name, values in self.by_problem().items()}

    def extremes(self) -> dict[str, float]:
        return {name: float(_worst(name, v, axis=0)) for name, v in self.by_problem().items()}

    def within(self, mean_error: float, sd_error: float) -> np.ndarray:
        """Which problems have every parameter within both tolerances."""
        return ((self.mean_error <= mean_error) & (np.abs(self.sd_ratio - 1) <= sd_error)).all(1)


MEASURES = tuple(field.name for field in fields(Scores))
_IDEAL = {"mean_error": 0.0, "sd_ratio": 1.0, "wasserstein": 0.0, "interval_mass": 0.95}


def _worst(name: str, values: np.ndarray, axis: int) -> np.ndarray:
    badness = -values if name == "interval_mass" else np.abs(values - _IDEAL[name])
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


def _score(own: Profile, target: Profile, mass: np.ndarray) -> Scores:
    # Where the reference has no variance, its median and central width stand in for its moments.
    finite, middle = (
        np.isfinite(target.sd),
        slice(len(_MIDPOINTS) // 2 - 1, len(_MIDPOINTS) // 2 + 1),
    )
    centres = [np.where(finite, p.mean, p.quantiles[middle].mean(0)) for p in (own, target)]
    spread, unit = (np.where(finite, p.sd, p.width) for p in (own, target))
    gaps = np.abs(own.quantiles - target.quantiles)[: len(_MIDPOINTS)]
    return Scores(np.abs(centres[0] - centres[1]) / unit, spread / unit, gaps.mean(0) / unit, mass)


class Reference:
    """A posterior with one batch axis, against which others for the same problems are scored."""

    def __init__(self, post: Any) -> None:
        self.post, self.profile = post, Profile.of(post)

    def _mass(self, own: Profile) -> np.ndarray:
        def below(x: np.ndarray) -> np.ndarray:
            at, blocks = split(self.post.layout, x), self.post.blocks
            return self.post.joined(type(at)({name: blocks[name].cdf(at[name]) for name in at}))

        return below(own.quantiles[-3]) - below(own.quantiles[-4])

    def score(self, post: Any) -> Scores:
        own = Profile.of(post)
        return _score(own, self.profile, self._mass(own))

    def noise(self, key: Any) -> Scores:
        """The scores that finite draws alone would cause."""
        if self.post.form.num_draws is None:
            own = Profile.of_draws(self.post.joined(self.post.sample(key, PERFECT_DRAWS)))
            return _score(own, self.profile, self._mass(own))
        draws = self.post.joined(self.post.draws)
        flat = draws.reshape(len(draws), -1, draws.shape[-1])
        # Half of the chains differ from all of them by as much as all of them do from the truth.
        own = Profile.of_draws(flat[:, : flat.shape[1] // 2])
        return _score(own, self.profile, self._mass(own))
