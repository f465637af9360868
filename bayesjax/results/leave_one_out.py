"""Each fitted row predicted from the others: in closed form, or by reweighting draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.least_squares import rounding
from bayesjax.numerics.pareto import MAX_PARETO_K, smoothed
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.special import lengths, safe_sqrt, t_log_pdf
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.reduce.rows import Rows
from bayesjax.results.components import at_draws, log_likelihoods
from bayesjax.results.form import ROW_BLOCK
from bayesjax.results.marginals import StudentMarginal, Summarised, inflate
from bayesjax.results.prediction import Prediction

FLAT_LIKELIHOOD = 1.0  # a range of log likelihoods within which no weight can stand out


@struct
class LeaveOneOut(Prediction):
    """Each row's prediction from all the others. Rows that were left out of the fit are NaN."""

    pointwise: Array  # the log density of each row's own response
    elpd: Array  # their sum; NaN if a used row cannot be predicted without itself
    pareto_k: Array  # of each row's weights: above 0.7 they cannot be trusted. 0 in closed form

    @property
    def se(self) -> Array:
        """The standard error of `elpd`, from the scatter of the rows."""
        xp, used = namespace(self.elpd), self.row_status != Status.MISSING_INPUT
        mean = self.elpd / xp.maximum(used.sum(-1), 1).astype(self.elpd.dtype)
        gaps = xp.where(used, self.pointwise - mean[..., None], 0)
        return xp.where(used.sum(-1) > 1, xp.sqrt(xp.sum(gaps**2, axis=-1)), xp.nan)


@struct
class _MomentsOnly(Summarised):
    def _refuse(self, *args: Any, **options: Any) -> Any:
        raise ValueError(
            "rows that are left out have intervals and other densities only in closed form; "
            "use pointwise, mean and the variances"
        )

    _quantile = _tail = log_prob = _refuse


def left_out(density: Array, means: Array, variances: Array) -> Array:
    """From one row's values along the draws: its log density, k-hat, mean, sd and noise."""
    log_weights, shape = smoothed(-density)
    mean, noise = (weights := jnp.exp(log_weights)) @ means, weights @ variances
    sd = safe_sqrt(weights @ (means - mean) ** 2)
    # A row that every draw explains alike has no tail.
    shape = jnp.where(jnp.ptp(density) > FLAT_LIKELIHOOD, shape, 0)
    return jnp.stack([jax.nn.logsumexp(log_weights + density), shape, mean, sd, noise])


def by_weights(post: Any, given: Rows) -> LeaveOneOut:
    """By Pareto-smoothed importance sampling, where a draw's weight is 1 / the row's likelihood."""
    view, family = post.view(), post.family
    rows, status, known = view.screened(given)
    used = (status != Status.MISSING_INPUT) & (rows.trials > 0)
    known &= used & view.has_spread
    power = jnp.where(known, given.filled(post.dtype).weights, 1)
    rows = replace(rows, y=jnp.where(known, rows.y, family.blank))
    draws = jax.tree.map(lambda a: jnp.where(view.has_spread, a, 1), view.plenty())

    def one(each: tuple[Rows, Array]) -> Array:
        at = at_draws(post, draws, each[0])
        density = log_likelihoods(family, at, each[0].y, each[1])
        return left_out(density, jax.vmap(family.mean)(at), jax.vmap(family.variance)(at))

    found = jax.lax.map(one, (rows, power), batch_size=ROW_BLOCK)
    return gathered(post.status, view.has_spread, found, status, used, known)


def gathered(
    status: Array, answered: Array, found: Array, row_status: Array, used: Array, known: Array
) -> LeaveOneOut:
    """From `left_out` for each row, of one problem or of many."""
    xp = namespace(found)
    pointwise, shape, mean, sd, noise = xp.moveaxis(
        xp.where(known[..., None], found, np.nan), -1, 0
    )
    elpd = xp.where(answered, xp.where(used, pointwise, 0).sum(-1), np.nan)
    poor = verdict({Status.POOR_APPROXIMATION: known & ~(shape <= MAX_PARETO_K)})
    row_status = xp.where(used, worst(row_status, poor), Status.MISSING_INPUT).astype(np.int32)
    line = _MomentsOnly(mean, sd)
    return LeaveOneOut(status, line, line, noise, row_status, None, None, pointwise, elpd, shape)


def in_closed_form(posterior: Any, rows: Rows) -> LeaveOneOut:
    view, tolerance = posterior.form.view(posterior), rounding(posterior.n, rows.k, posterior.dtype)
    post, (rows, status, known) = view.solved, view.screened(rows)
    used, weights, unit = status != Status.MISSING_INPUT, rows.weights, lengths(rows.X @ view.root)
    centre, free = rows.X @ view.coef + rows.offset, 1 - weights * unit**2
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
    whole = (weights * free) ** -0.5
    pointwise = t_log_pdf(error / (scale * whole), df) - jnp.log(scale * whole)
    parts = rows.y - error, unit / jnp.sqrt(free), whole, inflate(scale**2 / weights, df), scale
    mean, unit, whole, noise, scale = (jnp.where(known, a, jnp.nan) for a in parts)
    line, response = (StudentMarginal(mean, each, scale, df[None]) for each in (unit, whole))
    pointwise = jnp.where(known, pointwise, jnp.nan)
    elpd = jnp.where(post.has_spread, jnp.where(used, pointwise, 0).sum(), jnp.nan)
    status = worst(status, own)
    shape = 0 * pointwise
    return LeaveOneOut(
        post.status, line, response, noise, status, None, None, pointwise, elpd, shape
    )
