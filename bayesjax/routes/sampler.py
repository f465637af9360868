"""What the samplers share: their settings, starting points, verdicts and retries."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.engine.programs import Effort, compiling
from bayesjax.engine.tiles import loop_tile
from bayesjax.model.target import Start, Target
from bayesjax.numerics.arrays import Array, Shape, namespace
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.pytree import replace, settings, struct
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.results.convergence import MIN_ESS, chain_status, measure
from bayesjax.results.empirical import LEVELS
from bayesjax.results.posterior import Posterior
from bayesjax.results.samples import Samples
from bayesjax.routes import bridge
from bayesjax.routes.base import Outcome, Route, by_precision, require_whole
from bayesjax.routes.stages import SEEN_SHARE, Memory, Stage, escalate

# Chains start this much wider than the Laplace approximation, so that R-hat can see disagreement.
OVERDISPERSION = 1.3
MAX_START_HALVINGS = 40


@struct
class Run:
    samples: Samples
    divergences: Array
    accept_rate: Array
    log_evidence: Array
    status: Array  # `SEVERAL_MODES` if the chains did not weigh those that the searches found
    evaluations: Array = None  # where the chains chose how many


@settings
class ChainShape:
    chains: int
    draws: int
    single: bool = False  # whether the loop runs in float32


@dataclass(frozen=True)
class Attempt:
    """`sample(start, seed, static, effort, shared)` gives one problem's `Run`.

    `effort` is traced, so attempts that differ only in it share their compiled code.
    """

    sample: Callable[..., Run]
    static: Any
    gradients: int  # about how many each chain takes
    effort: Any = None
    tile: int | None = None
    single: bool = False  # whether `static` is a `ChainShape` that may be made `single`


def require_probability(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value}")


def starting_points(target: Target, seed: Seed, count: int) -> Array:
    """Random points, each drawn towards the centre until its log density is within reason."""
    dtype, size = target.dtype, target.size
    floor = target.log_density(jnp.zeros(size, dtype)) - 10 - 2 * size

    def settle(z: Array) -> Array:
        def poor(state: tuple[int, Array]) -> Array:
            return (state[0] < MAX_START_HALVINGS) & ~(target.log_density(state[1]) > floor)

        return jax.lax.while_loop(poor, lambda state: (state[0] + 1, state[1] / 2), (0, z))[1]

    return jax.vmap(settle)(OVERDISPERSION * seed.normal(0, (count, size), dtype))


def _misses_a_mode(start: Start, target: Target, z: Array) -> Array:
    """Whether the chains enter some rival mode too seldom to have measured its share."""
    rivals = start.rivals
    if rivals is None:
        return jnp.array(False)
    inside = jax.vmap(jax.vmap(lambda point: rivals.holds(target.frame, point)))(z)
    entries = jnp.sum(inside[1:] & ~inside[:-1], axis=(0, 1))
    # As often as that many independent draws would.
    return jnp.any(entries < MIN_ESS * rivals.share * (1 - rivals.share))


def span(samples: Samples, share: float) -> np.ndarray:
    """`(2, problems, values)`: the draws' quantiles at `share` from each end."""
    return samples.marginal(slice(None)).quantile([share, 1 - share])


MEMORY = Memory(span)


def finish(
    start: Start, target: Target, seed: Seed, z: Array, diverged: Array, accept_rate: Array
) -> Run:
    """From `(draw, chain, ...)` positions and counts of divergences."""
    values = jax.vmap(jax.vmap(target.report), in_axes=1)(z)
    values = jnp.where(is_usable(start.status), values, jnp.nan)
    status = verdict({Status.SEVERAL_MODES: _misses_a_mode(start, target, z)})
    samples = Samples.of(values, diverged.T > 0)
    evidence = jnp.where(is_usable(start.status), bridge.log_evidence(target, z, seed), jnp.nan)
    return Run(samples, diverged.sum(dtype=jnp.int32), accept_rate, evidence, status)


