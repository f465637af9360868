"""One site of a NumPyro model, under the posterior's draws, at new arguments or the fitted ones."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.engine.keys import Seed, seeds
from bayesjax.engine.machine import require_memory
from bayesjax.engine.mapping import map_problems
from bayesjax.fitting.arguments import Arguments, Dense
from bayesjax.model.program import USED
from bayesjax.model.sites import Model, elementwise, log_densities, trace_at
from bayesjax.model.traced import calls_lapack, fingerprint, one_matrix_at_a_time
from bayesjax.numerics.arrays import Array, as_numbers, has_jax, namespace, on_host
from bayesjax.numerics.blocks import Draws, Values, split
from bayesjax.numerics.pytree import replace, settings, struct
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

    def at(self, values: Draws, key: Any, asked: Asked, shared: dict, y: Array = None) -> Values:
        """At one draw: a new value, its `mean` and `variance`, and the log `density` of `y`."""
        own = {name: a for name, a in self.data.items() if name != USED}
        keys, arguments = jax.random.split(key), own | shared | dict(asked.constants)
        sites = trace_at(asked.model, arguments, values, keys[0])
        if asked.site not in sites:
            raise ValueError(f"the model has no site {asked.site!r}, only {list(sites)}")
        site = sites[asked.site]
        if site["type"] != "sample":
            new = jnp.asarray(site["value"])
            return Values(new=new, mean=new, variance=0 * new, density=jnp.nan * new)
        fn, density = elementwise(site["fn"]), log_densities(site)
        fn = fn.expand(density.shape)
        new = fn.sample(keys[1])
        try:
            moments = [jnp.broadcast_to(each, new.shape) for each in (fn.mean, fn.variance)]
        except NotImplementedError:
            moments = [jnp.full(new.shape, jnp.nan)] * 2
        density = density if y is None else fn.log_prob(y.astype(new.dtype))
        return Values(new=new, mean=moments[0], variance=moments[1], density=density)

    def along(
        self, asked: Asked, shared: dict, y: Array = None, seed: Seed | None = None
    ) -> Values:
        like = jax.tree.leaves(self.draws)[0]
        key = jax.random.key(0) if seed is None else seed.key()
        each = jax.vmap(lambda values, key: self.at(values, key, asked, shared, y))
        found = each(self.draws, jax.random.split(key, len(like)))
        return jax.tree.map(lambda a: a.astype(like.dtype), found)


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
    density = one.along(asked, shared, y).density
    return jax.nn.logsumexp(density, axis=0, b=1 / len(density))


def _sample(one: OneProblem, given: tuple[Seed, Count], asked: Asked, shared: dict) -> Array:
    order = jax.random.permutation(given[0].fold(1).key(), len(jax.tree.leaves(one.draws)[0]))
    draws = jax.tree.map(lambda a: a[order[np.arange(given[1].value) % len(order)]], one.draws)
    return jnp.moveaxis(replace(one, draws=draws).along(asked, shared, seed=given[0]).new, 0, -1)


def _left_out(one: OneProblem, _: None, asked: Asked, shared: dict) -> Array:
    """A row is an entry of the site's first axis."""
    found = one.along(asked, shared)
    density = found.density.reshape(*(*found.density.shape, 1)[:2], -1).sum(2)
    means, variances = (
        a.reshape(density.shape) if a.size == density.size else jnp.nan * density
        for a in (found.mean, found.variance)
    )
    each = density.T, means.T, variances.T
    return jax.lax.map(lambda row: left_out(*row), each, batch_size=ROW_BLOCK)


@dataclass(frozen=True, eq=False, repr=False)
class ModelPrediction:
    """A site's distribution at new arguments, from one new value for each of the posterior's draws.

    Its arrays are `(problems, ...)`, and for ragged rows are padded with NaN.
    """

    post: Any
    given: Arguments
    site: str

    def pieces(
        self, fn: Callable[..., Array], own: Callable[[Dense], Any] = lambda _: None
    ) -> Iterator[tuple[Dense, Array]]:
        post, given = self.post, self.given.cast(self.post.dtype)
        draws, shared = split(post.layout, post.form.plenty), given.shared
        for dense in given.dense(bool(post.facts.by_row), post.dtype, skip_empty=True):
            asked = Asked(post.facts.model, tuple(given.constants.items()), self.site)
            one = OneProblem(flat_take(draws, post.shape, dense.at), dense.data)
            first = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[2:], a.dtype), draws)

            def once(values: Draws, data: dict, shared: dict, asked: Asked = asked) -> Values:
                return OneProblem(values, data).at(values, jax.random.key(0), asked, shared)

            with nullcontext() if has_jax(one, shared) else on_host():
                traced, found = jax.make_jaxpr(once, return_shape=True)(first, dense.one, shared)
            work = COPIES * post.form.plenty.shape[1] * max(found.new.size, found.density.size)
            require_memory(8 * work, "one problem's predictions", "ask for fewer rows at a time")
            values = map_problems(
                one_matrix_at_a_time(fn) if calls_lapack(traced) else fn,
                dense.at.shape,
                one,
                own(dense),
                shared=(replace(asked, fingerprint=fingerprint(traced)), shared),
                dtype=post.dtype,
                work=work,
            )
            usable = post.usable[dense.at].reshape(-1, *(1,) * (values.ndim - 1))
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
        return self.post.status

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

    def left_out(self) -> Iterator[tuple[np.ndarray, LeaveOneOut]]:
        """For each dense batch of the fitted problems."""
        for dense, found in self.pieces(_left_out):
            real = None if dense.piece is None else dense.piece.real
            yield dense.at, self._gathered(dense.at, found, real)

    def loo(self) -> LeaveOneOut:
        found, members = self._ask(_left_out), self.given.members
        real = None if members is None else np.arange(found.shape[1]) < members.sizes[:, None]
        return self._gathered(np.arange(self.given.count), found, real)

    def _gathered(self, at: np.ndarray, found: Array, real: Array) -> LeaveOneOut:
        status, usable, xp = self.post.status[at], self.post.usable[at], namespace(found)
        used = real if np.shape(real) == found.shape[:2] else xp.ones(found.shape[:2], bool)
        each = xp.broadcast_to(status[:, None], used.shape)
        return gathered(status, usable, found, each, used, used & usable[:, None])
