"""Predictions that average a family's distribution over points from the posterior."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.engine.keys import Seed, seeds
from bayesjax.model.families import Family, StudentT
from bayesjax.numerics.arrays import Array, as_numbers, namespace
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.special import invert, t_quantile
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.reduce.rows import Rows, screen
from bayesjax.results.base import Batch, Count
from bayesjax.results.empirical import among, require_draws
from bayesjax.results.marginals import tail_probability

# Points averaged for a row: all of them for moments and densities, and fewer for intervals, which
# evaluate a distribution function many times.
POINTS = 4096
INTERVAL_POINTS = 512
# Rows worked on at a time, which bounds memory.
ROW_BLOCK = 32


@struct
class MixturePrediction(Batch):
    """A new response at each row. Every array is `(..., m)`; `row_status` says why one is NaN.

    `aleatoric_var` is E[Var(y | theta)] and `epistemic_var` is Var(E[y | theta]).
    """

    mean: Array
    aleatoric_var: Array
    epistemic_var: Array
    row_status: Array
    source: Any  # has `family`, `kept_draws`, `identifies(X)`, `points(x, count)` and `_sample_one`
    rows: Rows

    @property
    def _work(self) -> int:
        return min(self.mean.shape[-1], ROW_BLOCK) * POINTS

    def _ends(self, fn: Any, level: Any) -> tuple[Array, Array]:
        tail = tail_probability(level)
        if self.source.kept_draws is not None:
            require_draws(self.source.kept_draws, tail)
        q = namespace(tail).asarray([tail, 1 - tail], self.mean.dtype)
        ends = self._map(fn, q, batch=(), work=self._work)
        return ends[..., 0], ends[..., 1]

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for a new response. For counts it holds at least `level`."""
        return self._ends(_response_quantiles, level)

    def mean_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for the expected response."""
        return self._ends(_mean_quantiles, level)

    def log_prob(self, y: Any) -> Array:
        """The log predictive density or probability of each `y`."""
        y = as_numbers(y, "y")
        y = namespace(y).broadcast_to(y, (*y.shape[:-1], self.mean.shape[-1]))
        batch = broadcast_batches({"the prediction": self.shape, "y": y.shape[:-1]})
        return self._map(_log_prob, lift(y, y.shape[:-1], batch), batch=batch, work=self._work)

    def sample(self, key: Any, num_draws: int) -> Array:
        """Joint draws of the responses, `(..., num_draws, m)`."""
        work = num_draws * (self.mean.shape[-1] + self.rows.k)
        return self._map(_sample, seeds(key, self.shape), Count(num_draws), work=work)


def _each_row(source: Any, rows: Rows, count: int, fn: Any) -> Array:
    """`fn(eta, log_extra, row)` for each row, on `count` points of the posterior."""

    def one(row: Rows) -> Array:
        eta, log_extra = source.points(row.X, count)
        known = jnp.isfinite(eta).all() & jnp.isfinite(log_extra).all()
        return fn(jnp.where(known, eta, 0) + row.offset, jnp.where(known, log_extra, 0), row)

    return jax.lax.map(one, rows, batch_size=ROW_BLOCK)


def _screened(source: Any, rows: Rows) -> tuple[Rows, Array]:
    rows, sound, _ = screen(replace(rows, y=None).filled(source.dtype))
    rows = source.family.rounded(rows)
    sound &= source.family.in_support(rows)
    return replace(rows, weights=jnp.where(sound, rows.weights, 1)), sound


def moments(source: Any, rows: Rows) -> tuple[Array, Array, Array, Array]:
    """One problem's means, both variances and statuses."""
    family = source.family
    rows, sound = _screened(source, rows)

    def one(eta: Array, log_extra: Array, row: Rows) -> Array:
        mean = family.mean(eta, row)
        return jnp.stack([mean.mean(), family.variance(eta, log_extra, row).mean(), mean.var()])

    identified = source.identifies(rows.X)
    status = worst(source.row_status(), verdict({Status.NOT_IDENTIFIED: ~identified}))
    status = jnp.where(sound, status, Status.MISSING_INPUT).astype(jnp.int32)
    known = (identified & is_usable(status))[:, None]
    mean, aleatoric, epistemic = jnp.where(known, _each_row(source, rows, POINTS, one), jnp.nan).T
    return mean, aleatoric, epistemic, status


