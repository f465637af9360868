"""What a route is given, and how any that works on a whitened log density is run."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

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
from bayesjax.families.base import Family
from bayesjax.model.multilevel.batch import multilevel_inputs
from bayesjax.model.multilevel.start import start_multilevel
from bayesjax.model.pooling.checks import pooling_status
from bayesjax.model.regression import blocks_of
from bayesjax.model.start import start_regression
from bayesjax.model.target import Affine, Start, Target
from bayesjax.model.traced import one_matrix_at_a_time
from bayesjax.numerics.arrays import Array, Shape, has_jax, is_traced, namespace, on_host
from bayesjax.numerics.blocks import Values, total_size, unconstrained
from bayesjax.numerics.derivatives import held_fixed, refusing_derivatives
from bayesjax.numerics.plugins import Code, Plugin
from bayesjax.numerics.points import normal_points
from bayesjax.numerics.pytree import replace, settings, struct
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.priors.base import Prior
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.rows import Rows
from bayesjax.results.normal import NORMAL_POINTS, Normal
from bayesjax.results.posterior import Posterior
from bayesjax.results.samples import Samples
from bayesjax.results.tabulated import Tabulated
from bayesjax.routes import kept_draws, normal_check
from bayesjax.storage.checkpoint import remembered
from bayesjax.storage.schema import saved_as

T = TypeVar("T")
GRADIENT_OVERHEAD = 256  # what one costs whatever its size, in values read
# Finding a mode holds about this many copies of a problem's rows, for its curvature.
SEARCH_COPIES = 12
SEARCH_STEPS = 100  # of Newton's method, over all of a problem's searches


@dataclass(frozen=True)
class Problems:
    """A batch of regressions."""

    data: Any  # a `Factor` if the family reduces, and otherwise `Rows`
    prior: Any
    family: Family
    uses: frozenset[str]
    seed: Any
    batch: Shape
    dtype: np.dtype
    terms: tuple[str, ...] | None = None
    rows: Rows | None = None  # those that a dense batch of factors came from
    among: int = 0  # how many problems the whole call has, if these are only some

    @property
    def k(self) -> int:
        return (self.data.X if isinstance(self.data, Rows) else self.data.x).shape[-1]


@saved_as("outcome")
@struct
class Outcome:
    form: Any
    checks: Values
    status: Array

    @staticmethod
    def judged(form: Any, checks: Values, status: Array) -> "Outcome":
        """For one problem, whose checks are blanked if it has no answer."""

        def blank(value: Array) -> Array:
            return jnp.where(is_usable(status), value, False if value.dtype == bool else jnp.nan)

        return Outcome(form, jax.tree.map(blank, checks), status)

    def after(self, earlier: Values) -> "Outcome":
        """With the evaluations that its problems' earlier attempts took."""
        spent = self.checks.evaluations + earlier.evaluations
        return replace(self, checks=self.checks | {"evaluations": spent})


def require_whole(name: str, value: Any, least: int) -> None:
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def by_precision(call: Callable[[Start, Seed, bool], Any], start: Start, seed: Seed) -> Any:
    """`call(start, seed, single)`, with `single` for the problems for which float32 will do."""
    if start.single is None or is_traced(start):
        return call(start, seed, False)
    single, batch = np.asarray(start.single).ravel(), start.status.shape
    if single.all() or not single.any():
        return call(start, seed, bool(single.all()))
    if has_jax(start):  # the few that need float64 are fetched, and the rest stay in place
        at = np.flatnonzero(~single)
        precise = call(*flat_take((start, seed), batch, at), False)
        return put(call(start, seed, True), batch, at, precise)
    kinds = ((np.flatnonzero(single == kind), kind) for kind in (True, False))
    parts = ((at, call(*flat_take((start, seed), batch, at), kind)) for at, kind in kinds)
    return assemble(len(single), parts)


