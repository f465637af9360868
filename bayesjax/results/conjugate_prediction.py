"""Predictions from a closed-form posterior, which are Student-t."""

from typing import Any

import jax.numpy as jnp

from bayesjax.engine.elementwise import guarded
from bayesjax.engine.keys import Seed, seeds
from bayesjax.model.closed_form import ClosedForm
from bayesjax.numerics import special
from bayesjax.numerics.arrays import Array, as_numbers, namespace
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.reduce.rows import Rows, screen
from bayesjax.results.base import Batch, Count
from bayesjax.results.marginals import StudentMarginal, inflate


def draw_sigma(seed: Seed, post: ClosedForm, known: bool, count: int) -> Array:
    if known:
        return jnp.full(count, post.scale)
    return post.scale * jnp.sqrt(post.df / 2 / seed.gamma(post.df / 2, count))


@struct
class StudentPrediction(Batch):
    """A new response at each row. Every array is `(..., m)`; `row_status` says why one is NaN."""

    mean: Array
    row_status: Array
    noise: Array  # 1 / w
    leverage: Array  # x' Lambda^-1 x
    scale: Array
    df: Array

    @property
    def aleatoric_var(self) -> Array:
        """The noise, E[sigma^2] / w, which more data does not remove."""
        return self._variance(self.noise)

    @property
    def epistemic_var(self) -> Array:
        """The uncertainty about the regression line, which more data does remove."""
        return self._variance(self.leverage)

    def _variance(self, share: Array) -> Array:
        return guarded(lambda v, s, df: inflate(v * s**2, df), share, self.scale, self.df)

    def _marginal(self, share: Array) -> StudentMarginal:
        return StudentMarginal(self.mean, guarded(lambda v: v**0.5, share), self.scale, self.df)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for a new response."""
        return self._marginal(self.noise + self.leverage).interval(level)

    def mean_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for the expected response."""
        return self._marginal(self.leverage).interval(level)

    def log_prob(self, y: Any) -> Array:
        """The log predictive density of each `y`."""

        def density(y: Array, mean: Array, share: Array, scale: Array, df: Array) -> Array:
            width = scale * share**0.5
            return special.t_log_pdf((y - mean) / width, df) - namespace(width).log(width)

        y = as_numbers(y, "y").astype(self.mean.dtype)
        return guarded(density, y, self.mean, self.noise + self.leverage, self.scale, self.df)


@struct
class ConjugatePrediction(StudentPrediction):
    """Also keeps what joint draws need."""

    source: Any
    rows: Rows

    def sample(self, key: Any, num_draws: int) -> Array:
        """Joint draws of the responses, `(..., num_draws, m)`."""
        work = num_draws * (self.mean.shape[-1] + self.rows.k)
        return self._map(_sample, seeds(key, self.shape), Count(num_draws), work=work)


def _sample(pred: ConjugatePrediction, seed: Seed, count: Count) -> Array:
    post = pred.source.solve()
    rows = screen(pred.rows.filled(pred.mean.dtype))[0]
    line = seed.normal(0, (count.value, rows.k), rows.X.dtype)
    noise = seed.normal(1, (count.value, len(rows.X)), rows.X.dtype)
    known = ~jnp.isnan(pred.noise + pred.scale)
    noise *= jnp.sqrt(jnp.where(known, pred.noise, 1))[None]
    spread = draw_sigma(seed, post, pred.source.prior.knows_noise, count.value)
    draws = pred.mean[None] + spread[:, None] * (line @ (rows.X @ post.solution.root).T + noise)
    return jnp.where(known[None], draws, jnp.nan)


def _rows_of(post: ClosedForm, rows: Rows) -> tuple[Rows, Array, Array, Array, Array]:
    """The screened rows with their centres, leverages, statuses and whether each has an answer."""
    rows, sound, _ = screen(rows.filled(post.df.dtype))
    identified = post.solution.identifies(rows.X)
    # A row that the data do determine is sound even if some coefficient is not.
    own = jnp.where(post.status == Status.NOT_IDENTIFIED, Status.OK, post.status)
    status = worst(own, verdict({Status.NOT_IDENTIFIED: ~identified}))
    status = jnp.where(sound, status, Status.MISSING_INPUT).astype(jnp.int32)
    centre = rows.X @ post.solution.coef + rows.offset
    leverage = jnp.sum((rows.X @ post.solution.root) ** 2, axis=1)
    return rows, centre, leverage, status, sound & identified & post.has_centre


def predict(post: ClosedForm, rows: Rows) -> StudentPrediction:
    rows, centre, leverage, status, known = _rows_of(post, rows)
    noise = 1 / jnp.where(known, rows.weights, 1)
    mean, noise, leverage = (jnp.where(known, a, jnp.nan) for a in (centre, noise, leverage))
    scale = jnp.where(post.has_spread, post.scale, jnp.nan)
    return StudentPrediction(post.status, mean, status, noise, leverage, scale[None], post.df[None])


@struct
class LeaveOneOut(StudentPrediction):
    """Each row's prediction from all the others. Rows that were left out of the fit are NaN."""

    pointwise: Array  # the log density of each row's own response
    elpd: Array  # their sum; NaN if a used row cannot be predicted without itself


def leave_one_out(post: ClosedForm, rows: Rows, tolerance: Array) -> LeaveOneOut:
    rows, centre, leverage, status, known = _rows_of(post, rows)
    used = status != Status.MISSING_INPUT
    weights = jnp.where(used, rows.weights, 1)
    free = 1 - weights * leverage
    alone = free <= tolerance * post.solution.condition
    free = jnp.where(alone, 1, free)
    error = (rows.y - centre) / free
    # The share of the sum of squares that is left without the row.
    rest = 1 - weights * (error / post.scale) ** 2 * free * (1 / post.df)
    checks = {
        Status.TOO_FEW_ROWS: used & (alone | (post.df <= 1)),
        Status.PERFECT_FIT: used & (rest <= tolerance / free),
    }
    own = verdict(checks)
    known &= post.has_spread & (own == Status.OK)
    df = jnp.where(post.df > 1, post.df - 1, 1)
    scale = post.scale * jnp.sqrt(jnp.where(known, rest, 1) * (1 + 1 / df))
    width = scale / jnp.sqrt(weights * free)
    pointwise = special.t_log_pdf(error / width, df) - jnp.log(width)
    mean, noise, leverage, scale, pointwise = (
        jnp.where(known, a, jnp.nan)
        for a in (rows.y - error, 1 / weights, leverage / free, scale, pointwise)
    )
    elpd = jnp.where(post.has_spread, jnp.where(used, pointwise, 0).sum(), jnp.nan)
    status = worst(status, own)
    return LeaveOneOut(post.status, mean, status, noise, leverage, scale, df[None], pointwise, elpd)
