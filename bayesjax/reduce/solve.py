"""Least squares on a factor with a prior's rows, and all that a status needs to know of it."""

import operator
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.engine.kernels import MAX_KERNEL_COLUMNS, suits_numpy
from bayesjax.engine.operation import Operation
from bayesjax.numerics import least_squares as dense
from bayesjax.numerics import written_out as small
from bayesjax.numerics.arrays import Array, Scalar
from bayesjax.numerics.least_squares import Solution, square_range
from bayesjax.numerics.lowering import Like
from bayesjax.numerics.pytree import replace, struct
from bayesjax.reduce import plain
from bayesjax.storage.schema import saved_as


@saved_as("solved")
@struct
class Solved:
    """Always finite. The first three are empty unless the solution was asked for in full."""

    mix: Array  # (k, k): the columns of `Solution.root` where kept, and of its `null` elsewhere
    kept: Array  # (k,)
    lengths: Array
    unit: Array  # the lengths of the root's rows
    identified: Array
    rank: Array
    log_det: Array
    condition: Array
    extreme: Array  # whether a column is too long or short to be squared with all its digits
    # The rest depends on the response.
    coef: Array
    rss: Array
    total: Array  # |y|^2
    terms: Array  # the size of what cancels to leave the residual
    finite: Array

    @property
    def root(self) -> Array:
        return jnp.where(self.kept[None], self.mix, 0)

    def solution(self, tolerance: Array) -> Solution:
        null = jax.lax.stop_gradient(jnp.where(self.kept[None], 0, self.mix))
        slack = tolerance * jnp.linalg.norm(self.lengths[:, None] * null, axis=0)
        return Solution(self.coef, self.root, self.rss, self.log_det, null, slack, self.lengths)


def _shapes(x: Like, *_: Any, full: bool) -> tuple:
    k, dtype = x.shape[1], x.dtype
    own, number, flag = k * full, Like((), dtype), Like((), bool)
    optional = Like((own, own), dtype), Like((own,), bool), Like((own,), dtype)
    design = *optional, Like((k,), dtype), Like((k,), bool), number, number, number, flag
    return design, (Like((k,), dtype), number, number, number, flag)


def stack(x: Array, px: Array, y: Array, py: Array) -> tuple[Array, Array, Array]:
    """The prior's rows over the data's, and whether they are small enough to square."""
    X, y = jnp.concatenate([px, x]), jnp.concatenate([py, y])
    x_fits, y_fits = jnp.isfinite(jnp.sum(X**2)), jnp.isfinite(jnp.sum(y**2))
    return jnp.where(x_fits, X, 0), jnp.where(y_fits, y, 0), x_fits & y_fits


def _described(found: Solution, X: Array, y: Array, finite: Array, full: bool) -> tuple:
    own, extreme = len(found.coef) * full, dense.beyond_squares(X)
    kept = jnp.diagonal(found.root) != 0
    optional = (found.root + found.null)[:own, :own], kept[:own], found.lengths[:own]
    unit, total = jnp.linalg.norm(found.root, axis=1), jnp.sum(y**2)
    terms = jnp.sqrt(jnp.sum((found.lengths * found.coef) ** 2) + total)
    design = unit, found.identified, found.rank, found.log_det, found.condition, extreme
    return (*optional, *design), (found.coef, found.rss, total, terms, finite)


def _carefully(x: Array, px: Array, tolerance: Array, y: Array, py: Array, full: bool) -> tuple:
    X, y, finite = stack(x, px, y, py)
    found = dense.least_squares(X, y, tolerance, len(px) == 0)
    return _described(found, X, y, finite, full)


def _by_elements(x: Array, tolerance: Array, y: Array, full: bool) -> tuple:
    k, U, (low, high) = x.shape[1], small.elements(x), square_range(x.dtype)
    V, own = small.inverse(U, k), k * full
    norms = [small.dot(*[small.column(U, j)] * 2) for j in range(k)]
    squares = [small.dot(*[small.row(V, i, k)] * 2) for i in range(k)]
    condition = jnp.sqrt(small.dot(norms, squares))
    in_range = reduce(operator.and_, [(norm > low) & (norm < high) for norm in norms])
    lengths, unit = (list(map(jnp.sqrt, each)) for each in (norms, squares))
    log_det = sum(jnp.log(jnp.abs(U[j, j])) for j in range(k))
    mix, lengths, unit = (small.packed(a)[0] for a in (small.matrix(V, k, k), lengths, unit))
    z = jnp.unstack(y)
    total = small.dot(z, z)
    finite = jnp.isfinite(total)
    each = [small.dot(small.row(V, i, k), z[i:k]) for i in range(k)]
    terms = jnp.sqrt(small.dot(norms, [c * c for c in each]) + total)
    coef, *numbers = (
        jnp.where(finite, a, 0) for a in (small.packed(each)[0], z[k] ** 2, total, terms)
    )
    every, rank = jnp.ones(k, bool), jnp.asarray(k, x.dtype)
    design = (
        mix[:own, :own],
        every[:own],
        lengths[:own],
        unit,
        every,
        rank,
        log_det,
        condition,
        ~every[0],
    )
    return (design, (coef, *numbers, finite)), in_range & (tolerance * condition < 0.5)


