"""Where every route starts on a multilevel model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from bayesjax.engine.keys import Seed
from bayesjax.families.base import Family
from bayesjax.model.multilevel import sites as reduction
from bayesjax.model.multilevel.design import (
    Design,
    Structure,
    Units,
    design_of,
    units_of,
    within_levels,
)
from bayesjax.model.multilevel.levels import Levels, MultilevelSummary
from bayesjax.model.multilevel.search import searched
from bayesjax.model.multilevel.sites import Sites
from bayesjax.model.multilevel.spreads import Spread
from bayesjax.model.multilevel.stand_ins import StandIns, predictor_units
from bayesjax.model.multilevel.target import CommonPrior, Conditional, Likelihood, MultilevelTarget
from bayesjax.model.observed import Observed, observe
from bayesjax.model.regression import blocks_of, mixing_of
from bayesjax.model.rough import linearised_fit, rough_frame, rough_status
from bayesjax.model.scales import density_of, predictor_unit
from bayesjax.model.start import MAX_DENSITY_ROUNDING, MAX_FLOAT32_ERROR
from bayesjax.model.target import Affine, Start
from bayesjax.numerics import stacks
from bayesjax.numerics.arrays import Array, cast
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.priors.density import Density
from bayesjax.priors.multilevel import Multilevel
from bayesjax.priors.weak import WIDTH
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows, screen
from bayesjax.reduce.varying import term_places

FIRST_SWEEPS, SWEEPS = 6, 2  # over the stand-ins, in the search's first round and in each other
STEADY = 0.3  # in sds: the most that a sweep may still move a row's predictor at the end
NOISE_STEP = 4.0  # the longest step in the free parameters' noise


@struct
class Reduced:
    """Gaussian rows, true or standing in, with what the search starts from."""

    units: Units
    sites: Sites
    # For each factor: its levels that have rows, the mean weight of one, and by term the mean
    # square of what a level's own rows make of the residual, in their standard errors.
    tallies: tuple[tuple[Array, Array, Array], ...]


def _reduced(
    rows: Rows, weights: Array, response: Array, structure: Structure
) -> tuple[Reduced, Design]:
    units = units_of(rows, weights, response, structure)
    design, tallies = design_of(rows, units, structure), []
    for Z, index, count in zip(design.Z, design.index, structure.levels, strict=True):
        parts = (
            weights[:, None],
            (weights[None] * Z**2).T,
            ((weights * (response - design.offset))[None] * Z).T,
        )
        totals, squares, sums = (jax.ops.segment_sum(part, index, count) for part in parts)
        used = jnp.maximum(jnp.sum(totals > 0), 1).astype(Z.dtype)
        shown = jnp.sum(sums**2 / jnp.where(squares > 0, squares, 1), axis=0)
        tallies.append((used, weights.sum() / used, shown / used))
    sites = reduction.reduced(design, weights, response, structure)
    return Reduced(units, sites, tuple(tallies)), design


def reduce_levels(
    rows: Rows, present: Array, structure: Structure, like: Array
) -> tuple[Reduced, Array]:
    """A Gaussian problem's, and whether its rows are valid. `present` marks those with a response,
    so that nothing but `y` differs between problems that share a design.
    """
    rows = within_levels(rows.filled(like.dtype), structure.levels)
    blank = jnp.where(present, jnp.zeros((), like.dtype), jnp.nan)
    seen, used, valid = screen(replace(rows, y=blank, offset=blank))
    y = jnp.where(used & jnp.isfinite(rows.y - rows.offset), rows.y - rows.offset, 0)
    return _reduced(seen, seen.weights, y, structure)[0], valid


def _within_noise(sites: Sites, count: Array, total: Array) -> Array:
    """The noise that the rows show within the main levels, if they can."""
    df = count - jnp.sum(jnp.diagonal(sites.own) > 0)
    found = jnp.sqrt(sites.within_y[-1] / jnp.maximum(df, 1))
    return jnp.where((df > 2) & (found > 0), jnp.minimum(found, total), total / 2)


def _pull(
    density: Density,
    mixing: Affine,
    dropped: Array,
    guess: Array,
    units: Units,
    structure: Structure,
) -> Array:
    """The prior's Normal shape as products over x, with the other parameters at their `guess`."""
    (loc, tightness, _), k, linear = density.normal_shape(), len(dropped), structure.linear
    rest = (np.isin(np.arange(k, len(guess)), linear) / WIDTH).astype(guess.dtype)
    P = jnp.append(tightness, rest)[:, None] * mixing.basis.T
    p = jnp.append(tightness, rest) * (jnp.pad(loc, (0, len(rest))) - mixing.base)
    P, p = (
        jnp.concatenate([P, jnp.pad(jnp.diag(dropped), ((0, 0), (0, len(rest))))]),
        jnp.pad(p, (0, k)),
    )
    rows = jnp.column_stack([P[:, linear] @ units.root, p - P @ guess.at[linear].set(units.base)])
    return jnp.pad(rows.T @ rows, (structure.num_crossed, 0))


