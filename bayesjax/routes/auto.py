"""The default where there is no closed form: for each problem, the cheapest stage that passes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take, put
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.programs import Effort, compiling
from bayesjax.engine.shelf import Shelf
from bayesjax.engine.tiles import loop_tile
from bayesjax.model.among_modes import around_modes
from bayesjax.model.proposal import Proposal, adapted, around_mode
from bayesjax.model.target import Start, Target
from bayesjax.numerics.arrays import Array, Shape, is_traced, namespace
from bayesjax.numerics.blocks import Values, places
from bayesjax.numerics.pytree import replace, settings
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.results.knots import LEVELS
from bayesjax.results.posterior import Posterior
from bayesjax.results.samples import Samples
from bayesjax.results.weighted import CHAINS, DRAWS, Weighted
from bayesjax.routes import kept_draws, weighing
from bayesjax.routes.base import Outcome, by_precision
from bayesjax.routes.importance import Importance, Points, answer
from bayesjax.routes.mcmc import MCMC
from bayesjax.routes.sampler import SEEN_SHARE, Attempt, forgetting, span

IMPORTANCE, ADAPTED, CHAINED = 1, 2, 3  # the stages
# With more parameters than this, even a slight departure from Normal leaves no weight effective.
MAX_SIZE = 128
# The second stage adapts on this many rounds of points, and then weighs so many times as many.
ROUNDS, MORE_POINTS = 3, 8
# One that had this share of its points effective may first try so many times as many.
NEAR, NEAR_POINTS = 0.5, 3
ADAPTED_TILE, CHAINED_TILE = 2, 8  # problems that run together, since few get so far
# What weights saw counts unless their evidence is this much, in the log, below a later stage's.
# They then lay where there is little mass.
NEGLIGIBLE = 1.0


@settings
class Stage:
    rounds: int
    multiple: int
    modes: bool = False  # whether the points go round each of several modes


class _LastResort(MCMC, listed=False):
    """For the few problems that weights cannot serve, which the first attempt would not either."""

    def attempts(self, size: int, whitened: bool = True) -> Sequence[Attempt]:
        first, second, last = super().attempts(size, whitened=False)
        # The two longest thin their chains less for the extra draws, and so take no longer.
        second = replace(second, effort=replace(second.effort, thin=second.effort.thin // 2))
        last = replace(last, static=replace(last.static, thin=last.static.thin // 2))
        return [replace(first, tile=CHAINED_TILE), replace(second, tile=CHAINED_TILE), last]


# Such a posterior has long tails, whose ends take more draws to place than are kept.
LAST_RESORT = _LastResort(num_chains=CHAINS, num_draws=2 * DRAWS)


class Auto(Importance):
    """`Importance`; then more points, adapted to the first; then `MCMC`'s attempts.

    Each stage runs only for the problems that still fail, and `diagnostics.stage` says which gave
    the answer. Under a prior with scales of its own, or with over 128 parameters, it starts at
    `MCMC`. A traced call runs the first stage only; `post.retry` runs the rest.
    """

    columns = ("rhat", "ess_bulk", "ess_tail", "divergences", "stage")

    @property
    def last_resort(self) -> MCMC:
        return LAST_RESORT

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        return super().values_held(size, curved or size > MAX_SIZE)

    def recalled(self, earlier: Posterior, post: Posterior) -> Array:
        """Weights come out the same when they are run again, but chains need not."""
        if not isinstance(earlier.form, Samples):
            return post.status
        return np.where(earlier.diagnostics.stage == CHAINED, MCMC().recalled(earlier, post), 0)

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        if start.target.has_own_scales or start.target.size > MAX_SIZE:
            with compiling(Effort.FULL):  # long chains run for longer than they compile
                return _staged(MCMC().run(self.expanded(start), seed, batch, shared), CHAINED)
        found = _staged(self.weighed(start, seed, shared), IMPORTANCE)
        if is_traced(found) or not len(failed := np.flatnonzero(np.asarray(found.status))):
            return self.finished(start, found)
        own, own_seed, first = flat_take((start, seed, found), batch, failed)
        later = self._later(own, own_seed, first, jax.tree.map(np.asarray, shared))
        return self.finished(start, put(found, batch, failed, later, in_place=True))

    def _more(self, start: Start, seed: Seed, seen: list, stage: Stage, shared: Any) -> Outcome:
        fn = _among_modes if stage.modes else _adapted

        def call(start: Start, seed: Seed, single: bool) -> Outcome:
            common = Points(self.num_points, single), stage, shared
            tile = min(ADAPTED_TILE, loop_tile(start.target.cost))
            return self._map(fn, start, seed.fold(0, 4), shared=common, tile=tile, label=None)

        found = _staged(kept_draws.stocked(by_precision(call, start, seed)), ADAPTED)
        return _recalling(start.target, found, seen)

    def _later(self, start: Start, seed: Seed, first: Outcome, shared: Any) -> Outcome:
        """For a flat batch that has failed the `first` stage."""
        batch, seen, found = start.status.shape, [_seen(start.target, first)], first
        # Such a target often just misses, with a proposal that adapting would not better.
        near = first.checks.effective_draws > NEAR * self.num_points
        near &= start.target.is_transported or start.target.is_curved
        # Only draws, which a curved target keeps, can hold a marginal with several modes.
        rivalled = np.asarray(start.several_modes) & start.target.is_curved
        stages = (
            (Stage(0, NEAR_POINTS), near),
            (Stage(ROUNDS, MORE_POINTS), True),
            (Stage(0, MORE_POINTS, modes=True), rivalled),
        )
        for stage, wanted in stages:
            if len(at := np.flatnonzero(wanted & (found.status != 0))):
                seen += [_seen(start.target, found)] if stage.modes else []
                own, earlier = flat_take(((start, seed, seen), found.checks), batch, at)
                found = put(found, batch, at, self._more(*own, stage, shared).after(earlier))  # type: ignore[call-arg]
        if not len(failed := np.flatnonzero(found.status)):
            return found
        given = start, seed, found.form, found.checks, [*seen, _seen(start.target, found)]
        start, seed, form, earlier, seen = flat_take(given, batch, failed)
        fresh = self.expanded(replace(start, status=0 * start.status))
        again = self.last_resort.run(fresh, seed, failed.shape, shared)
        again = _recalling(start.target, _staged(again, CHAINED), seen).after(earlier)
        if isinstance(form, Weighted):
            empty = replace(form, shelf=Shelf(form.shelf.slot))
            options: dict = {
                "shared": (kept_draws.Layout(start.target.layout),),
                "tile": CHAINED_TILE,
            }
            form = map_problems(
                kept_draws.of_chains,
                failed.shape,
                again.form,
                empty,
                dtype=form.mean.dtype,
                **options,
            )
        else:
            form = map_problems(kept_draws.halved, failed.shape, again.form, dtype=form.mean.dtype)
        again = kept_draws.stocked(replace(again, form=form))
        return put(found, batch, failed, again, in_place=True)


def _staged(found: Outcome, stage: int) -> Outcome:
    """With the diagnostics of every stage, in one order. Those of another kind are NaN."""
    xp, own = namespace(found), found.checks
    blank, none = xp.full_like(own.log_evidence, np.nan), xp.zeros(found.status.shape, np.int32)
    common = "rhat", "ess_bulk", "ess_tail", "log_evidence", "evaluations"
    checks = Values({name: own[name] for name in common})
    for name in ("effective_draws", "pareto_k", "accept_rate"):
        checks[name] = own.get(name, blank)
    checks |= {name: own.get(name, none + n) for name, n in (("divergences", 0), ("attempts", 1))}
    return replace(found, checks=checks | {"stage": none + stage})


def _span(target: Target, form: Any, share: float) -> np.ndarray:
    """`(2, problems, values)`: the quantiles at `share` from each end."""
    if isinstance(form, Samples):
        return span(form, share)
    ends = [max(share, LEVELS[0]), 1 - max(share, LEVELS[0])]
    spans = (form.marginal(*each).quantile(ends) for each in places(target.layout).items())
    return np.concatenate([each.reshape(2, len(form.mean), -1) for each in spans], axis=2)


def _seen(target: Target, found: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Where a stage found mass, with the problems first, and how much."""
    return _span(target, found.form, SEEN_SHARE).swapaxes(0, 1), found.checks.log_evidence