def _quickly(x: Array, px: Array, tolerance: Array, y: Array, py: Array, full: bool) -> tuple:
    if len(px) == 0 and x.shape[1] <= small.MAX_SIZE:
        return _by_elements(x, tolerance, y, full)
    X, y, finite = stack(x, px, y, py)
    found = dense.with_full_rank(X, y, len(px) == 0)
    design, response = _described(found, X, y, finite, full)
    return (design, response), (tolerance * found.condition < 0.5) & ~design[-1]


def _kernel(out: tuple, stands: np.ndarray, *given: np.ndarray, full: bool) -> None:
    from bayesjax.reduce.kernels.solve import solve_flat

    solve_flat(out, stands, given, _limits(given[0].dtype))


def _plain(out: tuple, stands: np.ndarray, *given: np.ndarray, full: bool) -> None:
    assert not (full or given[1].size)
    plain.solve_flat(out, stands, given, _limits(given[0].dtype))


def _limits(dtype: np.dtype) -> tuple[float, float, float]:
    return *square_range(dtype), float(np.finfo(dtype).max)


solving = Operation(
    _shapes,
    careful=_carefully,
    quick=_quickly,
    kernel=_kernel,
    kernel_suits=lambda x, *_: x.shape[-1] <= MAX_KERNEL_COLUMNS,
    plain=_plain,
    plain_suits=lambda count, x, *_: suits_numpy(count * x.shape[-2], x.shape[-2]),
    common=3,
    quick_on_cpu=False,
)


@partial(jax.custom_jvp, nondiff_argnums=(5,))
def solve(
    x: Float[Array, "r k"],
    y: Float[Array, "r"],
    px: Float[Array, "p k"],
    py: Float[Array, "p"],
    tolerance: Scalar,
    full: bool,
) -> Solved:
    """Minimise |y - x b|^2 + |py - px b|^2, for an upper-triangular `x` of shape (k + 1, k)."""
    design, response = solving(x, px, tolerance, y, py, full=full)
    return Solved(*design, *response)


@solve.defjvp
def _solve_jvp(full: bool, primals: tuple, tangents: tuple) -> tuple[Solved, Solved]:
    out = solve(*primals, True)
    both = out, _slopes(out, primals[:4], tangents[:4])
    if full:
        return both
    first, second = (
        replace(s, mix=s.mix[:0, :0], kept=s.kept[:0], lengths=s.lengths[:0]) for s in both
    )
    return first, second


@jax.custom_jvp
def solution_of(x: Array, y: Array, px: Array, py: Array, found: Solved) -> Solved:
    """`found`, which was reached in another way, with the derivative of `solve`."""
    return found


@solution_of.defjvp
def _solution_of_jvp(primals: tuple, tangents: tuple) -> tuple[Solved, Solved]:
    out = solution_of(*primals)
    return out, _slopes(out, primals[:4], tangents[:4])


def _slopes(out: Solved, primals: tuple, tangents: tuple) -> Solved:
    def both(x: Array, y: Array, px: Array, py: Array) -> list[Array]:
        return [jnp.where(out.finite, jnp.concatenate(pair), 0) for pair in ((px, x), (py, y))]

    coef, root, rss, log_det = dense.slopes(out.coef, out.root, *both(*primals), *both(*tangents))
    unit = jnp.sum(out.root * root, axis=1) / jnp.where(out.unit > 0, out.unit, 1)
    still = jax.tree.map(
        lambda a: jnp.zeros_like(a) if a.dtype != bool else np.zeros(a.shape, jax.dtypes.float0),
        out,
    )
    return replace(still, mix=root, unit=unit, coef=coef, rss=rss, log_det=log_det)
