"""What the approximate routes share: whiten each problem, run the route, bound the memory."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine import devices
from bayesjax.engine.axes import flat_take, lift, put, spread
from bayesjax.engine.keys import Seed
from bayesjax.engine.machine import require_memory
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.progress import portion
from bayesjax.engine.ragged import assemble
from bayesjax.engine.tiles import loop_tile, piece_size, slices
from bayesjax.model.families import Gaussian
from bayesjax.model.pooling_checks import pooling_status
from bayesjax.model.population import Population
from bayesjax.model.regression import start_regression
from bayesjax.model.target import Start
from bayesjax.model.traced import one_matrix_at_a_time
from bayesjax.numerics.arrays import Array, Shape, has_jax, is_traced, on_host
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.status import is_usable, worst
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.rows import Rows
from bayesjax.results.approximate import ApproximatePosterior, NormalPosterior, SamplePosterior
from bayesjax.results.approximations import Samples
from bayesjax.routes.base import Method, Problems
from bayesjax.storage.checkpoint import remembered

GRADIENT_OVERHEAD = 256  # what one costs whatever its size, in values read
# Finding a mode holds about this many copies of a problem's rows, for its curvature.
SEARCH_COPIES = 12


@struct
class Outcome:
    approximation: Any
    diagnostics: Any
    status: Array

    @staticmethod
    def judged(approximation: Any, diagnostics: Any, status: Array) -> "Outcome":
        """For one problem, whose diagnostics are blanked if it has no answer."""

        def blank(value: Array) -> Array:
            return jnp.where(is_usable(status), value, False if value.dtype == bool else jnp.nan)

        return Outcome(approximation, jax.tree.map(blank, diagnostics), status)


def require_whole(name: str, value: Any, least: int) -> None:
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


class Approximate(Method):
    """A route that works on any whitened log density."""

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        """Approximate each problem. `shared` goes to `Target.given`."""
        raise NotImplementedError

    def values_held(self, size: int) -> tuple[int, int]:
        """The values that one problem of `size` parameters needs while it runs, and afterwards."""
        return 4 * size**2, 4 * size**2

    def gradients(self, size: int) -> int:
        """About how often the log density of one problem of `size` parameters is evaluated."""
        raise NotImplementedError

    def check_memory(self, count: int, size: int, dtype: np.dtype) -> None:
        running, kept = self.values_held(size)
        remedy = "fit fewer problems at a time, or with a sampler thin by keep= (0 for summaries)"
        require_memory((count * kept + running) * dtype.itemsize, f"{count:,} posteriors", remedy)

    def _map(
        self, fn: Callable[..., Any], start: Start, *args: Any, shared: tuple, **options: Any
    ) -> Any:
        """Call `fn(start, *args, *shared)` on each problem, in tiles that depend on shape alone."""
        target = start.target
        options.setdefault("tile", loop_tile(target.cost))
        options.setdefault("work", self.values_held(target.size)[0])
        options.setdefault("label", type(self).__name__)
        dtype = target.log_constant.dtype
        batch = start.status.shape
        fn = one_matrix_at_a_time(fn) if target.calls_lapack else fn
        return map_problems(fn, batch, start, *args, shared=shared, dtype=dtype, **options)

    def solve(
        self,
        prepare: Callable[..., Start],
        inputs: tuple,
        seed: Seed,
        batch: Shape,
        dtype: np.dtype,
        size: int,
        shared: Any = None,
    ) -> tuple[Outcome, Any]:
        """Run the route on `prepare(*inputs, seed, like, shared)`; also give each start's facts."""
        cost = sum(math.prod(a.shape[len(batch) :]) for a in jax.tree.leaves(inputs))

        def some(inputs: tuple, seed: Seed, batch: Shape) -> tuple[Outcome, Any]:
            common = (np.zeros((), dtype), shared)
            start = map_problems(
                prepare,
                batch,
                *inputs,
                seed,
                shared=common,
                dtype=dtype,
                tile=loop_tile(cost),
                work=SEARCH_COPIES * cost,
            )
            return self.run(start, seed, batch, shared), start.facts

        if is_traced(inputs, seed, shared) or devices.batch_sharding(inputs, len(batch)):
            return some(inputs, seed, batch)
        count, give_jax = math.prod(batch), has_jax(inputs, shared)
        inputs, shared = jax.tree.map(np.asarray, (inputs, shared))
        work = self.gradients(size) * (cost + size**2 + GRADIENT_OVERHEAD)
        chunk = piece_size(2 * cost + self.values_held(size)[0], work)

        def piece(index: np.ndarray) -> tuple[Outcome, Any]:
            own = flat_take((inputs, seed), batch, index)
            if not (devices.on_accelerator() and count):
                return some(*own, index.shape)
            # The draws are checked and thinned where they were made, and only then fetched.
            with on_host():
                (placed, seeds), length = devices.place(own, len(index))
                found = some(placed, seeds, (length,))
            return jax.tree.map(lambda a: np.asarray(a)[: len(index)], found)

        def chunks() -> Iterator[tuple[np.ndarray, Any]]:
            for part in slices(count, chunk) or [slice(0, 0)]:
                index = np.arange(part.start, part.stop)
                with portion(part.start, len(index), count):
                    found = remembered(part, partial(piece, index))
                yield index, found

        whole = next(chunks())[1] if count <= chunk else assemble(count, chunks())
        whole = jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), whole)
        return jax.tree.map(jnp.asarray, whole) if give_jax else whole

    def fit(self, problems: Problems) -> ApproximatePosterior:
        data, family, batch = problems.data, problems.family, problems.batch
        assert problems.seed is not None
        size = (data.k if isinstance(data, Rows) else data.x.shape[-1]) + (family.extra is not None)
        inputs = (data, problems.prior, family)
        outcome, facts = self.solve(_start, inputs, problems.seed, batch, problems.dtype, size)
        if isinstance(problems.prior, Population):
            mean = outcome.approximation.mean
            logged = np.asarray(not isinstance(outcome.approximation, Samples))
            pooling = map_problems(
                _pooling, batch, *inputs, mean, shared=(logged,), dtype=problems.dtype
            )
            outcome = replace(outcome, status=worst(outcome.status, pooling))
        xp = jnp if has_jax(outcome) else np
        prior, seed = spread((problems.prior, problems.seed), batch, xp)
        kind = SamplePosterior if isinstance(outcome.approximation, Samples) else NormalPosterior
        return kind(
            **vars(outcome),
            method=self,
            family=family,
            uses=problems.uses,
            facts=facts,
            own_prior=prior,
            learnt=None,
            seed=seed,
        )

    def recalled(self, earlier: Any, post: ApproximatePosterior) -> Array:
        """The status that `post` deserves, given an earlier approximation to the same problems."""
        return post.status

    def retry(self, post: ApproximatePosterior, rows: Rows, own: Shape) -> ApproximatePosterior:
        if is_traced(post, rows):
            raise ValueError("retry picks out the flagged problems, so call it outside jit")
        if np.broadcast_shapes(own, post.shape) != post.shape:
            raise ValueError(f"the rows have batch shape {own}, but the fit has {post.shape}")
        where = np.flatnonzero(np.asarray(post.usable & ~post.ok))
        if len(where) == 0:
            return post
        inputs: tuple = (lift(rows, own, post.shape), post.own_prior, post.seed)
        data, prior, seed = flat_take(inputs, post.shape, where)
        if isinstance(post.family, Gaussian):
            data = reduce_rows(data, where.shape, post.dtype)
        again = self.fit(
            Problems(data, prior, post.family, post.uses, seed, where.shape, post.dtype)
        )
        earlier = flat_take(post.approximation, post.shape, where)
        again = replace(again, status=worst(again.status, self.recalled(earlier, again)))
        mended = put(replace(post, learnt=None), post.shape, where, again)
        return replace(mended, learnt=post.learnt)


def _pooling(data: Any, prior: Population, family: Any, mean: Array, logged: Array) -> Array:
    if family.extra is not None:
        mean = mean.at[-1].set(jnp.where(logged, mean[-1], jnp.log(mean[-1])))
    return pooling_status(data, prior, family, mean)


def _start(data: Any, prior: Any, family: Any, seed: Seed, like: Array, shared: None) -> Start:
    return start_regression(data, prior, family, like)