def _recalling(
    target: Target, found: Outcome, seen: list[tuple[np.ndarray, np.ndarray]]
) -> Outcome:
    """Flag the answers that do not reach where earlier stages found mass."""
    status, reach = found.status, _span(target, found.form, 0)
    for where, evidence in seen:
        counts = ~(evidence <= found.checks.log_evidence - NEGLIGIBLE)
        status = worst(status, np.where(counts, forgetting(where.swapaxes(0, 1), reach), 0))
    return replace(found, status=status)


def _adapted(start: Start, seed: Seed, points: Points, stage: Stage, shared: Any) -> Outcome:
    target = start.target.given(shared).finer()

    def adapt(number: Array, proposal: Proposal) -> Proposal:
        own = seed.fold(number + 1), points.count, points.single
        bent, log_weights, _ = weighing.log_weights(target, proposal, *own)
        return adapted(proposal, bent.astype(log_weights.dtype), log_weights)

    proposal = around_mode(start, target)
    proposal = jax.lax.fori_loop(0, stage.rounds, adapt, proposal) if stage.rounds else proposal
    more = replace(points, count=stage.multiple * points.count)
    found, bent, weights = answer(start, target, proposal, seed, more, kept=False)
    found = found.after(Values(evaluations=stage.rounds * points.count))
    if target.is_curved:
        return found
    form = replace(found.form, weights=jnp.zeros(points.count, np.uint8))
    if form.points is not None:
        form = replace(form, points=jnp.zeros_like(form.points[:, : points.count]))
    return replace(found, form=kept_draws.among_points(form, bent.T, weights))


def _among_modes(start: Start, seed: Seed, points: Points, stage: Stage, shared: Any) -> Outcome:
    target = start.target.given(shared)
    proposal, complete = around_modes(target, seed.fold(1))
    more = replace(points, count=stage.multiple * points.count)
    found = answer(start, target, proposal, seed, more, kept=False)[0]
    return replace(found, status=worst(found.status, verdict({Status.SEVERAL_MODES: ~complete})))
