"""Importance sampling: quasi-random points around the mode, each weighted by the posterior."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.engine.tiles import POINT_VALUES, loop_tile
from bayesjax.model.proposal import LEAST_POINTS, around_mode
from bayesjax.model.target import Start, Target
from bayesjax.numerics.arrays import Shape, is_traced, namespace
from bayesjax.numerics.pytree import replace, settings
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.results.posterior import Posterior
from bayesjax.results.samples import Samples
from bayesjax.results.tabulated import CHAINS, DRAWS, Tabulated
from bayesjax.results.weighted import Weighted, as_bytes, from_bytes, resampled
from bayesjax.routes import brief, kept_draws, weighing
from bayesjax.routes.base import SEARCH_STEPS, Outcome, Problems, Route, by_precision, require_whole
from bayesjax.routes.far_tails import is_far, zero_scores


@settings
class Points:
    count: int
    single: bool  # whether the log density is found in float32


class Importance(Route):
    """`num_points` scrambled Sobol points around the mode, weighted by the posterior's density.

    No step after the search for that mode depends on another. The status is `poor_approximation`
    unless the weights measure every mean, sd and 95% interval well.
    """

    columns: ClassVar[tuple[str, ...]] = ("rhat", "ess_bulk", "ess_tail", "pareto_k")
    reaches_tails = True
    weighs_points = True
    budget = "num_points"
    num_points: int = 1024

    def __post_init__(self) -> None:
        require_whole("num_points", self.num_points, LEAST_POINTS)
        if self.num_points % LEAST_POINTS:
            raise ValueError(
                f"num_points must be a multiple of {LEAST_POINTS}, not {self.num_points}"
            )

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        draws = CHAINS * DRAWS * size
        kept = draws if curved else self.num_points * (2 * size + 1) // 8 + size * (size + 15)
        return max(draws, self.num_points * size), kept

    def gradients(self, size: int) -> int:
        return self.num_points // 2 + SEARCH_STEPS * size

    def kept(self, summary: Any) -> Any:
        return summary and summary.slim()

    def fit(self, problems: Problems) -> Posterior:
        fit = super().fit
        return brief.fitted(fit, problems) if brief.suits(problems) else fit(problems)

    def weighed(self, start: Start, seed: Seed, shared: Any) -> Outcome:
        """With the status of its own checks alone."""
        target = start.target
        work = 2 * min(self.num_points * target.width, POINT_VALUES)
        work += 4 * self.num_points * target.size
        options: dict = {"work": work, "tile": loop_tile(target.cost // 2), "straight": True}

        def call(start: Start, seed: Seed, single: bool) -> Outcome:
            common = Points(self.num_points, single), shared
            return self._map(_weighed, start, seed.fold(0, 3), shared=common, **options)

        return by_precision(call, start, seed)

    def finished(self, start: Start, found: Outcome) -> Outcome:
        form = found.form
        if isinstance(form, Tabulated) and not (is_traced(found) or start.target.is_transported):
            coef = start.target.layout[0]
            scores = zero_scores(start, is_far(form.marginal(coef, slice(coef.size)).knots))
            form = replace(form, zero_score=namespace(form).asarray(scores))
        return Outcome(form, found.checks, worst(start.status, found.status))

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        return self.finished(start, self.weighed(start, seed, shared))


def answer(
    start: Start, target: Target, proposal: Any, seed: Seed, points: Points, kept: bool
) -> Outcome:
    """For one problem. Unless its points are `kept`, draws among them are."""
    usable, dtype = is_usable(start.status), target.dtype
    bent, log_weights, values = weighing.log_weights(
        target, proposal, seed, points.count, points.single
    )
    target, bent = target.moved(proposal.frame, proposal.log_det), bent.astype(dtype)
    stored = as_bytes(log_weights)
    weights = from_bytes(stored, dtype) if kept else jax.nn.softmax(log_weights).astype(dtype)
    found = weighing.summarised(target, values, weights)
    noise = CHAINS * DRAWS if target.is_curved and not kept else math.inf
    checks, status = weighing.judged(target, found, weights, log_weights, noise)
    total = jax.nn.logsumexp(log_weights)
    checks["log_evidence"] = total - math.log(points.count) + target.log_constant
    checks["evaluations"] = jnp.asarray(points.count, dtype)
    failed = {
        Status.SEVERAL_MODES: weighing.misses_a_mode(start, target, bent, weights),
        Status.POOR_APPROXIMATION: ~start.at_mode
        | (target.in_single() if points.single else target).strays(),
    }

    def blank(tree: Any) -> Any:
        return jax.tree.map(lambda a: jnp.where(usable, a, jnp.nan), tree)

    mean, sd, knots, checks = blank((found.mean, found.sd, found.knots, checks))
    if target.is_curved:  # only the log density knows its map to the reported values
        draws = blank(values.T[resampled(weights)])
        form: Any = Samples.of(draws, jnp.zeros((CHAINS, DRAWS), bool))
    else:
        frame, bent = target.frame, jnp.where(weights[None] > 0, bent, 0)
        if target.is_transported:
            frame, bent = kept_draws.whitened(target.layout, values, weights)
        joint = Weighted(frame, bent.astype(np.float16), stored)
        joint = joint if kept else kept_draws.among_points(frame, bent.T, weights)
        form = Tabulated.of(mean, sd, knots, joint, target.tail_df)
    status = jnp.where(usable, worst(status, verdict(failed)), 0)
    return Outcome(form, checks, status)


def _weighed(start: Start, seed: Seed, points: Points, shared: Any) -> Outcome:
    target = start.target.given(shared)
    return answer(start, target, around_mode(start, target), seed, points, kept=True)