def _spreads(
    reduced: Reduced, prior: Multilevel, unit: Array, scale: Array
) -> tuple[tuple[Spread, ...], list[tuple[Array, Array]]]:
    """Each factor's, and where its coordinates start and how well they are known."""
    spreads, starts = [], []
    each = zip(
        prior.groupings,
        term_places(prior.groupings),
        reduced.units.axes,
        reduced.tallies,
        strict=True,
    )
    for grouping, part, axes, (levels, weight, shown) in each:
        own = {"shape": prior.cor, "stated": tuple(prior.sd[part]), "stretch": jnp.diagonal(axes)}
        spread = Spread.of(grouping, weight, levels, unit, scale, **own)
        sd = spread.error * jnp.sqrt(jnp.maximum(shown / scale**2 - 1, 0))
        spreads.append(spread)
        starts.append(spread.start(sd, scale))
    return tuple(spreads), starts


def _softened(target: MultilevelTarget, sd: Array) -> tuple[MultilevelTarget, Array]:
    """With each bound rounded off over about its coefficient's sd, and the search inside it.

    Also give the coefficients' sds, which for the bounded ones now allow for the varying effects.
    """
    own, bend, free = target.structure, target.bend, len(target.structure.free)
    places, frame = np.array(own.bounded + own.others, int), target.frame
    target = replace(target, bend=replace(bend, sd=sd))
    if own.bounded:
        at, first = target.conditional(frame.base[free:, None]), own.num_crossed + free
        inverse = invert_upper(cholesky(at.precision[:-1, :-1, 0]))
        root = target.units.root[free:, free:] @ inverse[first:, first:]
        mean = target.units.base[free:] + root @ (at.precision[:-1, -1, 0] @ inverse)[first:]
        sd, part = (
            sd.at[np.array(own.bounded)].set(jnp.linalg.norm(root, axis=1)),
            free + np.arange(len(root)),
        )
        frame = Affine(
            frame.base.at[part].set(mean), frame.basis.at[part, part].set(sd[np.array(own.bounded)])
        )
    coefs = np.flatnonzero(places < len(sd))
    start = jnp.zeros_like(sd).at[places[coefs]].set(frame.base[free + coefs])
    bend, start = bend.tuned(start, sd, sd**-2)
    frame = replace(frame, base=frame.base.at[free + coefs].set(start[places[coefs]]))
    return replace(target, frame=frame, bend=bend), sd


