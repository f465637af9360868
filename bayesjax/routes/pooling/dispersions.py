"""Negative binomial dispersions, as scatter about a trend in the mean count.

A problem's evidence for each dispersion is its likelihood at the fitted means, with Cox and Reid's
allowance for the coefficients. The trend and the scatter are the mode of the summed evidence.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from bayesjax.engine.axes import flat_take
from bayesjax.engine.keys import seeds
from bayesjax.engine.mapping import map_problems
from bayesjax.families.base import Family
from bayesjax.model.observed import observe
from bayesjax.model.scales import density_of
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.deferred import optimize
from bayesjax.numerics.linalg import cholesky
from bayesjax.numerics.status import is_usable
from bayesjax.priors.dispersions import DF, LEAST_HEAVY_COUNT, DispersionTrend, log_height
from bayesjax.priors.weak import Weak
from bayesjax.reduce.rows import Rows
from bayesjax.routes.base import Problems, regression_start, started
from bayesjax.routes.pooling.learning import NOTHING
from bayesjax.routes.pooling.population import LABEL

GRID = np.linspace(-7, 13, 101)  # of log dispersions, from all but one count at zero to Poisson
TEACHERS = 4096
MAX_KNOTS, EACH_KNOT = 8, 50  # the trend is linear between quantiles of the log mean count
# Normal priors: on the trend's mean, as under `Weak`; on its steps; and on the log of the scatter.
LEVEL, STEP_SD, LOG_SCATTER = (2.0, 2.0), 1.0, (math.log(0.5), 0.75)


def _evidence(rows: Rows, coef: Array, family: Family) -> Array:
    data = observe(rows, family, coef.dtype)
    X, prior = data.rows.X, density_of(Weak(), data, family)[0].rows()[0]
    eta = X @ coef + data.rows.offset

    def at(log_dispersion: Array) -> Array:
        each = family.each_row(
            family.log_prob, data.rows, [eta], dispersion=jnp.exp(log_dispersion)
        )
        weights = data.power * jnp.exp(log_dispersion) * jax.nn.sigmoid(eta - log_dispersion)
        root = cholesky(X.T * weights[None] @ X + prior.T @ prior)
        return data.power @ each - jnp.log(jnp.diagonal(root)).sum()

    return jax.lax.map(at, jnp.asarray(GRID, coef.dtype))


def _evidences(part: Problems, chosen: np.ndarray) -> np.ndarray:
    rows, batch = flat_take(part.data, part.batch, chosen), chosen.shape
    inputs, dtype = (rows, Weak(), part.family), np.dtype(float)
    start = started(regression_start, inputs, seeds(0, batch), batch, dtype)
    coef, options = (
        start.target.frame.base[:, : rows.k],
        {"work": 4 * rows.X[0].size, "label": LABEL},
    )
    found = map_problems(
        _evidence, batch, rows, coef, shared=(part.family,), dtype=float, **options
    )
    return np.where(is_usable(start.status)[:, None], found, np.nan)


def _mean_counts(rows: Rows, count: int) -> np.ndarray:
    used = rows.used()
    weights = np.where(used, 1 if rows.weights is None else rows.weights, 0)
    total = np.sum(weights * np.where(used, rows.y, 0), axis=-1)
    return np.broadcast_to(total / np.where(used.any(-1), weights.sum(-1), 1), count)


def _mode(evidence: np.ndarray, basis: np.ndarray, heavy: np.ndarray) -> np.ndarray:
    """The trend's heights, and then the log of the scatter."""
    knots = basis.shape[1]
    steps = np.diff(np.eye(knots), axis=0) / STEP_SD
    precision = np.diag(np.append(np.zeros(knots), LOG_SCATTER[1] ** -2))
    precision[:-1, :-1] = steps.T @ steps + (knots * LEVEL[1]) ** -2
    centre = np.append(np.full(knots, LEVEL[0]), LOG_SCATTER[0])

    def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
        z = (GRID - (basis @ u[:-1])[:, None]) * np.exp(-u[-1])
        prior = special.log_softmax(log_height(z, heavy), axis=1)
        total = special.logsumexp(prior + evidence, axis=1, keepdims=True)
        pulls = np.exp(prior + evidence - total) - np.exp(prior)
        pulls *= z * np.where(heavy & (z < 0), (DF + 1) / (DF + z**2), 1)
        slope = np.append(pulls.sum(1) @ basis * np.exp(-u[-1]), np.sum(pulls * z))
        gap = precision @ (u - centre)
        return (gap @ (u - centre) / 2 - total.sum()) / len(z), (gap - slope) / len(z)

    least = math.log((GRID[1] - GRID[0]) / 2)  # a narrower scatter would fall between the nodes
    bounds = [(GRID[0], GRID[-1])] * knots + [(least, 2)]
    return optimize.minimize(loss, centre, jac=True, bounds=bounds).x


def learn_dispersions(parts: Sequence[Problems]) -> DispersionTrend:
    """From flat batches, taken end to end."""
    parts = [replace(part, data=jax.tree.map(np.asarray, part.data)) for part in parts]
    means = np.concatenate([_mean_counts(part.data, part.batch[0]) for part in parts])
    chosen = np.flatnonzero(means > 0)
    # Evenly spaced in mean count, so that the order of the groups does not matter.
    chosen = np.sort(chosen[np.argsort(means[chosen])][:: -(-len(chosen) // TEACHERS) or 1])
    ends = np.cumsum([0, *(part.batch[0] for part in parts)])
    each = np.split(chosen, np.searchsorted(chosen, ends[1:-1]))
    found = [
        _evidences(p, at - end) for p, at, end in zip(parts, each, ends, strict=False) if len(at)
    ]
    evidence = np.concatenate([np.empty((0, len(GRID))), *found])
    if not (sound := np.isfinite(evidence).all(1)).any():
        raise ValueError(f"{NOTHING} with a count above zero")
    logs = np.log(means[chosen[sound]])
    shares = np.linspace(0, 1, np.clip(len(logs) // EACH_KNOT, 1, MAX_KNOTS))
    knots = np.unique(np.quantile(logs, shares))
    basis = np.column_stack([np.interp(logs, knots, unit) for unit in np.eye(len(knots))])
    evidence, heavy = evidence[sound], means[chosen[sound], None] >= LEAST_HEAVY_COUNT
    *heights, log_scatter = _mode(evidence - evidence.max(1, keepdims=True), basis, heavy)
    # The trend is itself uncertain, by about one unit's variance over the problems at each knot.
    scale = np.sqrt(np.exp(2 * log_scatter) + len(knots) / len(logs))
    trend = np.exp(np.interp(np.log(np.where(means > 0, means, 1e-300)), knots, heights))
    return DispersionTrend(np.nan_to_num(means), trend, np.full(len(means), scale))
