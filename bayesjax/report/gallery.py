"""Targets whose truth is known, each hard in one way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special, stats

from bayesjax.model.sites import Model
from bayesjax.numerics.blocks import Block, Draws, Values, split
from bayesjax.reading.errors import quoted, suggestion
from bayesjax.results.posterior import Posterior
from bayesjax.results.samples import Samples

POINTS = 2**16


@dataclass(frozen=True)
class KnownTarget:
    """A NumPyro `model` with no arguments, and the map from uniform numbers to exact draws of it.

    `moments` are the means and sds in closed form, where heavy tails keep draws from showing them.
    """

    model: Model
    sites: Mapping[str, tuple[int, ...]]
    from_uniform: Callable[[np.ndarray], np.ndarray] = field(repr=False)
    moments: tuple[Any, Any] | None = field(default=None, repr=False)

    @property
    def _layout(self) -> tuple[Block, ...]:
        return tuple(Block(*site) for site in self.sites.items())

    def _draws(self, count: int, key: int) -> np.ndarray:
        size = sum(block.size for block in self._layout) + 1  # one to spare, for a mixing variable
        points = stats.qmc.Sobol(size, bits=52, seed=key).random_base2((count - 1).bit_length())
        return self.from_uniform(points[:count].T).T

    def draws(self, count: int = POINTS, key: int = 0) -> Draws:
        """Exact, and more evenly spread than independent ones."""
        return split(self._layout, self._draws(count, key))

    def truth(self) -> Posterior:
        """A batch of one problem."""
        draws = self._draws(POINTS, 0)
        mean, sd = self.moments or (draws.mean(0), draws.std(0))
        mean, sd = (np.broadcast_to(a, draws[:1].shape).astype(float) for a in (mean, sd))
        form = Samples(draws[None, None], None, mean, sd)
        return Posterior(np.zeros(1, np.int32), form, Values(), None, self._layout)


def _from_grid(u: np.ndarray, grid: np.ndarray, density: np.ndarray) -> np.ndarray:
    """The quantiles `u` of a density that is known on a fine grid."""
    mass = np.append(0, np.cumsum((density[1:] + density[:-1]) * np.diff(grid)))
    return np.interp(u, mass / mass[-1], grid)


_SDS = np.geomspace(0.1, 10, 8)
_ROOT = _SDS[:, None] * np.linalg.cholesky(0.95 ** np.abs(np.subtract.outer(*[np.arange(8)] * 2)))


def correlated_normal() -> None:
    numpyro.sample("x", dist.MultivariateNormal(jnp.zeros(8), scale_tril=jnp.asarray(_ROOT)))


def heavy_tails() -> None:
    numpyro.sample("x", dist.MultivariateStudentT(5.0, jnp.zeros(4), jnp.eye(4)))


def _heavy_tails(u: np.ndarray) -> np.ndarray:
    return special.ndtri(u[1:]) * np.sqrt(5 / stats.chi2(5).ppf(u[0]))


def banana() -> None:
    numpyro.sample("b", dist.Normal(numpyro.sample("a", dist.Normal()) ** 2, 0.5))


def _banana(u: np.ndarray) -> np.ndarray:
    a, noise, _ = special.ndtri(u)
    return np.stack([a, a**2 + 0.5 * noise])


def funnel() -> None:
    v = numpyro.sample("v", dist.Normal(0.0, 3.0))
    numpyro.sample("x", dist.Normal(jnp.zeros(9), jnp.exp(v / 2)))


def _funnel(u: np.ndarray) -> np.ndarray:
    z = special.ndtri(u[:-1])
    return np.vstack([3 * z[0], np.exp(1.5 * z[0]) * z[1:]])


def two_modes() -> None:
    parts = [dist.Normal(jnp.full(2, centre), 0.5).to_event(1) for centre in (-4.0, 4.0)]
    shares, plane = dist.Categorical(jnp.array([0.9, 0.1])), dist.constraints.real_vector
    numpyro.sample("x", dist.MixtureGeneral(shares, parts, support=plane))


def _two_modes(u: np.ndarray) -> np.ndarray:
    return np.where(u[0] < 0.9, -4, 4) + 0.5 * special.ndtri(u[1:])


_DOSES, _EVENTS = np.linspace(-1, 2, 10), np.array([0, 0, 0, 1, 0, 1, 1, 1, 1, 1])


def logistic() -> None:
    a, b = numpyro.sample("a", dist.Normal(0.0, 5.0)), numpyro.sample("b", dist.Normal(0.0, 5.0))
    numpyro.sample("y", dist.BernoulliLogits(a + b * _DOSES), obs=_EVENTS)


def _logistic(u: np.ndarray) -> np.ndarray:
    a, b = np.linspace(-20, 12, 801), np.linspace(-6, 34, 2001)
    logs = -np.add.outer(b**2, a**2) / 50
    for dose, event in zip(_DOSES, _EVENTS, strict=True):
        logs += special.log_expit((2 * event - 1) * np.add.outer(b * dose, a))
    slopes = _from_grid(u[0], b, (density := np.exp(logs)).sum(1))
    nearest, intercepts = np.rint((slopes - b[0]) / (b[1] - b[0])).astype(int), np.empty_like(u[0])
    for row in np.unique(nearest):
        intercepts[nearest == row] = _from_grid(u[1, nearest == row], a, density[row])
    return np.stack([intercepts, slopes])


# Rubin (1981), "Estimation in parallel randomized experiments".
_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def eight_schools() -> None:
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5.0)), numpyro.sample("tau", dist.HalfCauchy(5.0))
    z = numpyro.sample("z", dist.Normal(jnp.zeros(8), 1.0))
    numpyro.sample("effects", dist.Normal(mu + tau * z, _ERRORS), obs=_EFFECTS)


def _eight_schools(u: np.ndarray) -> np.ndarray:
    def given(tau: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each effect's variance about mu, and the mean and precision of mu."""
        variances = _ERRORS[:, None] ** 2 + tau**2
        precision = 1 / 25 + np.sum(1 / variances, axis=0)
        return variances, _EFFECTS @ (1 / variances) / precision, precision

    variances, mean, precision = given(grid := np.sinh(np.linspace(0, 8, 8001)))
    logs = np.log(variances).sum(0) + np.log(precision)
    logs += _EFFECTS**2 @ (1 / variances) - precision * mean**2
    tau, noise = _from_grid(u[0], grid, np.exp(-logs / 2) / (25 + grid**2)), special.ndtri(u[1:-1])
    variances, mean, precision = given(tau)
    mu = mean + noise[0] / np.sqrt(precision)
    z = tau * (_EFFECTS[:, None] - mu) / variances + noise[1:] * _ERRORS[:, None] / variances**0.5
    return np.vstack([mu, tau, z])