def _refreshed(target: MultilevelTarget, number: Array) -> tuple[MultilevelTarget, Array]:
    """With stand-ins that suit the centre of its frame."""
    own, main = target.structure, target.structure.main
    count, q = own.num_crossed + len(own.free), len(own.groupings[main].terms)
    # The predictors are linear in the noise, so a step along each axis of it gives their variances.
    noise = jnp.eye(count + q, count + q + 1, 1, dtype=target.dtype)

    def sweep(_: Array, state: tuple) -> tuple:
        target = state[0]
        at, rows = target.conditional(target.frame.base[len(own.free) :, None]), target.likelihood
        design, rest = rows.design, rows.at(at.u)
        x = reduction.drawn(at.precision, noise[:count], at.given)[0]
        effects = reduction.main_effects(
            target.sites, at.roots[main], at.scale, x, noise[count:, None, None]
        )[0]
        eta = (
            design.columns @ x[:-1]
            + reduction.on_rows(design.Z[main], design.index[main], effects)[:, 0]
        )
        mean, variance = design.offset + eta[:, 0], jnp.sum((eta[:, 1:] - eta[:, :1]) ** 2, axis=1)
        rows = replace(rows, baseline=0 * rows.baseline)
        size = jnp.exp(rest[0][0][:, 0]) if rest[0] else at.scale[0]
        unit = predictor_units(rows.rows, target.family, size)
        new, _ = rows.stand_ins.refined(
            lambda eta: rows.each(eta[..., None], rest)[..., 0], mean, variance, unit
        )
        baseline = jnp.nan_to_num(rows.each(new.centre[:, None, None], rest)[:, 0, 0], neginf=0)
        sites = reduction.reduced(design, new.weights * at.scale[0] ** 2, new.response, own)
        moved = (mean - rows.stand_ins.centre) ** 2 > STEADY**2 * variance + jnp.finfo(
            mean.dtype
        ).eps * unit**2
        rows = replace(rows, stand_ins=new, baseline=baseline)
        return replace(target, sites=sites, likelihood=rows), ~jnp.any(moved & (new.weights > 0))

    sweeps = jnp.where(number == 0, FIRST_SWEEPS, SWEEPS)
    return jax.lax.fori_loop(0, sweeps, sweep, (target, jnp.array(False)))


def _holds_in_float32(target: MultilevelTarget, at: Conditional) -> Array:
    """The products lose digits as they grow, and as a level's rows outweigh its prior."""
    eps, rows = np.finfo(np.float32).eps, target.likelihood
    root = stacks.stacked(at.roots[target.structure.main])
    outweighs = jnp.sum(root**2) * jnp.max(target.sites.own**2)
    error = eps * (target.count + at.products[-1, -1, 0] * (rows is None)) * (1 + outweighs / 100)
    if rows is not None:  # the baseline was found in full precision
        rows, *rest = cast((rows, rows.stand_ins.centre[:, None, None], rows.at(at.u)), np.float32)
        error += jnp.sqrt(jnp.sum(rows.each(*rest) ** 2)) / 4
    return error < MAX_FLOAT32_ERROR


def _tail_dfs(target: MultilevelTarget, at: Conditional) -> Array:
    """By Satterthwaite's rule, from how much of each coefficient's precision lies within levels."""
    own, size = target.structure, len(at.precision) - 1
    within = target.sites.within_x / at.scale[0] ** 2 + target.prior.pull[:-1, :-1]
    whole, root = (
        at.precision[:-1, :-1, 0],
        jnp.pad(target.units.root, ((0, 0), (own.num_crossed, 0))),
    )
    ridge = jnp.finfo(whole.dtype).eps ** 0.5 * jnp.diag(jnp.diagonal(whole))
    variances = (
        jnp.sum((root @ invert_upper(cholesky(A + ridge))) ** 2, axis=1) for A in (whole, within)
    )
    share = jnp.nan_to_num(jnp.minimum(next(variances) / next(variances), 1))
    between = jnp.maximum(jnp.stack([spread.levels for spread in target.spreads]).min() - 1, 1)
    rows = jnp.maximum(target.count - size - jnp.sum(jnp.diagonal(target.sites.own) > 0), between)
    spreads = sum(spread.size for spread in target.spreads)
    found = jnp.full(target.size, rows).at[-spreads:].set(between)
    return found.at[own.linear].set(1 / (share**2 / rows + (1 - share) ** 2 / between + 1e-6))


def _gathered(source: Any, family: Family, structure: Structure, dtype: Any) -> Observed:
    if not isinstance(source, Factor):
        source = within_levels(source.filled(dtype), structure.levels)
    return observe(source, family, dtype)