class Sampler(Route, listed=False):
    """`num_draws` is for each chain. `keep` thins them afterwards; 0 keeps summaries only."""

    columns = ("rhat", "ess_bulk", "ess_tail", "divergences")
    budget = "num_draws"
    _: KW_ONLY
    num_chains: int = 4
    num_draws: int = 1000
    keep: int | None = None

    def __post_init__(self) -> None:
        require_whole("num_chains", self.num_chains, 1)
        require_whole("num_draws", self.num_draws, 8)
        if self.num_draws % 2:
            raise ValueError(f"num_draws must be even, to split the chains, not {self.num_draws}")
        if self.keep is not None and not 0 <= operator.index(self.keep) <= self.num_draws:
            raise ValueError(f"keep must lie between 0 and num_draws, not {self.keep}")

    @property
    def chain_shape(self) -> ChainShape:
        return ChainShape(self.num_chains, self.num_draws)

    def attempts(self, size: int, whitened: bool = True) -> Sequence[Attempt]:
        """What to try, in order, on a problem of `size` parameters until it passes its checks."""
        raise NotImplementedError

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        kept = self.num_draws if self.keep is None else self.keep
        per_parameter = self.num_chains * kept + len(LEVELS) + 3 * size
        return self.num_chains * self.num_draws * size, per_parameter * size

    def gradients(self, size: int) -> int:
        first = self.attempts(size)[0]
        return self.num_chains * first.gradients

    def recalled(self, earlier: Posterior, post: Posterior) -> Array:
        return MEMORY.recalling(post, [(span(earlier.form, SEEN_SHARE).swapaxes(0, 1), np.nan)])

    def _sample(
        self, attempt: Attempt, start: Start, seed: Seed, shared: Any, **options: Any
    ) -> Run:
        """In float32 for each problem that allows it, which takes about two thirds of the time."""

        def call(start: Start, seed: Seed, single: bool) -> Run:
            static = replace(attempt.static, single=True) if single else attempt.static
            common = (static, attempt.effort, shared)
            # The draws are the result, so smaller tiles would save little and launch more.
            return self._map(attempt.sample, start, seed, shared=common, work=0, **options)

        return by_precision(call, start, seed) if attempt.single else call(start, seed, False)

    def _attempt(self, attempt: Attempt, number: int, start: Start, seed: Seed, shared: Any) -> Any:
        options: dict[str, Any] = {} if number == 1 else {"label": None}
        if attempt.tile is not None:
            options["tile"] = min(attempt.tile, loop_tile(start.target.cost))
        run = self._sample(attempt, start, seed.fold(number), shared, **options)
        xp, batch = namespace(run), start.status.shape
        planned = xp.full(batch, self.num_chains * attempt.gradients, run.accept_rate.dtype)
        diagnostics = Values(
            zip(("rhat", "ess_bulk", "ess_tail"), measure(run.samples.values, batch), strict=True),
            divergences=xp.where(is_usable(start.status), run.divergences, 0),
            accept_rate=run.accept_rate,
            attempts=xp.full(batch, number, np.int32),
            log_evidence=run.log_evidence,
            evaluations=planned if run.evaluations is None else run.evaluations,
        )
        return Outcome(run.samples, diagnostics, worst(run.status, chain_status(diagnostics)))

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        def again(attempt: Attempt, number: int, start: Start, seed: Seed, _: Outcome) -> Outcome:
            with compiling(Effort.FULL):  # later attempts run for longer than they compile
                return self._attempt(attempt, number, start, seed, shared)

        first, *later = self.attempts(start.target.size, not start.target.has_own_scales)
        stages = [
            Stage(partial(again, attempt, number), lambda start, *_: is_usable(start.status))
            for number, attempt in enumerate(later, 2)
        ]
        found = self._attempt(first, 1, start, seed, shared)
        found = escalate(found, stages, (start, seed), MEMORY)
        samples = found.form
        samples = samples if self.keep is None else samples.thinned(self.keep)
        return Outcome(samples, found.checks, worst(start.status, found.status))
