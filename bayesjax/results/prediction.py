"""The distribution of a new response, for every family and route."""

from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.engine.elementwise import guarded
from bayesjax.engine.keys import Seed, seeds
from bayesjax.numerics.arrays import Array, as_numbers, namespace
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.reduce.rows import Rows
from bayesjax.results.batch import Batch, Count
from bayesjax.results.components import at_draws
from bayesjax.results.empirical import require_draws
from bayesjax.results.form import ROW_BLOCK, Question
from bayesjax.results.marginals import Summarised, tail_probability


@struct
class RowMarginal(Summarised):
    """Of each row's expected response, or if `noisy` of a new one, by asking the posterior."""

    source: Any = None
    rows: Rows | None = None
    noisy: bool = static(default=False)

    def bound(self, source: Any, rows: Rows) -> "RowMarginal":
        return replace(self, source=source, rows=rows)

    def _ask(self, kind: str, *arguments: Any) -> Array:
        """With a last axis over the arguments."""
        xp, post = namespace(arguments), self.source
        x = xp.stack([as_numbers(each, "y") for each in arguments], -1)
        x = xp.broadcast_to(x, (*x.shape[:-2], self.centre.shape[-1], len(arguments)))
        batch = broadcast_batches({"the posterior": post.shape, "the argument": x.shape[:-2]})
        given = lift(self.rows, post.shape, batch), lift(x, x.shape[:-2], batch)
        work = len(arguments) * post.form.work(post, x.shape[-2])
        return post._map(_answer, *given, Question(kind, self.noisy), batch=batch, work=work)

    def _quantile(self, q: Any) -> Array:
        return self._ask("quantile", q)[..., 0]

    def _tail(self, x: Array, upper: bool) -> Array:
        return self._ask("sf" if upper else "cdf", x)[..., 0]

    def log_prob(self, x: Any) -> Array:
        return self._ask("log_prob", x)[..., 0]

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        tail = tail_probability(level)
        if (kept := self.source.form.kept_draws) is not None:
            require_draws(kept, tail)
        ends = self._ask("quantile", tail, 1 - tail)
        return ends[..., 0], ends[..., 1]


def _answer(post: Any, rows: Rows, x: Array, question: Question) -> Array:
    view, x = post.view(), x.astype(post.dtype)
    rows, _, known = view.screened(rows)
    rows = replace(rows, y=jnp.nan_to_num(x))
    found = jax.lax.map(lambda row: view.answer(row, question), rows, batch_size=ROW_BLOCK)
    return jnp.where(known[:, None] & ~jnp.isnan(x), found, jnp.nan)


@struct
class Prediction(Batch):
    """A new response at each row. Every array is `(..., m)`; `row_status` says why one is NaN."""

    line: Any  # the expected response's marginal
    response: Any  # a new response's, if it is in closed form
    aleatoric_var: Array  # E[Var(y | theta)], the noise, which more data does not remove
    row_status: Array
    source: Any
    rows: Any

    @property
    def mean(self) -> Array:
        return self.line.mean

    @property
    def epistemic_var(self) -> Array:
        """Var(E[y | theta]), the uncertainty about the line, which more data does remove."""
        return guarded(lambda sd: sd**2, self.line.sd)

    @property
    def _new(self) -> Any:
        return self.response or RowMarginal(self.mean, None, self.source, self.rows, True)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for a new response. For counts it holds at least `level`."""
        return self._new.interval(level)

    def mean_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for the expected response."""
        return self.line.bound(self.source, self.rows).interval(level)

    def cdf(self, y: Any) -> Array:
        """The probability that each new response is at most `y`."""
        return self._new.cdf(y)

    def log_prob(self, y: Any) -> Array:
        """The log predictive density or probability of each `y`."""
        return self._new.log_prob(y)

    def sample(self, key: Any, num_draws: int) -> Array:
        """Joint draws of the responses, `(..., num_draws, m)`."""
        if self.source is None:
            raise ValueError("rows that are each left out have no joint draws")
        work, seed = num_draws * (self.mean.shape[-1] + self.rows.k), seeds(key, self.shape)
        return self.source._map(_sample, self.rows, seed, Count(num_draws), work=work)


def predicted(post: Any, rows: Rows) -> Prediction:
    """For one problem, and with no source yet."""
    view = post.view()
    rows, status, known = view.screened(rows)
    line, response, noise = view.predict(rows, known)
    return Prediction(post.status, line, response, noise, status, None, None)


def _sample(post: Any, rows: Rows, seed: Seed, count: Count) -> Array:
    view = post.view(joint=True)
    rows, _, known = view.screened(rows)
    draws = jax.tree.map(lambda a: jnp.where(view.has_spread, a, 1), view.draws(seed, count.value))

    def one(row: Rows, number: Array) -> Array:
        keys = jax.vmap(lambda draw: seed.fold(number, draw).key())(jnp.arange(count.value))
        return jax.vmap(post.family.sample)(keys, at_draws(post, draws, row)).astype(post.dtype)

    found = jax.vmap(one, out_axes=1)(rows, jnp.arange(len(known)) + 1)
    return jnp.where((known & view.has_spread)[None], found, jnp.nan)
