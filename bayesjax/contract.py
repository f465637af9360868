"""Checks that a family's declarations agree with its own log probability."""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.user_code import as_it_now_is
from bayesjax.families.base import Family, as_family
from bayesjax.fitting.arrays import fit
from bayesjax.numerics.arrays import on_host
from bayesjax.numerics.blocks import MAPS, Values, constrained, natural, total_size
from bayesjax.numerics.status import StatusWarning
from bayesjax.results.components import Components
from bayesjax.routes.laplace import Laplace

DRAWS, ROWS, TRIALS = 10_000, 128, 12.0
LEVELS = np.array([0.01, 0.2, 0.5, 0.9, 0.995])
TOLERANCE = 2e-3  # of the sums over a grid, which cut off heavy tails
# For eta, for every other unconstrained parameter, and for a weight that is a precision.
SETTINGS = ((-1.0, 1.5, 1.0), (0.4, 1.0, 2.5), (1.2, 2.0, 0.7))


def _require(family: Family, what: str, found: Any, expected: Any, allowed: Any) -> None:
    if not np.all(np.abs(found - expected) <= allowed):
        raise AssertionError(f"{family.name}: {what} is {found}, and should be {expected}")


def _grid(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """Rising responses, and the width that each stands for."""
    if family.discrete:
        return np.arange(-1000.0, 20_000), np.ones(21_000)
    reach = {"real": 18, "positive": 6, "unit": 4.25}[family.support]
    edges = MAPS[family.support][0](np.sinh(np.linspace(-reach, reach, 100_001)))
    return np.asarray(edges[1:] + edges[:-1]) / 2, np.diff(edges)


@partial(jax.jit, static_argnums=0)
def _evaluate(family: Family, y: jax.Array, at: Values) -> tuple:
    one = Components(family, jax.tree.map(lambda a: a[None], at), jnp.ones(1))
    keys, ends = jax.random.split(jax.random.key(0), DRAWS), jax.vmap(one.quantile)(LEVELS)
    if not isinstance(pair := family.linearised(ends[2], at), tuple) or len(pair) != 2:
        raise AssertionError(f"{family.name}: `linearised` must give a response and its precision")
    slopes = jax.grad(family.log_prob, 1)(ends[2], at), pair
    finite = jnp.stack([jnp.isfinite(a).all() for a in jax.tree.leaves(slopes)]).all()
    draws = jax.vmap(family.sample, (0, None))(keys, at)
    moments = family.mean(at), family.variance(at)
    return jax.vmap(one.log_prob)(y), ends, jax.vmap(one.cdf)(ends), draws, *moments, finite


def _check_distribution(family: Family, eta: float, other: float, weight: float) -> None:
    at = Values(dict.fromkeys(family.predictors, other / 2), eta=eta, trials=1.0, weight=1.0)
    at |= natural(family.blocks, np.full(total_size(family.blocks), other))
    at |= {"weight": weight} if family.precisions else {}
    at |= {"trials": TRIALS} if "trials" in family.columns else {}
    y, widths = _grid(family)
    found = _evaluate(family, y, jax.tree.map(np.asarray, at))
    log_prob, ends, cdf, draws, mean, variance, finite = map(np.asarray, found)
    mass = np.exp(log_prob) * widths
    below, check = np.cumsum(mass)[np.searchsorted(y, ends, "right") - 1], partial(_require, family)
    check("the total probability by `log_prob`", mass.sum(), 1, TOLERANCE)
    if np.isfinite(variance):
        check("`mean`", mean, mass @ y, TOLERANCE * variance**0.5)
        check("`variance`", variance, mass @ (y - mean) ** 2, 5 * TOLERANCE * variance)
    check("`cdf`", cdf, below, TOLERANCE)
    step = mass[np.searchsorted(y, ends)] if family.discrete else 0
    check(
        "the share below each quantile, by `cdf` and `bracket`,",
        below - step / 2,
        LEVELS,
        step / 2 + TOLERANCE,
    )
    check(
        "the share of draws from `sample` up to each quantile",
        (draws <= ends[:, None]).mean(1),
        below,
        2.5 / DRAWS**0.5,
    )
    check("whether the gradient and `linearised` are finite", int(finite), 1, 0)


def _check_recovery(family: Family) -> None:
    random, k = np.random.default_rng(0), 1 + len(family.predictors)
    X, coef = random.normal(size=(ROWS, k)), np.linspace(0.5, -0.3, k)
    u = np.linspace(0.5, 1, total_size(family.blocks))
    trials = np.full(ROWS, TRIALS if "trials" in family.columns else 1)
    etas = {
        name: X @ (coef * mask)
        for name, mask in zip(family.predictors, family.masks(k), strict=True)
    }
    at, keys = (
        Values(etas, trials=trials, weight=np.ones(ROWS)),
        jax.random.split(jax.random.key(1), ROWS),
    )
    own = natural(family.blocks, u)
    y = jax.jit(jax.vmap(lambda key, row: family.sample(key, row | own)))(keys, at)
    with warnings.catch_warnings(action="ignore", category=StatusWarning):
        given: dict = {"trials": trials} if "trials" in family.columns else {}
        post = fit(X[None], np.asarray(y, float), family=family, method=Laplace(), **given)
    truth = np.append(coef, constrained(family.blocks, u))
    mean, sd = post.gathered(lambda each: each.mean), post.gathered(lambda each: each.sd)
    _require(family, f"the fit to {ROWS} of its own draws", mean, truth, 4.5 * sd)


def check_family(family: Family | str) -> None:
    """Raise `AssertionError`, naming the part at fault, unless a family agrees with itself.

    At three settings, its log probability must sum to 1 over the support, and give its mean,
    variance, cdf, quantiles and draws. A fit to its own draws must then find their parameters.
    """
    family = as_family(family)
    with on_host(), as_it_now_is(jax.tree.structure(family)):
        for setting in SETTINGS:
            _check_distribution(family, *setting)
        _check_recovery(family)
