"""A population learnt from groups, and the prior that it leaves for each of them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.tiles import loop_tile
from bayesjax.families.base import Family
from bayesjax.model.multilevel.spreads import Spread
from bayesjax.model.pooling import stand_ins
from bayesjax.model.pooling.coefficients import (
    CoefficientPool,
    Groups,
    apart,
    own_prior,
    under_either,
)
from bayesjax.model.pooling.noise import NoisePool, Residual
from bayesjax.model.pooling.units import Units
from bayesjax.model.start import MAX_FLOAT32_ERROR
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status
from bayesjax.priors.jeffreys import Jeffreys
from bayesjax.priors.multilevel import LKJ_SHAPE
from bayesjax.priors.population import Moderated, Population
from bayesjax.priors.weak import WIDTH
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows
from bayesjax.reduce.varying import Grouping
from bayesjax.results.closed import solve_closed
from bayesjax.routes.pooling.population import LABEL, MAX_ROUNDS, Search, one

# Rounding to steps of h leaves a variance of h^2 / 12. The least that a group can miss a tie by is
# one step in one row, a sum of squares from h^2 / 2 to h^2. So the first is about this share of it.
TIE_SHARE = 1 / 8
# With pooled coefficients, a group without rows needs a noise whose tail can be integrated.
MIN_DF = 0.5
# Student-t groups share this prior on sigma, about their median, so that tiny ones have one.
SIGMA_DF = 4.0
FIRST_SWEEPS, SWEEPS = 14, 4  # over the stand-ins, under the wide part and in each round
WIDE = 4.0  # the near wide Normal's sd, over the median size of a group's own estimate
NOTHING = "Pooled has nothing to learn from: no group has enough usable rows"


def _residuals(factor: Factor) -> tuple[Residual, np.ndarray, np.ndarray]:
    """Under least squares; with which groups are valid and have rows, and which fit perfectly."""
    status, form = solve_closed(factor, Jeffreys(), factor.n.shape)
    tied, scale = status == Status.PERFECT_FIT, form.marginal.scale[:, 0]
    df = np.where(tied | np.isfinite(scale), form.marginal.df[:, 0], 0)
    has_rows = ~np.isin(status, (Status.INVALID_DATA, Status.NO_DATA))
    return Residual(df * np.nan_to_num(scale) ** 2, df), has_rows, tied


def _typical(residual: Residual, fallback: float) -> float:
    own = (residual.df > 0) & (residual.rss > 0)
    return (
        float(np.sqrt(np.median(residual.rss[own] / residual.df[own]))) if own.any() else fallback
    )


def _only(tree: Any, kept: np.ndarray) -> Any:
    """With zeros, which are no rows, for the other groups."""
    return jax.tree.map(lambda a: np.where(kept.reshape(-1, *[1] * (a.ndim - 1)), a, 0), tree)


def _alone(R: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Each group's means and sds by its own standard triangle, with a typical noise."""
    k, rows = R.shape[-1] - 1, R[:, :-1] / noise
    ridge = np.broadcast_to(np.eye(k, k + 1) / (WIDTH * len(R) ** 0.5), rows.shape)
    both: Array = np.linalg.qr(np.concatenate([rows, ridge], axis=1), "r")
    root = np.linalg.inv(both[:, :k, :k])
    return np.einsum("gab,gb->ga", root, both[:, :k, k]), np.linalg.norm(root, axis=2)


def _units(factor: Factor, noise: float, link_scale: bool = False) -> Units:
    """From the median group, and with the terms that vary least first, so that their unknown
    correlations bend no others.
    """
    units = Units.of(factor, link_scale)
    mean, sd = _alone(units.standardised(factor), noise / units.size if noise else 0.7)
    centre = np.clip(np.median(mean, axis=0), -WIDTH, WIDTH)
    order = np.argsort(np.log1p(((mean - centre) / sd) ** 2).mean(0))
    return Units(units.origin + units.size * units.axes @ centre, units.axes[:, order], units.size)


