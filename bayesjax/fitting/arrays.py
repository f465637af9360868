"""`fit`, for dense arrays."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.engine.keys import seeds
from bayesjax.engine.progress import showing_progress
from bayesjax.families.faults import examples_in_arrays
from bayesjax.fitting.choices import bound, check_key, check_memory, choose
from bayesjax.fitting.running import checkpointing, run
from bayesjax.fitting.settling import settled_on_arrays
from bayesjax.fitting.timing import (
    check_room,
    check_timing,
    checked_span,
    checked_times,
    lost_grain,
)
from bayesjax.numerics.arrays import as_numbers, has_jax, is_traced, working_dtype
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import warn_flagged
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.rolling import along_time
from bayesjax.reduce.rows import check_rows, without_idle_rows
from bayesjax.reduce.varying import varying_rows
from bayesjax.results.posterior import Posterior
from bayesjax.routes.base import Problems
from bayesjax.storage.atomic import PathLike


def fit(
    X: Any,
    y: Any,
    prior: Any = None,
    family: Any = "gaussian",
    method: Any = None,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    key: Any = None,
    dtype: Any = None,
    *,
    varying: Any = None,
    time: Any = None,
    window: Any = None,
    half_life: Any = None,
    checkpoint: PathLike | None = None,
) -> Posterior:
    """The posterior of every regression in a batch: E[y] = link^-1(X beta + offset).

    `X` is `(..., n, k)`; `y`, `weights`, `offset` and `trials` are `(..., n)`. Leading axes
    broadcast, with the prior's too. No intercept is added. A row of weight 0, or holding a NaN,
    is left out. NumPy input gives NumPy output in float64; JAX input gives JAX output in its own
    precision, and can be traced. `varying` is a list of `Varying`, for a multilevel model.
    `checkpoint` is a folder from which a stopped run can go on.

    With `time`, `(..., n)`, a `window` or a `half_life`, the batch gains a last axis over the rows.
    Each has the posterior from the rows in (t - window, t], or from all up to its time t,
    discounted by age under a half-life. `time` is 0, 1, 2 and so on by default.

    A mistake in the call raises. Trouble in one problem's data sets its `status`, and outside
    `jit` gives one `StatusWarning` for the batch.

    >>> X = np.column_stack([np.ones(6), np.arange(6)])
    >>> fit(X, [1, 3, 2, 5, 4, 6]).coef.mean.round(4)
    array([1.2857, 0.8857])
    """
    if y is None:
        raise TypeError("y must be an array of responses, not None")
    rows, own = check_rows(X, y, weights=weights, offset=offset, trials=trials)
    if (varying := varying_rows(varying, rows.X.shape[-2], fitting=True)) is not None:
        rows, own = check_rows(X, y, varying=varying, **rows.extras)
    family, prior, method = choose(family, prior, method, rows.uses)
    family = settled_on_arrays(family, rows, y)
    prior, prior_batch = bound(prior, rows, rows.k)
    batch = broadcast_batches({"the data": own, "the prior": prior_batch})
    as_given = lift(rows, own, batch)
    timing = _timing(family, prior, rows.X.shape[-2], time, window, half_life)
    inputs = (rows, prior.inputs(), timing, [a for a in (window, half_life) if has_jax(a)])
    dtype = working_dtype(dtype, inputs)
    check_key(method.first_stage(family, prior, rows.k), key, inputs)
    if has_jax(inputs) or (is_traced(key) and not method.is_exact):
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
        rows, prior = jax.tree.map(lambda a: jnp.asarray(a, dtype), (rows, prior))
    else:
        prior = jax.tree.map(np.asarray, prior)
    data: Any
    if timing is not None:
        check_room(math.prod(batch) * rows.X.shape[-2], rows.k)
        data, own = along_time(rows, own, checked_times(*timing), *timing[1:], dtype=dtype)  # type: ignore[misc]
        if is_traced(timing):  # which cannot raise
            coarse = jax.numpy.broadcast_to(lost_grain(*timing)[..., None] > 0, own)
            data = replace(data, valid=data.valid & ~coarse)
        batch = broadcast_batches({"the data and their times": own[:-1], "the prior": prior_batch})
        prior = lift(prior, prior_batch, batch)
        prior = jax.tree.map(
            lambda a: a.reshape(*a.shape[: len(batch)], 1, *a.shape[len(batch) :]), prior
        )
        batch = prior_batch = (*batch, own[-1])
    check_memory(method, family, prior, math.prod(batch), rows.k, dtype)
    if timing is None and family.reduces and not prior.is_multilevel:
        data = reduce_rows(rows, own, dtype)
    elif timing is None:
        data = rows = without_idle_rows(rows)
    seed = seeds(key, batch) if not method.is_exact else None
    data, prior = lift(data, own, batch), lift(prior, prior_batch, batch)
    with (
        checkpointing(checkpoint, data, (prior, family, method, seed, dtype.name)),
        showing_progress("Fitting"),
    ):
        given = lift(rows, own, batch) if timing is None else None
        post = run(method, Problems(data, prior, family, rows.uses, seed, batch, dtype, rows=given))
    warn_flagged(post.status, examples=examples_in_arrays(as_given, family, dtype, post.status))
    return post


def _timing(family: Any, prior: Any, n: int, time: Any, window: Any, half_life: Any) -> Any:
    if time is None and window is None and half_life is None:
        return None
    check_timing(family, prior, window, half_life)
    time = np.arange(n) if time is None else as_numbers(time, "time")
    if time.shape[-1:] != (n,) or not n:
        raise ValueError(
            f"time must have shape (..., {n}), with at least one row, not {time.shape}"
        )
    return time, checked_span(window, "window"), checked_span(half_life, "half_life")
