"""The default where there is no closed form: for each problem, the cheapest stage that passes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.programs import Effort, compiling
from bayesjax.engine.ragged import assemble
from bayesjax.engine.tiles import loop_tile, piece_size, slices
from bayesjax.families.base import Family
from bayesjax.model.among_modes import around_modes
from bayesjax.model.proposal import Proposal, adapted, around, around_mode
from bayesjax.model.target import Affine, Start, Target
from bayesjax.numerics.arrays import Array, Shape, namespace
from bayesjax.numerics.blocks import Values, places
from bayesjax.numerics.pytree import replace, settings
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.priors.base import Prior
from bayesjax.results.knots import LEVELS
from bayesjax.results.posterior import Posterior
from bayesjax.results.samples import Samples
from bayesjax.results.tabulated import CHAINS, DRAWS, Tabulated
from bayesjax.routes import kept_draws, weighing
from bayesjax.routes.base import Outcome, Route, by_precision, regression_start, started
from bayesjax.routes.ep import EP
from bayesjax.routes.importance import Importance, Points, answer
from bayesjax.routes.mcmc import MCMC
from bayesjax.routes.sampler import Attempt, span
from bayesjax.routes.stages import Memory, Stage, escalate

PROPAGATED, IMPORTANCE, ADAPTED, CHAINED = range(4)  # the stages
# With more parameters than this, even a slight departure from Normal leaves no weight effective.
MAX_SIZE = 128
# The second stage adapts on this many rounds of points, and then weighs so many times as many.
ROUNDS, MORE_POINTS = 3, 8
# One that had this share of its points effective may first try so many times as many.
NEAR, NEAR_POINTS = 0.5, 3
ADAPTED_TILE = 2  # problems that run together, since few get so far
# What weights saw counts unless their evidence is this much, in the log, below a later stage's.
# They then lay where there is little mass.
NEGLIGIBLE = 1.0


@settings
class Weighing:
    rounds: int
    multiple: int
    modes: bool = False  # whether the points go round each of several modes


class _LastResort(MCMC, listed=False):
    """For the few problems that weights cannot serve, which the first attempt would not either."""

    def attempts(self, size: int, whitened: bool = True) -> Sequence[Attempt]:
        (first, second, last), tile = super().attempts(size, whitened=False), kept_draws.TILE
        # The two longest thin their chains less for the extra draws, and so take no longer.
        second = replace(second, effort=replace(second.effort, thin=second.effort.thin // 2))
        last = replace(last, static=replace(last.static, thin=last.static.thin // 2))
        return [replace(first, tile=tile), replace(second, tile=tile), last]


# Such a posterior has long tails, whose ends take more draws to place than are kept.
LAST_RESORT = _LastResort(num_chains=CHAINS, num_draws=2 * DRAWS)


class Auto(Importance):
    """`EP` where it applies, or else `Importance`; then more points, adapted; then `MCMC`.

    Each stage runs only for the problems that still fail, and `diagnostics.stage` says which gave
    the answer. Under a prior with scales of its own, or with over 128 parameters, no points are
    weighed. A traced call runs the first stage only; `post.retry` runs the rest.
    """

    columns = ("rhat", "ess_bulk", "ess_tail", "divergences", "stage")

    @property
    def last_resort(self) -> MCMC:
        return LAST_RESORT

    def first_stage(self, family: Family, prior: Prior, k: int) -> Route:
        return EP() if EP.applies(family, prior, k) else self

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        return super().values_held(size, curved or size > MAX_SIZE)

    def recalled(self, earlier: Posterior, post: Posterior) -> Array:
        """Weights come out the same when they are run again, but chains need not."""
        if not isinstance(earlier.form, Samples):
            return post.status
        return np.where(earlier.diagnostics.stage == CHAINED, MCMC().recalled(earlier, post), 0)

    def solve_regressions(
        self, inputs: tuple, seed: Seed, batch: Shape, dtype: np.dtype, size: int, k: int
    ) -> tuple[Outcome, Any]:
        if not EP.applies(inputs[2], inputs[1], k):
            return super().solve_regressions(inputs, seed, batch, dtype, size, k)
        return EP().solve_regressions(inputs, seed, batch, dtype, size, k, self._after_ep)

    def _after_ep(self, found: Outcome, inputs: tuple, seed: Seed) -> Outcome:
        def piece(inputs: tuple, seed: Seed, earlier: Outcome) -> Outcome:
            dtype = earlier.form.mean.dtype
            start = started(regression_start, inputs, seed, earlier.status.shape, dtype)
            if start.target.size > MAX_SIZE:
                with compiling(Effort.FULL):
                    return _with_own_status(start, self._chains(MCMC(), None, start, seed, earlier))
            if not inputs[2].blocks:
                own = earlier.form.joint
                start = replace(start, guess=Affine(own.mean[:, 0], own.basis[:, 0]))
            first = self._weighing(Weighing(0, 2), IMPORTANCE, None, start, seed, earlier)
            return _with_own_status(start, self._escalated(first, start, seed, None))

        def later(inputs: tuple, seed: Seed, earlier: Outcome) -> Outcome:
            (count,), size = earlier.status.shape, earlier.form.mean.shape[-1]
            parts = slices(count, piece_size(self.values_held(size)[0], 1))
            every, given = np.arange(count), (inputs, seed, earlier)
            each = ((every[at], piece(*flat_take(given, (count,), every[at]))) for at in parts)
            return assemble(count, each)

        return escalate(_as_independent(found), [Stage(later)], (inputs, seed))

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        if start.target.has_own_scales or start.target.size > MAX_SIZE:
            with compiling(Effort.FULL):  # long chains run for longer than they compile
                return _staged(MCMC().run(self.expanded(start), seed, batch, shared), CHAINED)
        first = _staged(self.weighed(start, seed, shared), IMPORTANCE)
        return self.finished(start, self._escalated(first, start, seed, shared))

    def _escalated(self, first: Outcome, start: Start, seed: Seed, shared: Any) -> Outcome:
        target = start.target

        def near(start: Start, _: Seed, found: Outcome) -> Array:
            """Such a target often just misses, with a proposal that adapting would not better."""
            close = found.checks.effective_draws > NEAR * self.num_points
            return close & (target.is_transported or target.is_curved)

        def rivalled(start: Start, *_: Any) -> Array:
            """Only draws, which a curved target keeps, can hold a marginal with several modes."""
            return np.asarray(start.several_modes) & target.is_curved

        def weigh(*settings: Any) -> Any:
            return partial(self._weighing, Weighing(*settings), ADAPTED, shared)

        stages = [
            Stage(weigh(0, NEAR_POINTS), near),
            Stage(weigh(ROUNDS, MORE_POINTS)),
            Stage(weigh(0, MORE_POINTS, True), rivalled),
            Stage(partial(self._chains, self.last_resort, shared)),
        ]
        return escalate(first, stages, (start, seed), Memory(partial(_span, target), NEGLIGIBLE))

    def _weighing(
        self, how: Weighing, stage: int, shared: Any, start: Start, seed: Seed, earlier: Outcome
    ) -> Outcome:
        fn, shared = _among_modes if how.modes else _adapted, jax.tree.map(np.asarray, shared)

        def call(start: Start, seed: Seed, single: bool) -> Outcome:
            common = Points(self.num_points, single), how, shared
            tile = min(ADAPTED_TILE, loop_tile(start.target.cost))
            seed = seed.fold(0, 2 + stage)
            return self._map(fn, start, seed, shared=common, tile=tile, label=None)

        return _in_place_of(earlier, by_precision(call, start, seed), stage)

    def _chains(
        self, sampler: MCMC, shared: Any, start: Start, seed: Seed, earlier: Outcome
    ) -> Outcome:
        fresh, batch = self.expanded(replace(start, status=0 * start.status)), start.status.shape
        found = sampler.run(fresh, seed, batch, jax.tree.map(np.asarray, shared))
        if isinstance(earlier.form, Tabulated):
            form = kept_draws.of_chains(found.form, start.target.layout)
        else:
            form = map_problems(kept_draws.thinned, batch, found.form, dtype=found.form.mean.dtype)
        return _in_place_of(earlier, replace(found, form=form), CHAINED)


def _with_own_status(start: Start, found: Outcome) -> Outcome:
    return replace(found, status=worst(start.status, found.status))


def _in_place_of(earlier: Outcome, found: Outcome, stage: int) -> Outcome:
    form = found.form.over(earlier.form) if isinstance(found.form, Tabulated) else found.form
    found = _staged(found, stage)
    return Outcome(form, earlier.checks | found.checks, found.status)


def _as_independent(found: Outcome) -> Outcome:
    """EP's outcome, with the diagnostics that its `draws` have by being independent."""
    each, own = 0 * found.form.mean + 1, 0 * found.checks.log_evidence + 1
    count = CHAINS * DRAWS
    checks = Values(rhat=each, ess_bulk=count * each, ess_tail=count * each)
    checks |= {"effective_draws": count * own, "pareto_k": 0 * own}
    staged = _staged(replace(found, checks=found.checks | checks), PROPAGATED)
    return replace(staged, checks=staged.checks | found.checks)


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
    if isinstance(form, Samples):
        return span(form, share)
    ends = [max(share, LEVELS[0]), 1 - max(share, LEVELS[0])]
    spans = (form.marginal(*each).quantile(ends) for each in places(target.layout).items())
    return np.concatenate([each.reshape(2, len(form.mean), -1) for each in spans], axis=2)


def _adapted(start: Start, seed: Seed, points: Points, how: Weighing, shared: Any) -> Outcome:
    target = start.target.given(shared).finer()

    def adapt(number: Array, proposal: Proposal) -> Proposal:
        own = seed.fold(number + 1), points.count, points.single
        bent, log_weights, _ = weighing.log_weights(target, proposal, *own)
        return adapted(proposal, bent.astype(log_weights.dtype), log_weights)

    proposal = around_mode(start, target) if start.guess is None else around(start.guess, target)
    proposal = jax.lax.fori_loop(0, how.rounds, adapt, proposal) if how.rounds else proposal
    more = replace(points, count=how.multiple * points.count)
    found = answer(start, target, proposal, seed, more, kept=False)
    return found.after(Values(evaluations=how.rounds * points.count))


def _among_modes(start: Start, seed: Seed, points: Points, how: Weighing, shared: Any) -> Outcome:
    target = start.target.given(shared)
    proposal, complete = around_modes(target, seed.fold(1))
    more = replace(points, count=how.multiple * points.count)
    found = answer(start, target, proposal, seed, more, kept=False)
    return replace(found, status=worst(found.status, verdict({Status.SEVERAL_MODES: ~complete})))