def start_multilevel(
    source: Factor | Rows,
    reduced: Reduced | None,
    prior: Multilevel,
    family: Family,
    structure: Structure,
    seed: Seed,
    like: Array,
    shared: None,
) -> Start:
    """From a Gaussian problem's factor and `reduce_levels`, or from another family's rows."""
    source, reduced, prior = jax.lax.stop_gradient((source, reduced, prior))
    dtype, one = like.dtype, jnp.ones((), like.dtype)
    data = _gathered(source, family, structure, dtype)
    density, centres = density_of(prior.of_coef, data, family)
    unit, k, known = predictor_unit(data, family), data.rows.k, one
    fit, noise = linearised_fit(data, family, density)
    status, likelihood = rough_status(data, density, fit), None
    if prior.knows_noise:
        known, valid = prior.common.checked_sigma()
        status = worst(status, verdict({Status.INVALID_PRIOR: ~valid}))
        unit = jnp.maximum(unit, known / jnp.sqrt(data.typical_weight))
    if reduced is None:
        stand_ins = StandIns.first(data, family, noise)
        weights = stand_ins.weights * (noise**2 if family.has_sigma else 1)
        reduced, design = _reduced(data.rows, weights, stand_ins.response, structure)
        bare = replace(data.rows, varying=None)
        likelihood = Likelihood(bare, data.power, design, stand_ins, 0 * data.power, family)
    total, count = noise, data.n.astype(dtype)
    noise = _within_noise(reduced.sites, count, noise) if family.has_sigma else noise
    rough, dropped = rough_frame(data, family, family.blocks, density, fit, noise)
    dropped *= jnp.where(fit.lengths > 0, fit.lengths, 1)
    mixing = mixing_of(data, density, len(rough.base), centres and family.has_intercept)
    scale = noise if family.has_sigma else known
    spreads, starts = _spreads(reduced, prior, unit, scale)

    free, sd = len(structure.free), jnp.linalg.norm(rough.basis, axis=0)
    bounded, others = np.array(structure.bounded, int), np.array(structure.others, int)
    base = [
        jnp.zeros(free, dtype),
        rough.base[bounded],
        rough.base[others],
        *(a for a, _ in starts),
    ]
    widths = [
        jnp.diag(sd[bounded]),
        rough.basis[np.ix_(others, others)],
        *(jnp.diag(a) for _, a in starts),
    ]
    pull = _pull(density, mixing, dropped, rough.base, reduced.units, structure)
    target = MultilevelTarget(
        frame=Affine(jnp.concatenate(base), block_diag(jnp.eye(free, dtype=dtype), *widths)),
        log_constant=data.log_constant + density.log_det - family.reduces * count * jnp.log(scale),
        units=reduced.units,
        sites=reduced.sites,
        spreads=spreads,
        prior=CommonPrior(replace(density, mixing=None, bend=None), mixing, dropped, pull),
        bend=density.bend,
        noise=scale,
        count=count,
        likelihood=likelihood,
        seed=seed.fold(0, 5),
        family=family,
        blocks=blocks_of(family, prior, k),
        structure=structure,
    )
    target, sd = _softened(target, sd[:k]) if target.is_curved else (target, sd[:k])
    volumes = jnp.append(jnp.diagonal(target.frame.basis), jnp.diagonal(reduced.units.root)[:free])
    target = replace(target, log_constant=target.log_constant + jnp.log(jnp.abs(volumes)).sum())
    steps = jnp.pad(sd * (3 + jnp.sqrt(count)), (0, len(rough.base) - k), constant_values=1)
    reach = jnp.ones(target.size, dtype).at[:free].set(NOISE_STEP)
    reach = reach.at[free : len(steps)].set(steps[np.append(bounded, others)])
    target, found, probes = searched(target, reach, None if likelihood is None else _refreshed)

    eps, at = jnp.finfo(dtype).eps, target.conditional(target.frame.base[free:, None])
    size = count + jnp.abs(at.products[-1, -1, 0])
    checks = {
        Status.NO_MODE: ~found
        & (
            bool(density.flat.any() and likelihood)
            | (at.scale[0] < eps**0.4 * total * family.has_sigma)
        ),
        Status.ILL_CONDITIONED: eps * size > MAX_DENSITY_ROUNDING,
    }
    status, kept = worst(status, verdict(checks)), None
    single = _holds_in_float32(target, at) | ~is_usable(status)
    if likelihood is not None:
        kept = replace(target.likelihood.stand_ins, centre=None)
        if family.has_sigma:
            kept = replace(kept, weights=kept.weights * at.scale[0] ** 2)
    levels = Levels(reduced.units, None, None, kept, structure) if likelihood else None
    summary = MultilevelSummary(data.n, fit, None, levels)
    return Start(
        replace(target, df=_tail_dfs(target, at)), found, status, summary, single, probes=probes
    )