def _coefficient_pool(
    R: np.ndarray, noise: float, pool: NoisePool | None
) -> tuple[CoefficientPool, np.ndarray]:
    """From standard triangles and their typical noise. Also give the wide Normals' sds."""
    k, rows, (mean, sd) = R.shape[-1] - 1, R[:, :-1] / noise, _alone(R, noise)
    centre = np.clip(np.median(mean, axis=0), -WIDTH, WIDTH)
    guess = np.minimum(np.median(np.abs(mean - centre), axis=0), 1)
    near = np.minimum(WIDE * np.median(np.hypot(mean, sd), axis=0), WIDTH)
    wide = np.stack([near, np.maximum((np.abs(mean) - 3 * sd).max(0), WIDTH)])
    information = np.median(np.sum(rows[..., :k] ** 2, axis=(1, 2))) / k
    prior = {"shape": np.float64(LKJ_SHAPE), "stated": (None,) * k, "stretch": np.ones(k)}
    grouping = Grouping("", ("",) * k, (k,))
    spread = Spread.of(grouping, information, np.asarray(len(R)), np.ones(()), 1, **prior)
    return CoefficientPool(centre, guess, jax.tree.map(np.asarray, spread), pool), wide


def _own_priors(
    groups: Groups, search: Search, count: int, single: bool, wide: np.ndarray, units: Units
) -> tuple[Population, Population]:
    pool, (u, settled) = search.pool, search.draws(count, single)
    draws, natural = one(CoefficientPool.population, pool, u)
    shared, work = (pool, draws, natural), pool.width * u.shape[1]
    own = map_problems(
        own_prior,
        groups.wide.shape,
        groups,
        shared=shared,
        dtype=np.float64,
        tile=loop_tile(work // 8),
        label=LABEL,
    )
    share = natural[pool.k].mean() * pool.has_wide_part
    noise = [a if a is None else np.median(a) for a in (draws.dfs, draws.scales)]
    last = Population(0 * wide[0], np.diag(wide[0]), noise[0], noise[1])
    every = jax.tree.map(lambda a, b: np.concatenate([a, np.asarray(b)[None]]), draws, last)
    shares = np.append(np.full(u.shape[1], (1 - share) / u.shape[1]), share)
    return units.restore(replace(every, shares=shares, settled=settled)), units.restore(own)


def _moderated(residual: Residual, dfs: Array, scales: Array) -> Moderated:
    return Moderated(*residual.own_prior(dfs, scales, 0 * dfs + 1 / len(dfs)))


def learn_gaussian(factor: Factor, coef: bool) -> tuple[Population, Any]:
    """From a flat batch of float64 factors."""
    residual, has_rows, tied = _residuals(factor)
    teaches = np.flatnonzero(has_rows & (coef | (residual.df > 0)))
    if tied[teaches].all():
        raise ValueError(f"{NOTHING} to leave a residual, or every group fits perfectly")
    # A tie's evidence is unbounded as the noise vanishes, but all that it shows is a noise below
    # the response's resolution. So it teaches with the residual that rounding would have hidden.
    noisy, batch = (residual.df > 0) & ~tied, factor.n.shape
    if noisy.any():
        hidden = min(TIE_SHARE * residual.rss[noisy].min(), _typical(residual, 1) ** 2)
    else:  # nothing shows the resolution, so any tie leaves the result marked as not settled
        hidden = TIE_SHARE * Units.of(flat_take(factor, batch, teaches)).size ** 2
    residual = replace(residual, rss=np.where(tied, hidden * residual.df, residual.rss))
    sound, count = bool(noisy.any() or not tied.any()), np.float64(len(teaches))
    single = np.finfo(np.float32).eps * factor.count[teaches].sum() < MAX_FLOAT32_ERROR
    if not coef:
        typical: Array = _typical(residual, 1.0)
        standard = Residual(residual.rss / typical**2, residual.df)
        search = Search.of(NoisePool(np.ones(()), count))
        sound &= search.settle(flat_take(standard, batch, teaches))
        u, settled = search.draws(len(teaches), single)
        natural = one(NoisePool.natural, search.pool, u)[0]
        noise = 1 / natural[0], typical * np.exp(natural[1])
        own = map_problems(_moderated, batch, residual, shared=noise, dtype=np.float64, work=u.size)
        return Population(None, None, *noise, settled=settled and sound), own

    last = np.where(tied, np.sqrt(residual.rss), factor.y[:, -1])
    factor = _only(replace(factor, y=np.column_stack([factor.y[:, :-1], last])), has_rows)
    units = _units(flat_take(factor, batch, teaches), _typical(residual, 0))
    R, typical = (
        units.standardised(factor),
        np.asarray(_typical(residual, 0.7 * units.size) / units.size),
    )
    pool, wide = _coefficient_pool(R[teaches], float(typical), NoisePool(typical, count, MIN_DF))
    groups = map_problems(apart, batch, R, factor.count, shared=(wide, typical), dtype=np.float64)
    search = Search.of(pool)
    sound &= search.settle(flat_take(groups, batch, teaches))
    single &= np.finfo(np.float32).eps * np.sum(R**2) / typical**2 < 10 * MAX_FLOAT32_ERROR
    population, own = _own_priors(groups, search, len(teaches), single, wide, units)
    return replace(population, settled=population.settled and sound), own


def _over(fn: Any, parts: Sequence[Rows], states: Sequence[Any] = (), shared: tuple = ()) -> list:
    return [
        map_problems(
            fn,
            rows.y.shape[:1],
            rows,
            *states[i : i + 1],
            shared=shared,
            dtype=np.float64,
            tile=loop_tile(16 * rows.X[0].size),
            label=LABEL,
        )
        for i, rows in enumerate(parts)
    ]


def _joined(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def learn_by_stand_ins(parts: Sequence[Rows], family: Family) -> tuple[Population, Population]:
    """From flat batches of rows, taken end to end."""
    factor = _joined(_over(stand_ins.linearised_factor, parts, shared=(family,)))
    (residual, has_rows, tied), batch = _residuals(factor), factor.n.shape
    if not len(teaches := np.flatnonzero(has_rows)):
        raise ValueError(NOTHING)
    first = flat_take(factor, batch, teaches)
    units = _units(first, _typical(residual, 0), link_scale=not family.has_sigma)
    sigma = _typical(residual, units.size)
    wide = _coefficient_pool(units.standardised(first), sigma / units.size, None)[1]
    start = np.asarray(1.0 if family.discrete else sigma)
    states = _over(stand_ins.first_expansion, parts, shared=(family, start))
    # A group that leaves no residual has the sigma that it is given, or less, and would drag the
    # median down round after round.
    noisy = (residual.df > 0) & ~tied
    shows = noisy if noisy.any() else has_rows

    def with_sigma(draws: Population) -> Population:
        if not family.has_sigma:
            return draws
        blank = np.ones(draws.means.shape[:-1])
        return replace(draws, dfs=SIGMA_DF * blank, scales=sigma * blank)

    def expand(states: list, draws: Population, sweeps: int) -> tuple[list, Groups]:
        shared = family, units, with_sigma(draws), np.int32(sweeps)
        found = _over(stand_ins.expanded, parts, states, shared)
        return [state for state, _ in found], _joined([groups for _, groups in found])

    def under_wide(states: list, sweeps: int) -> tuple[list, Groups]:
        both = []
        for sds in wide[::-1]:
            states, found = expand(
                states, Population(0 * sds[None], np.diag(sds)[None], None, None), sweeps
            )
            both.append(_only(found, has_rows))
        far, near = both
        return states, under_either(near, far, far.wide - near.wide)

    def sound(groups: Groups) -> Groups:
        """Any other has no rows, and so the same evidence under either part."""
        groups = replace(groups, wide=alone.wide, sds=alone.sds)
        each = (np.isfinite(a).reshape(len(a), -1).all(1) for a in jax.tree.leaves(groups))
        kept = has_rows & np.all(list(each), axis=0)
        evidence = np.where(kept, alone.wide, np.log(groups.constant.shape[1]))
        return replace(
            _only(groups, kept), wide=evidence, sds=np.where(kept[:, None], alone.sds, wide[0])
        )

    states, alone = apart_states, _ = under_wide(states, FIRST_SWEEPS)
    middle = jax.tree.map(
        lambda a: a[teaches, a.shape[1] // 2], (sound(alone).own, sound(alone).response)
    )
    R = np.pad(np.concatenate([middle[0], middle[1][..., None]], -1), ((0, 0), (0, 1), (0, 0)))
    search, groups = Search.of(_coefficient_pool(R, 1, None)[0]), sound(alone)
    for _ in range(MAX_ROUNDS):
        if settled := search.step(flat_take(groups, batch, teaches)) and search.rounds > 2:
            break
        if family.has_sigma:
            sigma = float(
                np.exp(np.median(np.concatenate([s.centre[:, 0] for s in states])[shows]))
            )
            apart_states, alone = under_wide(apart_states, SWEEPS)
        centre = one(CoefficientPool.population, search.pool, search.frame.base[:, None])[0]
        states, found = expand(states, centre, SWEEPS)
        groups = sound(found)
    population, own = map(with_sigma, _own_priors(groups, search, len(teaches), False, wide, units))
    return replace(population, settled=population.settled and settled), own