class Gallery(dict[str, KnownTarget]):
    """Targets whose truth is known, by name, for `compare_on`; see docs/comparing.md."""


gallery = Gallery(
    {
        target.model.__name__: target
        for target in (
            KnownTarget(
                correlated_normal, {"x": (8,)}, lambda u: _ROOT @ special.ndtri(u[:-1]), (0, _SDS)
            ),
            KnownTarget(heavy_tails, {"x": (4,)}, _heavy_tails, (0, (5 / 3) ** 0.5)),
            KnownTarget(banana, {"a": (), "b": ()}, _banana, ([0, 1], [1, 1.5])),
            KnownTarget(funnel, {"v": (), "x": (9,)}, _funnel, (0, [3, *[np.exp(9 / 4)] * 9])),
            KnownTarget(two_modes, {"x": (2,)}, _two_modes),
            KnownTarget(logistic, {"a": (), "b": ()}, _logistic),
            KnownTarget(eight_schools, {"mu": (), "tau": (), "z": (8,)}, _eight_schools),
        )
    }
)


def known_target(name: str | KnownTarget) -> KnownTarget:
    if isinstance(name, KnownTarget):
        return name
    if (plain := name.lower().replace("-", "_").replace(" ", "_")) not in gallery:
        raise ValueError(
            f"The gallery has no {quoted(name)}.{suggestion(plain, gallery)} "
            f"It has {', '.join(gallery)}."
        )
    return gallery[plain]