class Route(Plugin, make=settings):
    """Frozen settings for one way to a posterior; see docs/extending.md.

    A route that gives a Normal defines `normal`, and importance sampling then checks it. Any other
    defines `run`, or if it needs no log density `fit`.
    """

    is_exact: ClassVar[bool] = False
    fits_models: ClassVar[bool] = True  # whether a log density is all that it needs
    # Whether the answer itself is random, and not only its check.
    needs_key: ClassVar[bool] = True
    # The diagnostics that a table's summary shows.
    columns: ClassVar[tuple[str, ...]] = ("pareto_k", "mean_error", "sd_ratio")
    # Whether a summary also has `z_positive`, for probabilities too near 0 or 1 to rank.
    reaches_tails: ClassVar[bool] = False
    weighs_points: ClassVar[bool] = False  # and so can take a log density that is an estimate
    budget: ClassVar[str] = ""  # the setting that buys accuracy with time

    @property
    def runs_own_code(self) -> bool:
        """Whether a user's function, which may call LAPACK, is among its settings."""
        return any(isinstance(value, Code) for value in vars(self).values())

    def normal(self, target: Target, key: jax.Array) -> tuple[Array, Array]:
        """The m and B of `m + noise @ B`, for one problem's nearly standard Normal `target`."""
        raise NotImplementedError(f"{type(self).__name__} must define normal(target, key)")

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        """Approximate each problem. `shared` goes to `Target.given`."""
        work = normal_check.values_held(start.target)
        return self._map(_checked_normal, start, seed, shared=(self, shared), work=work)

    def first_stage(self, family: Family, prior: Prior, k: int) -> "Route":
        """The route that every problem takes, and that is all a traced call runs."""
        return self

    def is_differentiable(self, prior: Any, k: int) -> bool:
        """Under a prior on k coefficients; or, if that is None, for a NumPyro model."""
        return False

    def guarded(self, fit: Callable[[T], Any], inputs: T, prior: Any = None, k: int = 0) -> Any:
        """`fit(inputs)`. If that has no right derivative, asking for one is an error."""
        if not is_traced(inputs) or self.is_differentiable(prior, k):
            return fit(inputs)
        under = "" if prior is None else f" under {type(prior).__name__}"
        message = (
            f"This fit by {type(self).__name__}{under} has no derivative. Exact(), EP() and "
            "Laplace() have one, as has the default where it starts with either of the first two, "
            "but not with varying effects, pooling, bounded coefficients or Horseshoe. To hold "
            "the fit constant, pass it through jax.lax.stop_gradient."
        )
        return refusing_derivatives(fit(held_fixed(inputs)), inputs, message)

    def check(self, family: Family, prior: Prior) -> None:
        """Raise if this route cannot fit the model."""

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        """The values that one problem of `size` parameters needs while it runs, and afterwards."""
        return 4 * size**2, 4 * size**2 + NORMAL_POINTS * size * curved

    def gradients(self, size: int) -> int:
        """About how often the log density of one problem of `size` parameters is evaluated."""
        return normal_check.DRAWS + SEARCH_STEPS * size

    def kept(self, summary: Any) -> Any:
        """What its result holds of the problems' summaries."""
        return summary

    def check_memory(self, count: int, size: int, curved: bool, dtype: np.dtype) -> None:
        running, kept = self.values_held(size, curved)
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
        dtype = target.dtype
        batch = start.status.shape
        fn = one_matrix_at_a_time(fn) if target.calls_lapack or self.runs_own_code else fn
        return map_problems(fn, batch, start, *args, shared=shared, dtype=dtype, **options)

    def expanded(self, start: Start) -> Start:
        """For a route that follows gradients, and would round the whole target to float32."""
        if start.target.integrates:
            return self._map(_expanded, start, shared=(), label=None)
        return replace(start, single=None) if start.target.is_transported else start

    def solve(
        self,
        prepare: Callable[..., Start],
        inputs: tuple,
        seed: Seed,
        batch: Shape,
        dtype: np.dtype,
        size: int,
        shared: Any = None,
        tile: int | None = None,
    ) -> tuple[Outcome, Any]:
        """Run the route on `prepare(*inputs, seed, like, shared)`; also give the summaries.

        `tile` is how many problems share a search on a CPU, if not as many as their size allows.
        """

        def piece(inputs: tuple, seed: Seed, batch: Shape, shared: Any) -> tuple[Outcome, Any]:
            start = started(prepare, inputs, seed, batch, dtype, shared, tile)
            start = start if self.weighs_points else self.expanded(start)
            found, target = self.run(start, seed, batch, shared), start.target
            if (target.is_curved or target.is_transported) and isinstance(found.form, Normal):
                options: dict = {"work": NORMAL_POINTS * size, "label": None}
                found = self._map(_as_points, start, found, shared=(shared,), **options)
            return found, self.kept(start.summary)

        return self.in_pieces(piece, inputs, seed, batch, size, shared)

    def solve_regressions(
        self, inputs: tuple, seed: Seed, batch: Shape, dtype: np.dtype, size: int, k: int
    ) -> tuple[Outcome, Any]:
        """`solve`, for the data, prior and family of models with no varying effects."""
        return self.solve(regression_start, inputs, seed, batch, dtype, size)

    def in_pieces(
        self,
        solve: Callable[..., tuple[Outcome, Any]],
        inputs: tuple,
        seed: Seed,
        batch: Shape,
        size: int,
        shared: Any = None,
    ) -> tuple[Outcome, Any]:
        """`solve(inputs, seed, batch, shared)`, for as many problems at a time as memory holds."""
        cost = _values_each(inputs, batch)

        def some(inputs: tuple, seed: Seed, batch: Shape) -> tuple[Outcome, Any]:
            return solve(inputs, seed, batch, shared)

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

    def fit(self, problems: Problems) -> Posterior:
        data, family, batch, dtype = problems.data, problems.family, problems.batch, problems.dtype
        inputs = data, problems.prior, family
        blocks = blocks_of(family, problems.prior, problems.k)
        given = problems.seed, batch, dtype, total_size(blocks)
        if problems.prior.is_multilevel:
            inputs, keeping = multilevel_inputs(data, problems.prior, family, batch, dtype)
            found, summary = self.solve(start_multilevel, inputs, *given)
            summary = keeping(summary)
        else:
            found, summary = self.solve_regressions(inputs, *given, problems.k)
        status = found.status
        if problems.prior.is_population:
            mean, own = found.form.mean, (np.asarray(isinstance(found.form, Normal)),)
            status = worst(
                status, map_problems(_pooling, batch, *inputs, mean, shared=own, dtype=dtype)
            )
        prior, seed = spread((problems.prior, problems.seed), batch, namespace(found))
        layout = tuple(block for block in blocks if block.reported)
        return Posterior(
            status,
            found.form,
            found.checks,
            self,
            layout,
            family,
            problems.uses,
            summary,
            prior,
            seed=seed,
        )

    def update(
        self, post: Posterior, rows: Rows, own: Shape, discount: Any, dtype: np.dtype
    ) -> Any:
        raise self.not_updatable()

    def not_updatable(self) -> ValueError:
        return ValueError(
            f"This fit by {type(self).__name__} is an approximation that cannot take more rows. "
            "Fit all the rows again; only an Exact fit can be updated, or on arrays a Laplace one "
            "with no bounded coefficient and no Horseshoe."
        )

    def recalled(self, earlier: Posterior, post: Posterior) -> Array:
        """The status that `post` deserves, given an earlier fit of the same problems."""
        return post.status

    def retry(self, post: Posterior, rows: Rows, own: Shape) -> Posterior:
        """Make any attempts that a traced fit could not."""
        if is_traced(post, rows):
            raise ValueError("retry picks out the flagged problems, so call it outside jit")
        if np.broadcast_shapes(own, post.shape) != post.shape:
            raise ValueError(f"the rows have batch shape {own}, but the fit has {post.shape}")
        where = np.flatnonzero(np.asarray(post.usable & ~post.ok))
        if len(where) == 0:
            return post
        inputs: tuple = (lift(rows, own, post.shape), post.own_prior, post.seed)
        data, prior, seed = flat_take(inputs, post.shape, where)
        if prior.is_multilevel:
            levels = post.data.levels.structure.levels
            data = replace(data, varying=replace(data.varying, levels=levels))
        elif post.family.reduces:
            data = reduce_rows(data, where.shape, post.dtype)
        again = self.fit(
            Problems(
                data,
                prior,
                post.family,
                post.uses,
                seed,
                where.shape,
                post.dtype,
                among=post.status.size,
            )
        )
        earlier = flat_take(replace(post, learnt=None), post.shape, where)
        status, form = worst(again.status, self.recalled(earlier, again)), again.form
        if isinstance(form, Tabulated) and type(form.joint) is not type(post.form.joint):
            draws = kept_draws.of_chains(form.samples(again), again.layout).joint
            form = replace(form, joint=draws).over(earlier.form)
        # A fit that an earlier release saved has fewer diagnostics, and predicts in its own way.
        form = replace(form, matched=post.form.matched) if isinstance(form, Samples) else form
        known = earlier.diagnostics | again.diagnostics
        checks = Values({name: known[name] for name in post.diagnostics})
        again = replace(earlier, status=status, form=form, checks=checks)
        mended = put(replace(post, learnt=None), post.shape, where, again)
        return replace(mended, learnt=post.learnt)


