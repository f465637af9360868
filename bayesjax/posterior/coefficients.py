"""The coefficients' marginals and the status, for a batch of closed-form problems."""

import math

import jax.numpy as jnp
import numpy as np

from bayesjax import kernels
from bayesjax.engine.axes import flat_take, spread
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.threads import run_slices, slices
from bayesjax.model.closed_form import ClosedForm, closed_form
from bayesjax.model.conjugate import ConjugatePrior, Jeffreys
from bayesjax.numerics.arrays import Array, Shape, compact, has_jax
from bayesjax.numerics.special import safe_sqrt
from bayesjax.posterior.marginals import StudentMarginal
from bayesjax.reduce.factor import Factor

# Below this many problems the kernel saves less than it takes to load.
MIN_KERNEL_PROBLEMS = 2**11
KERNEL_SLICE = 2**14


def lengths(A: Array) -> Array:
    """Row norms, with a gradient of zero, not NaN, at a row of zeros."""
    return safe_sqrt(jnp.sum(A**2, axis=-1))


def student_marginal(post: ClosedForm, centre: Array, unit: Array, known: Array) -> StudentMarginal:
    return StudentMarginal(
        loc=jnp.where(known & post.has_centre, centre, jnp.nan),
        unit=jnp.where(known, unit, jnp.nan),
        scale=jnp.where(post.has_spread, post.scale, jnp.nan)[None],
        df=post.df[None],
    )


def _summarise_one(factor: Factor, prior: ConjugatePrior) -> tuple[StudentMarginal, Array]:
    post = closed_form(factor, prior)
    found = post.solution
    return student_marginal(post, found.coef, lengths(found.root), found.identified), post.status


def summarise(factor: Factor, prior: ConjugatePrior, batch: Shape) -> tuple[StudentMarginal, Array]:
    dtype, count, k = factor.y.dtype, math.prod(batch), factor.x.shape[-1]
    plain = isinstance(prior, Jeffreys) and dtype == np.float64 and not has_jax(factor)
    many = plain and count >= MIN_KERNEL_PROBLEMS
    if not (many and kernels.worthwhile(max(count * (k + 1), int(factor.n.sum())) * (k + 1))):
        return map_problems(_summarise_one, batch, factor, prior, dtype=dtype, work=2 * k)

    from bayesjax.kernels.solve import solve_flat

    def flat(leaf: np.ndarray) -> np.ndarray:
        small = compact(leaf, len(batch))
        once = math.prod(small.shape[: len(batch)]) == 1
        return (small if once else leaf).reshape(-1, *leaf.shape[len(batch) :])

    x, y, df = flat(factor.x), factor.y.reshape(count, k + 1), flat(factor.count) - k
    coef, unit = np.empty((count, k)), np.empty((len(x), k))
    scale, clear = np.empty(count), np.empty(count, bool)

    def work(part: slice) -> None:
        design, free = (part if len(a) > 1 else slice(1) for a in (x, df))
        inputs = (kernels.frozen(a) for a in (x[design], y[part], df[free]))
        solve_flat(*inputs, (coef[part], unit[design], scale[part], clear[part]))

    run_slices(work, slices(count, KERNEL_SLICE))
    status = np.zeros(count, np.int32)
    rest = np.flatnonzero(~(clear & flat(factor.valid)))
    if len(rest):
        doubtful = flat_take(factor, batch, rest)
        found, status[rest] = map_problems(_summarise_one, rest.shape, doubtful, prior, dtype=dtype)
        coef[rest], scale[rest] = found.loc, found.scale[:, 0]
        unit[rest if len(unit) > 1 else [0] * len(rest)] = found.unit
        df[rest if len(df) > 1 else [0] * len(rest)] = found.df[:, 0]

    def shaped(leaf: np.ndarray) -> np.ndarray:
        return leaf.reshape((batch if len(leaf) > 1 else (1,) * len(batch)) + leaf.shape[1:])

    marginal = StudentMarginal(*map(shaped, (coef, unit, scale[:, None], df[:, None])))
    return spread(marginal, batch, np), status.reshape(batch)
