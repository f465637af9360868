"""`beta_binomial`, for counts of successes."""

from typing import Any

import numpy as np

from bayesjax.engine.axes import broadcast_batches
from bayesjax.families.faults import FROM_ROWS
from bayesjax.numerics.arrays import Array, as_numbers, is_traced, namespace, working_dtype
from bayesjax.numerics.status import Status, verdict, warn_flagged, worst
from bayesjax.priors.population import Pooled
from bayesjax.results.proportion import BetaMarginal, BetaPosterior, screen_counts
from bayesjax.routes.pooling.proportions import LearntBeta


def beta_binomial(
    successes: Any, trials: Any, a: Any = 1, b: Any = 1, *, prior: Any = None, dtype: Any = None
) -> BetaPosterior:
    """The posterior of each proportion: Beta(a + successes, b + trials - successes).

    The four arguments broadcast. `prior=Pooled()` learns a and b from the batch instead, and each
    posterior is then a mixture over their draws. A NaN count adds no data. Counts that are not
    whole, or not between 0 and `trials`, set that problem's status.

    >>> post = beta_binomial(2, 2)
    >>> float(post.a), float(post.b), float(post.mean)
    (3.0, 1.0, 0.75)
    """
    named = {"successes": successes, "trials": trials, "a": a, "b": b}
    given = {name: as_numbers(value, name) for name, value in named.items()}
    batch = broadcast_batches({name: value.shape for name, value in given.items()})
    for name in ("a", "b"):
        if not is_traced(value := given[name]):
            value = np.asarray(value)
            if not np.all((value > 0) & np.isfinite(value)):
                raise ValueError(f"{name} must be finite and positive, not {value}")
    if prior is not None:
        if not (isinstance(prior, Pooled) and prior.coef):
            raise TypeError(f"prior must be bj.Pooled(), not {prior!r}; give a Beta as a= and b=")
        if any(is_traced(given[name]) or np.any(np.asarray(given[name]) != 1) for name in "ab"):
            raise ValueError("Pooled learns a and b, so leave them out")
    xp, dtype = namespace(given), working_dtype(dtype, given)
    successes, trials, a, b = (xp.broadcast_to(xp.asarray(v, dtype), batch) for v in given.values())
    counts = successes, trials
    successes, trials, status = screen_counts(*counts)
    valid = (a > 0) & (b > 0) & xp.isfinite(a + b)
    status = worst(status, verdict({Status.INVALID_PRIOR: ~valid}))
    stated = BetaMarginal(*(xp.where(valid, p, 1)[..., None] for p in (a, b)))
    post = BetaPosterior.of(status, successes, trials, stated, prior and LearntBeta())
    warn_flagged(post.status, examples=_examples(status, *counts))
    return post


def _examples(status: Array, successes: Array, trials: Array) -> dict[Status, str]:
    """The counts of the first problem with each status that they can cause."""
    if is_traced(status, successes, trials) or not np.any(status):
        return {}
    return {
        code: f"{float(np.ravel(successes)[i]):.10g} out of {float(np.ravel(trials)[i]):.10g}"
        for code in FROM_ROWS
        for i in np.flatnonzero(status == code)[:1]
    }