def _count_quantile(family: Family, q: Array, eta: Array, log_extra: Array, row: Rows) -> Array:
    """The least count whose probability reaches q, by bisection inside Cantelli's bounds."""
    means = family.mean(eta, row)
    # Dropping the largest means keeps the bracket narrow when their distribution is heavy-tailed.
    rare = jnp.minimum(q, 1 - q) / 2
    sds = jnp.sqrt(family.variance(eta, log_extra, row))
    high = jnp.ceil(jnp.quantile(means + sds / jnp.sqrt(rare), 1 - rare))
    low = jnp.maximum(jnp.floor(jnp.quantile(means - sds / jnp.sqrt(rare), rare)), 0) - 1
    eps = jnp.finfo(eta.dtype).eps

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.floor((bracket[0] + bracket[1]) / 2)
        reached = family.cdf(eta, log_extra, replace(row, y=middle)).mean() >= q
        return jnp.where(reached, bracket[0], middle), jnp.where(reached, middle, bracket[1])

    return jax.lax.while_loop(lambda b: b[1] - b[0] > 1 + 4 * eps * b[1], halve, (low, high))[1]


def _real_quantile(family: Family, q: Array, eta: Array, log_extra: Array, row: Rows) -> Array:
    if isinstance(family, StudentT):
        standard = t_quantile(q, jnp.asarray(family.df, q.dtype))
    else:
        standard = jax.scipy.special.ndtri(q)
    each = eta + standard * jnp.exp(log_extra) / jnp.sqrt(row.weights)
    return invert(
        lambda y: family.cdf(eta, log_extra, replace(row, y=y)).mean(), q, each.min(), each.max()
    )


def _over_known_rows(pred: MixturePrediction, count: int, fn: Any, y: Array = None) -> Array:
    rows = _screened(pred.source, pred.rows)[0]
    found = _each_row(pred.source, rows if y is None else replace(rows, y=y), count, fn)
    return jnp.where(jnp.isnan(pred.mean).reshape(-1, *(1,) * (found.ndim - 1)), jnp.nan, found)


def _response_quantiles(pred: MixturePrediction, q: Array) -> Array:
    family = pred.source.family
    solve = _count_quantile if family.discrete else _real_quantile
    return _over_known_rows(
        pred, INTERVAL_POINTS, lambda *row: jax.vmap(lambda p: solve(family, p, *row))(q)
    )


def _mean_quantiles(pred: MixturePrediction, q: Array) -> Array:
    family, kept = pred.source.family, pred.source.kept_draws
    q = q if kept is None else among(kept, q)
    return _over_known_rows(
        pred, POINTS, lambda eta, _, row: family.mean(jnp.quantile(eta, q), row)
    )


def _log_prob(pred: MixturePrediction, y: Array) -> Array:
    family = pred.source.family

    def one(eta: Array, log_extra: Array, row: Rows) -> Array:
        row = family.rounded(row)
        density = logsumexp(family.kernel(eta, log_extra, row), b=1 / len(eta))
        return jnp.where(family.in_support(row), density + family.constant(row), -jnp.inf)

    y = y.astype(pred.mean.dtype)
    return jnp.where(jnp.isnan(y), jnp.nan, _over_known_rows(pred, POINTS, one, jnp.nan_to_num(y)))


def _sample(pred: MixturePrediction, seed: Seed, count: Count) -> Array:
    source, rows = pred.source, _screened(pred.source, pred.rows)[0]
    draw_key, noise_key = jax.random.split(seed.key())
    coef, log_extra = jax.tree.map(jnp.nan_to_num, source.parameters(draw_key, count.value))

    def one(key: jax.Array, coef: Array, log_extra: Array) -> Array:
        return source.family.sample(key, rows.X @ coef + rows.offset, log_extra, rows)

    draws = jax.vmap(one)(jax.random.split(noise_key, count.value), coef, log_extra)
    return jnp.where(jnp.isnan(pred.mean)[None], jnp.nan, draws)
