"""What a posterior under a proper conjugate prior keeps, so that one more row costs O(k^2).

The root of the covariance takes the row by Carlson's triangular update. It is solved afresh from
the factor every so often, and whenever a row is so surprising that the update would lose digits.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.operation import Operation
from bayesjax.model.closed_form import ClosedForm, closed_form, evidence_of, judged, tolerance_of
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import square_range
from bayesjax.numerics.lowering import Like
from bayesjax.numerics.pytree import replace, struct
from bayesjax.priors.rows import ConjugatePrior, PriorRows
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.solve import Solved, solution_of
from bayesjax.storage.schema import saved_as

# Updates between fresh solutions, or k if that is more: few enough that their rounding stays in the
# last digits, and enough that the O(k^3) solution costs O(k^2) for each.
REFRESH = 32
# An update's error is near eps sqrt(1 + leverage).
MAX_LEVERAGE = 2.0**10


@saved_as("running")
@struct
class Running:
    solved: Solved
    prior: PriorRows  # without `x` and `y`
    age: Array  # updates since a fresh solution was last due
    log_evidence: Array

    @staticmethod
    def of(post: ClosedForm, factor: Factor, rows: PriorRows, prior: ConjugatePrior) -> "Running":
        evidence = evidence_of(post, factor, rows, prior)
        return Running(post.solved, replace(rows, x=None, y=None), jnp.int32(0), evidence)


def _with_row(old: tuple, x: Array, y: Array) -> tuple[tuple, Array]:
    root, lengths, coef, before = old
    along = x @ root
    totals = 1 + jnp.cumsum(along**2)
    earlier, total = jnp.append(1, totals[:-1]), totals[-1]
    gains = jnp.cumsum(root * along[None], axis=1)
    passed = jnp.pad(gains[:, :-1], ((0, 0), (1, 0)))
    root = (root - passed * (along / earlier)[None]) * jnp.sqrt(earlier / totals)[None]
    error = y - x @ coef
    coef += gains[:, -1] * (error / total)
    lengths, unit = jnp.sqrt(lengths**2 + x**2), jnp.linalg.norm(root, axis=1)
    sums = before + jnp.stack([jnp.log(total) / 2, error**2 / total, y**2])
    sizes = jnp.stack([jnp.sum((lengths * unit) ** 2), jnp.sum((lengths * coef) ** 2) + sums[2]])
    return (root, lengths, unit, coef, jnp.append(sums, jnp.sqrt(sizes))), total < MAX_LEVERAGE


def _kernel(out: tuple, stands: np.ndarray, old: tuple, x: np.ndarray, y: np.ndarray) -> None:
    from bayesjax.reduce.kernels.solve import add_row

    old, given = jax.tree.map(
        lambda a: a if len(a) == len(stands) else np.repeat(a, len(stands), 0), (old, (x, y))
    )
    add_row(out[0], out[1], old, given, MAX_LEVERAGE)


def _row_shapes(old: tuple, x: Like, y: Like) -> tuple:
    return (old[0], x, x, x, Like((5,), x.dtype)), Like((), bool)


_adding = Operation(_row_shapes, careful=_with_row, kernel=_kernel, complete_kernel=True)


def _afresh(quick: Solved, stands: Array, factor: Factor, prior: ConjugatePrior) -> Solved:
    return closed_form(factor, prior).solved


_checked = Operation(
    lambda quick, *_: quick, careful=_afresh, quick=lambda quick, stands, *_: (quick, stands)
)


def advanced(
    old: Running, factor: Factor, prior: ConjugatePrior, row: Factor
) -> tuple[ClosedForm, Running]:
    """After one `row`, which `factor` already holds."""
    fixed: Any = jax.lax.stop_gradient((old.solved, row.x[0], row.y[0], factor, prior))
    before, x, y = fixed[:3]
    sums = jnp.stack([before.log_det, before.rss, before.total])
    (mix, lengths, unit, coef, sums), mild = _adding(
        (before.mix, before.lengths, before.coef, sums), x, y
    )
    numbers = dict(zip(("log_det", "rss", "total", "condition", "terms"), sums, strict=True))
    quick = replace(before, mix=mix, lengths=lengths, unit=unit, coef=coef, **numbers)
    age = (old.age + 1) % max(REFRESH, len(x))
    sound = (before.rank == len(x)) & before.finite & ~before.extreme
    in_range = jnp.sum(lengths**2) + quick.total < square_range(x.dtype)[1]
    clear = tolerance_of(factor) * quick.condition < 0.5
    solved = _checked(quick, mild & sound & in_range & clear & (age > 0), *fixed[3:])
    rows = prior.rows(factor)  # for the derivative alone
    solved = solution_of(factor.x, factor.y, rows.x, rows.y, solved)
    post = judged(solved, factor, old.prior, prior)
    return post, replace(Running.of(post, factor, old.prior, prior), age=age)
