"""Whether a pooled answer can be trusted: its population settled, and its own rows allow it.

A group far from the rest can be pulled to them, with a large noise or dispersion to excuse its
rows. So the answer's likelihood is set against the best that the rows reach alone. For a group that
does come from the population, twice the gap is at most about chi-squared.
"""

from typing import Any

import jax
import jax.numpy as jnp
from scipy.special import chdtri, xlogy

from bayesjax.families.base import Family
from bayesjax.model.observed import observe
from bayesjax.model.regression import blocks_log_density
from bayesjax.model.scales import density_of
from bayesjax.model.start import start_regression
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import natural
from bayesjax.numerics.least_squares import least_squares, rounding
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, verdict
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows

FALSE_ALARMS = 1e-6  # the share of sound groups that may be flagged
# A population this many times wider leaves a group's coefficients to its own rows.
WIDENING = 1e3


def _verdict(deviance: Array, size: int, settled: bool) -> Array:
    contradicted = deviance > float(chdtri(size, FALSE_ALARMS))
    return verdict({Status.POOR_POOLING: contradicted | (not settled)})


def _factor_deviance(factor: Factor, population: Any, coef: Array) -> Array:
    """On the noise that the group's residuals and the population give, so that a tie has some."""
    tolerance = rounding(factor.count, len(coef), coef.dtype)
    alone = least_squares(factor.x, factor.y, tolerance, True)
    excess = jnp.sum((factor.x @ (coef - alone.coef)) ** 2)
    squares = alone.rss + population.df * population.scale**2
    return (factor.count - alone.rank + population.df) * jnp.log1p(excess / squares)


def _rows_deviance(rows: Rows, population: Any, family: Family, answer: Array) -> Array:
    data, k = observe(rows, family, answer.dtype), rows.k
    wide = replace(population.main, roots=WIDENING * population.main.roots)
    density = density_of(wide, data, family)[0]

    def fit(u: Array) -> Array:
        eta, at = data.rows.X @ u[:k] + data.rows.offset, natural(family.blocks, u[k:])
        total = data.power @ family.each_row(family.log_prob, data.rows, eta[None], **at)
        return total + blocks_log_density(density, family.blocks, u[k:])

    alone = start_regression(rows, wide, family, answer[0], thorough=False).target.frame.base
    return 2 * (fit(alone) - fit(answer))


def pooling_status(data: Factor | Rows, population: Any, family: Family, answer: Array) -> Array:
    """For one group. `answer` has its unconstrained parameters; a factor needs only `coef`."""
    data, population, answer = jax.lax.stop_gradient((data, population, answer))
    if population.means is None:
        deviance = jnp.zeros((), answer.dtype)
    elif isinstance(data, Factor):
        deviance = _factor_deviance(data, population, answer[: data.x.shape[1]])
    else:
        deviance = _rows_deviance(data, population, family, answer)
    return _verdict(deviance, len(answer), population.settled)


def proportion_status(successes: Array, trials: Array, mean: Array, settled: bool) -> Array:
    """For a batch of NumPy counts, whose pooled answers are `mean`."""
    counts = (successes, mean), (trials - successes, 1 - mean)
    deviance = 2 * sum(xlogy(n, n) - xlogy(n, trials * chance) for n, chance in counts)
    return _verdict(deviance, 1, settled)
