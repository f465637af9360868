"""The coefficients' marginals and the status, for a batch of closed-form problems."""

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import spread
from bayesjax.engine.mapping import map_problems
from bayesjax.model.closed_form import ClosedForm, closed_form, judged, tolerance_of
from bayesjax.model.conjugate import ConjugatePrior, Jeffreys
from bayesjax.model.running import Running
from bayesjax.numerics.arrays import Array, Shape, compact, has_jax, namespace
from bayesjax.numerics.special import safe_sqrt
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.solve import Solved, solving
from bayesjax.results.marginals import StudentMarginal

Summary = tuple[Array, StudentMarginal, Running | None]  # the first is the status


def lengths(A: Array) -> Array:
    """Row norms, with a gradient of zero, not NaN, at a row of zeros."""
    return safe_sqrt(jnp.sum(A**2, axis=-1))


def student_marginal(post: ClosedForm, centre: Array, unit: Array, known: Array) -> StudentMarginal:
    xp = namespace(centre)

    def blanked(values: Array, *conditions: Array) -> Array:
        for condition in conditions:
            values = values if xp is np and condition.all() else xp.where(condition, values, np.nan)
        return values

    return StudentMarginal(
        loc=blanked(centre, known, post.has_centre[..., None]),
        unit=blanked(unit, known),
        scale=blanked(post.scale, post.has_spread)[..., None],
        df=post.df[..., None],
    )


def summary_of(post: ClosedForm, running: Running | None = None) -> Summary:
    found = post.solved
    return post.status, student_marginal(post, found.coef, found.unit, found.identified), running


def _summarise_one(factor: Factor, prior: ConjugatePrior) -> Summary:
    post = closed_form(factor, prior, full=prior.is_proper)
    running = Running.of(post, factor, prior.rows(factor), prior) if prior.is_proper else None
    return summary_of(post, running)


def summarise(factor: Factor, prior: ConjugatePrior, batch: Shape) -> Summary:
    dtype, k = factor.y.dtype, factor.x.shape[-1]
    if isinstance(prior, Jeffreys) and not has_jax(factor):
        # With no rows of a prior to make, a large batch needs no compiled program.
        factor = jax.tree.map(lambda a: compact(a, len(batch)), factor)
        rows, lifted = prior.rows(factor), (None,) * len(batch)
        given = factor.x, rows.x[lifted], tolerance_of(factor), factor.y, rows.y[lifted]
        if found := solving.by_kernel(batch, *given, dtype=dtype, full=False):
            with np.errstate(all="ignore"):
                post = judged(Solved(*found[0], *found[1]), factor, rows, prior)
            return spread(summary_of(post), batch, np)
    work = k * (k + 6 if prior.is_proper else 2)
    return map_problems(_summarise_one, batch, factor, prior, dtype=dtype, work=work)
