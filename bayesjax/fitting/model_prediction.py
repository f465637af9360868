"""One site of a NumPyro model, under the posterior's draws, at new arguments or the fitted ones."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.engine.keys import Seed, seeds
from bayesjax.engine.machine import require_memory
from bayesjax.engine.mapping import map_problems
from bayesjax.fitting.arguments import Arguments, Dense
from bayesjax.fitting.indices import check_indices
from bayesjax.model.indexing import is_unguarded
from bayesjax.model.program import USED
from bayesjax.model.sites import (
    Model,
    by_row,
    counts,
    elementwise,
    log_densities,
    trace_at,
    unmasked_rows,
)
from bayesjax.model.traced import calls_lapack, fingerprint, has_equation, one_matrix_at_a_time
from bayesjax.numerics.arrays import Array, as_numbers, has_jax, namespace, on_host
from bayesjax.numerics.blocks import Draws, Values, split
from bayesjax.numerics.pytree import replace, settings, struct
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.results.batch import Count
from bayesjax.results.form import ROW_BLOCK
from bayesjax.results.leave_one_out import LeaveOneOut, gathered, left_out
from bayesjax.results.marginals import tail_probability

COPIES = 6  # of a site's values at every draw, that a question holds


@settings
class Asked:
    model: Model
    constants: tuple[tuple[str, Any], ...]
    site: str
    fingerprint: object = None


@struct
class OneProblem:
    draws: Draws
    data: dict[str, Array]

    def sites(self, values: Draws, key: Any, asked: Asked, shared: dict) -> dict[str, dict]:
        own = {name: a for name, a in self.data.items() if name != USED}
        return trace_at(asked.model, own | shared | dict(asked.constants), values, key)

    def at(self, values: Draws, key: Any, asked: Asked, shared: dict, y: Array = None) -> Values:
        """At one draw: a new value, its `mean` and `variance`, the log `density` of `y`, and
        whether that is `counted` or masked.
        """
        keys = jax.random.split(key)
        sites = self.sites(values, keys[0], asked, shared)
        if asked.site not in sites:
            raise ValueError(f"the model has no site {asked.site!r}, only {list(sites)}")
        site = sites[asked.site]
        if site["type"] != "sample":
            new = jnp.asarray(site["value"])
            blank = Values(density=jnp.nan * new, counted=jnp.ones(new.shape, bool))
            return Values(new=new, mean=new, variance=0 * new) | blank
        fn, density = elementwise(site["fn"]), log_densities(site)
        fn = fn.expand(density.shape)
        new = fn.sample(keys[1])
        try:
            moments = [jnp.broadcast_to(each, new.shape) for each in (fn.mean, fn.variance)]
        except NotImplementedError:
            moments = [jnp.full(new.shape, jnp.nan)] * 2
        counted = jnp.broadcast_to(counts(site), density.shape)
        density = density if y is None else fn.log_prob(y.astype(new.dtype))
        return Values(
            new=new, mean=moments[0], variance=moments[1], density=density, counted=counted
        )

    def along(
        self, asked: Asked, shared: dict, y: Array = None, seed: Seed | None = None
    ) -> Values:
        like = jax.tree.leaves(self.draws)[0]
        key = jax.random.key(0) if seed is None else seed.key()
        each = jax.vmap(lambda values, key: self.at(values, key, asked, shared, y))
        found = each(self.draws, jax.random.split(key, len(like)))
        return jax.tree.map(lambda a: a.astype(like.dtype), found)


def _once(data: dict, draw: Draws, asked: Asked, shared: dict) -> Values:
    return OneProblem(draw, data).at(draw, jax.random.key(0), asked, shared)


def _new_values(*args: Any) -> list[Array]:
    found = _once(*args)
    return [1.0 * found.new, 1.0 * found.mean, 1.0 * found.variance]


def _densities(*args: Any) -> Array:
    return _once(*args).density


def _moments(one: OneProblem, _: None, asked: Asked, shared: dict) -> Array:
    found = one.along(asked, shared)
    mean = jnp.where(jnp.isnan(mean := found.mean.mean(0)), found.new.mean(0), mean)
    return jnp.stack([mean, found.mean.var(0), found.variance.mean(0)], -1)


def _ends(values: Array, tail: Array) -> Array:
    """They are among the values, so that those of counts are counts."""
    ends = (
        jnp.quantile(values, tail, 0, method="lower"),
        jnp.quantile(values, 1 - tail, 0, method="higher"),
    )
    return jnp.stack(ends, -1)


def _intervals(one: OneProblem, tail: Array, asked: Asked, shared: dict) -> Array:
    found = one.along(asked, shared)
    return jnp.concatenate([_ends(found.new, tail), _ends(found.mean, tail)], -1)


def _cdf(one: OneProblem, y: Array, asked: Asked, shared: dict) -> Array:
    below = jnp.mean(one.along(asked, shared).new <= y[None], axis=0, dtype=y.dtype)
    return jnp.where(jnp.isnan(y), jnp.nan, below)


def _log_prob(one: OneProblem, y: Array, asked: Asked, shared: dict) -> Array:
    found = one.along(asked, shared, y)
    density = jax.nn.logsumexp(found.density, axis=0, b=1 / len(found.density))
    return jnp.where(found.counted.any(0), density, jnp.nan)


def _sample(one: OneProblem, given: tuple[Seed, Count], asked: Asked, shared: dict) -> Array:
    order = jax.random.permutation(given[0].fold(1).key(), len(jax.tree.leaves(one.draws)[0]))
    draws = jax.tree.map(lambda a: a[order[np.arange(given[1].value) % len(order)]], one.draws)
    return jnp.moveaxis(replace(one, draws=draws).along(asked, shared, seed=given[0]).new, 0, -1)


def _unmasked_rows(one: OneProblem, _: None, asked: Asked, shared: dict) -> Array:
    return unmasked_rows(one.sites(jax.tree.map(lambda a: a[0], one.draws), 0, asked, shared))


def _left_out(one: OneProblem, _: None, asked: Asked, shared: dict) -> Array:
    """For each row: `left_out`, and then 0 if the model masks all of it."""
    found = one.along(asked, shared)
    density, counted = jax.vmap(by_row)(found.density).sum(2), by_row(found.counted.max(0)).max(1)
    means, variances = (
        a.reshape(density.shape) if a.size == density.size else jnp.nan * density
        for a in (found.mean, found.variance)
    )
    each = density.T, means.T, variances.T
    rows = jax.lax.map(lambda row: left_out(*row), each, batch_size=ROW_BLOCK)
    return jnp.column_stack([rows, counted])


@dataclass(frozen=True, eq=False, repr=False)
class ModelPrediction:
    """A site's distribution at new arguments, from one new value for each of the posterior's draws.

    Its arrays are `(problems, ...)`, and for ragged rows are padded with NaN.
    """

    post: Any
    given: Arguments
    site: str
    # The problems with an index out of bounds, if that was traced and so could not raise.
    spoilt: Array | None = None

    def _traced(self) -> Iterator[tuple[Arguments, Dense, OneProblem, Asked, Any, Values]]:
        """Each dense batch, with the program of one draw and the shapes of its results."""
        post, given = self.post, self.given.cast(self.post.dtype)
        draws = split(post.layout, post.form.plenty)
        asked = Asked(post.facts.model, tuple(given.constants.items()), self.site)
        first = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[2:], a.dtype), draws)
        for dense in given.dense(bool(post.facts.by_row), post.dtype, skip_empty=True):
            one = OneProblem(flat_take(draws, post.shape, dense.at), dense.data)
            # A new function each time, since the model may read globals that have changed.
            trace = jax.make_jaxpr(partial(_once), return_shape=True)
            with nullcontext() if has_jax(one, given.shared) else on_host():
                traced, found = trace(dense.one, first, asked, given.shared)
            yield given, dense, one, replace(asked, fingerprint=fingerprint(traced)), traced, found

    def checked(self, new: bool) -> "ModelPrediction":
        """Raise if an index is out of bounds. In the fitted rows, one that is masked may be."""
        fn, spoilt = _new_values if new else _densities, None
        for given, dense, one, asked, traced, _ in self._traced():
            if has_equation(traced, is_unguarded):
                draw, post = jax.tree.map(lambda a: a[:, 0], one.draws), self.post
                spoilt = check_indices(fn, given, dense, draw, asked, post.layout, post.dtype)
        return replace(self, spoilt=spoilt)

    def pieces(
        self, fn: Callable[..., Array], own: Callable[[Dense], Any] = lambda _: None
    ) -> Iterator[tuple[Dense, Array]]:
        post = self.post
        for given, dense, one, asked, traced, found in self._traced():
            work = COPIES * post.form.plenty.shape[1] * max(found.new.size, found.density.size)
            require_memory(8 * work, "one problem's predictions", "ask for fewer rows at a time")
            values = map_problems(
                one_matrix_at_a_time(fn) if calls_lapack(traced) else fn,
                dense.at.shape,
                one,
                own(dense),
                shared=(asked, given.shared),
                dtype=post.dtype,
                work=work,
            )
            usable = is_usable(self.status)[dense.at].reshape(-1, *(1,) * (values.ndim - 1))
            yield dense, namespace(values).where(usable, values, np.nan)

    def _ask(self, *question: Any) -> Array:
        if (members := self.given.members) is None:
            return next(self.pieces(*question))[1]
        whole, longest = None, members.sizes.max()
        for dense, values in self.pieces(*question):
            assert dense.piece is not None
            if values.shape[1:2] != dense.piece.rows.shape[1:]:
                raise ValueError(f"the site {self.site!r} does not have a value for each row")
            if whole is None:
                whole = np.full(
                    (self.given.count, longest, *values.shape[2:]), np.nan, values.dtype
                )
            problem, row = np.nonzero(dense.piece.real)
            whole[dense.at[problem], row] = values[problem, row]
        return whole

    def _at(self, fn: Callable[..., Array], y: Any) -> Array:
        if isinstance(y, list | tuple) and self.given.members is not None:
            longest = self.mean.shape[1]
            y = [np.append(each, np.full(longest - len(each), np.nan)) for each in y]
        y = as_numbers(y, "y")
        y = namespace(y).broadcast_to(y, self.mean.shape).astype(self.post.dtype)

        def own(dense: Dense) -> Array:
            if dense.piece is None:
                return y
            return y[dense.at][:, np.minimum(np.arange(dense.piece.rows.shape[1]), y.shape[1] - 1)]

        return self._ask(fn, own)

    @cached_property
    def _moments(self) -> Array:
        return self._ask(_moments)

    @property
    def status(self) -> Array:
        if self.spoilt is None:
            return self.post.status
        return worst(self.post.status, verdict({Status.INVALID_DATA: self.spoilt}))

    @property
    def mean(self) -> Array:
        return self._moments[..., 0]

    @property
    def epistemic_var(self) -> Array:
        return self._moments[..., 1]

    @property
    def aleatoric_var(self) -> Array:
        return self._moments[..., 2]

    def _tails(self, level: Any) -> Callable[[Dense], Array]:
        tail = tail_probability(level)
        return lambda dense: namespace(tail).full(len(dense.at), tail)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for a new value."""
        return self.both_intervals(level)[0]

    def mean_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for its expectation."""
        return self.both_intervals(level)[1]

    def both_intervals(self, level: Any) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """`interval` and `mean_interval`, from one run of the model."""
        ends = self._ask(_intervals, self._tails(level))
        return (ends[..., 0], ends[..., 1]), (ends[..., 2], ends[..., 3])

    def cdf(self, y: Any) -> Array:
        return self._at(_cdf, y)

    def log_prob(self, y: Any) -> Array:
        return self._at(_log_prob, y)

    def sample(self, key: Any, num_draws: int) -> Array:
        """Joint draws, `(problems, num_draws, ...)`."""
        seed, count = seeds(key, self.post.shape), Count(num_draws)
        found = self._ask(_sample, lambda dense: (Seed(seed.words[dense.at]), count))
        return namespace(found).moveaxis(found, -1, 1)

    def by_row(self, level: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the flat rows, with their mean, its two variances, and the four ends."""
        both = self.pieces(_moments), self.pieces(_intervals, self._tails(level))
        for (dense, moments), (_, ends) in zip(*both, strict=True):
            assert dense.piece is not None
            if moments.shape[:-1] != dense.piece.rows.shape:
                raise ValueError(f"the site {self.site!r} does not have one value for each row")
            real = dense.piece.real
            yield dense.piece.rows[real], np.concatenate([moments, ends], -1)[real]

    def left_out(self) -> Iterator[tuple[np.ndarray, LeaveOneOut, np.ndarray]]:
        """For each dense batch of ragged problems; with how many of its rows each one masks."""
        for dense, found in self.pieces(_left_out):
            loo = self._gathered(dense.at, found, dense.real(found.shape[1]))
            yield dense.at, loo, dense.count(found[..., -1] == 0)

    def masked_rows(self) -> np.ndarray:
        """How many of each problem's rows no observed site counts."""
        masked = np.zeros(self.given.count, int)
        for dense, kept in self.pieces(_unmasked_rows):
            masked[dense.at] = dense.count(kept == 0)
        return masked

    def loo(self) -> LeaveOneOut:
        found, members = self._ask(_left_out), self.given.members
        real = True if members is None else np.arange(found.shape[1]) < members.sizes[:, None]
        return self._gathered(np.arange(self.given.count), found, real)

    def _gathered(self, at: np.ndarray, found: Array, real: Array | bool) -> LeaveOneOut:
        status, used = self.status[at], real & (found[..., -1] != 0)
        usable, each = is_usable(status), namespace(found).broadcast_to(status[:, None], used.shape)
        return gathered(status, usable, found[..., :-1], each, used, used & usable[:, None])