def _values_each(inputs: tuple, batch: Shape) -> int:
    return sum(math.prod(a.shape[len(batch) :]) for a in jax.tree.leaves(inputs))


def _pooling(data: Any, prior: Any, family: Family, mean: Array, is_normal: Array) -> Array:
    k = len(mean) - total_size(family.blocks)
    own = jnp.where(is_normal, mean[k:], unconstrained(family.blocks, mean[k:]))
    return pooling_status(data, prior, family, mean.at[k:].set(own))


def _expanded(start: Start) -> Start:
    target = start.target.expanded()
    status = worst(start.status, verdict({Status.POOR_APPROXIMATION: target.strays()}))
    return replace(start, target=target, status=status, single=None, probes=None)


def started(
    prepare: Callable[..., Start],
    inputs: tuple,
    seed: Seed,
    batch: Shape,
    dtype: np.dtype,
    shared: Any = None,
    tile: int | None = None,
) -> Start:
    cost, common = _values_each(inputs, batch), (np.zeros((), dtype), shared)
    options: dict = {"tile": tile or loop_tile(cost), "work": SEARCH_COPIES * cost}
    return map_problems(prepare, batch, *inputs, seed, shared=common, dtype=dtype, **options)


def regression_start(data: Any, prior: Any, family: Any, _: Seed, like: Array, __: None) -> Start:
    return start_regression(data, prior, family, like)


def _checked_normal(start: Start, seed: Seed, route: Route, shared: Any) -> Outcome:
    target = start.target.given(shared)
    fitted = Affine(*map(jnp.asarray, route.normal(target, seed.fold(1).key()), [target.dtype] * 2))
    found, failed, _ = normal_check.check_normal(start, target, fitted, seed)
    frame, status = target.frame.after(fitted), worst(start.status, verdict(failed))
    return Outcome.judged(Normal(frame.base, frame.basis), found, status)


def _as_points(start: Start, found: Outcome, shared: Any) -> Outcome:
    """A Normal in the unconstrained parameters, as points on the scales that are reported."""
    target, normal = start.target.given(shared), found.form
    points = normal_points(NORMAL_POINTS, target.size).astype(target.dtype) @ normal.basis
    z = (points + (normal.mean - target.frame.base)[None]) @ target.frame.inverse_basis()
    values = jnp.where(is_usable(found.status), jax.vmap(target.report)(z), jnp.nan)
    return replace(found, form=Samples.of(values[None]))
