"""Each fitted row predicted from the others, in closed form."""

from typing import Any

import jax.numpy as jnp

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import rounding
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import lengths, t_log_pdf
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.reduce.rows import Rows
from bayesjax.results.marginals import StudentMarginal, inflate
from bayesjax.results.prediction import Prediction


@struct
class LeaveOneOut(Prediction):
    """Each row's prediction from all the others. Rows that were left out of the fit are NaN."""

    pointwise: Array  # the log density of each row's own response
    elpd: Array  # their sum; NaN if a used row cannot be predicted without itself


def leave_one_out(posterior: Any, rows: Rows) -> LeaveOneOut:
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
    return LeaveOneOut(post.status, line, response, noise, status, None, None, pointwise, elpd)
