"""One problem's rows to the fields of its `Factor`, by a Gram matrix where that is safe, else QR.

Forming the Gram matrix squares the condition number. The trace of its inverse, at a unit diagonal,
says how far rounding can be magnified, and covers the response's column and so the residual.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.kernels import MAX_KERNEL_COLUMNS, frozen, suits_numpy
from bayesjax.engine.operation import Operation
from bayesjax.numerics import written_out as small
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import square_range
from bayesjax.numerics.linalg import cholesky, invert_upper, qr_triangle
from bayesjax.numerics.lowering import Like
from bayesjax.reduce import plain
from bayesjax.reduce.rows import Rows, constant_columns, is_level, screen, usable

# The relative error accepted in R'R, in any direction, where a precision can show one so small.
GRAM_TOLERANCE = 1e-11
# QR's error is near eps sqrt(size * trace), and a Gram matrix's eps * trace. Up to this trace for
# each column the two are within a factor of 6, so float32 can take the quick way too.
TRACE_A_COLUMN = 32


def _shapes(rows: Rows) -> tuple:
    k, dtype = rows.k, rows.X.dtype
    arrays = Like((k + 1, k), dtype), Like((k + 1,), dtype), Like((k,), dtype)
    return *arrays, Like((), np.int32), Like((), dtype), Like((), dtype), Like((), bool)


def tallies(rows: Rows, used: Array, valid: Array) -> tuple:
    """A `Factor`'s last four fields, from screened rows."""
    n = used.sum(dtype=jnp.int32)
    return n, n.astype(rows.X.dtype), jnp.log(jnp.where(used, rows.weights, 1)).sum(), valid


def _unshifted(R: Array, shift: Array) -> tuple[Array, Array]:
    R += jnp.outer(R[:, 0], shift)
    return R[:, :-1], R[:, -1]


def centred(A: Array, constant: Array, n: Array) -> tuple[Array, Array]:
    """Blanked columns less their means, as multiples of a leading intercept if there is one.

    That is undone exactly in R's first row. It keeps the digits of a predictor such as a timestamp.
    """
    shift = (A.sum(0) * jnp.where(is_level(constant[0]), 1 / (constant[0] * n), 0)).at[0].set(0)
    return A - jnp.outer(A[:, 0], shift), shift


def _prepared(rows: Rows) -> tuple[Array, Array, tuple]:
    """[X y] centred and weighted, the shift, and the `Factor`'s other fields."""
    rows, used, valid = screen(rows.filled(rows.X.dtype))
    constant = constant_columns(rows.X, used)
    A = jnp.column_stack([rows.X, rows.y - rows.offset])
    A, shift = centred(A, constant, used.sum(dtype=A.dtype))
    return A * jnp.sqrt(rows.weights)[:, None], shift, (constant, *tallies(rows, used, valid))


def _by_reflections(rows: Rows) -> tuple:
    A, shift, fields = _prepared(rows)
    R = qr_triangle(jnp.pad(A, ((0, max(A.shape[1] - len(A), 0)), (0, 0))))
    return *_unshifted(R, shift), *fields


def _limit(size: int, dtype: np.dtype) -> float:
    """On the trace."""
    return max(TRACE_A_COLUMN * size, GRAM_TOLERANCE / (8 * float(np.finfo(dtype).eps)))


def _by_elements(given: Rows) -> tuple[tuple, Array]:
    size, rows = given.k + 1, given.filled(given.X.dtype)
    X = jnp.unstack(rows.X, axis=1)
    used, broken = usable([*X, rows.y, rows.offset], rows.weights)
    columns = [jnp.where(used, c, 0) for c in (*X, rows.y - rows.offset)]
    logs = jnp.log(jnp.where(used, rows.weights, 1))
    total, means, gram, (n, broken, log_weight) = small.moments(
        jnp.where(used, rows.weights, 0),
        columns,
        [used.astype(np.int32), broken.astype(np.int32), logs],
    )
    # Variation too slight to square would pass for none, but only around so slight a mean.
    fixed = [
        (gram[j, j] == 0)
        & (total * means[j] ** 2 > square_range(total.dtype)[0] / np.finfo(total.dtype).eps)
        for j in range(size)
    ]
    constant = [jnp.where(fixed[j], means[j], jnp.inf) for j in range(size - 1)]
    # With a leading intercept the other columns stay centred, which R's first row then undoes.
    kept = [means[0], *(jnp.where(fixed[0], 0, mean) for mean in means[1:])]
    gram = {(i, j): value + total * kept[i] * kept[j] for (i, j), value in gram.items()}
    R = small.cholesky(gram, size)
    inverse, trace = small.inverse(R, size), 0
    for j in range(size):
        squares = small.dot(*[small.row(inverse, j, size)] * 2)
        # The second term is for the rounding of a mean that is far from zero.
        trace += gram[j, j] * squares + jnp.abs(means[j]) * jnp.sqrt(total * squares)
        R[0, j] = jnp.where(fixed[0], jnp.sqrt(total) * means[j] * jnp.sign(means[0]), R[0, j])
    full = small.matrix(R, size, size)
    x, y, constant, trace = small.packed(
        [r[:-1] for r in full], [r[-1] for r in full], constant, trace
    )
    return (x, y, constant, n, n.astype(x.dtype), log_weight, broken == 0), trace < _limit(
        size, x.dtype
    )


def _by_gram(given: Rows) -> tuple[tuple, Array]:
    n, k = given.X.shape
    if n <= k:
        return _by_reflections(given), jnp.array(True)
    if k < small.MAX_SIZE:
        return _by_elements(given)
    A, shift, fields = _prepared(given)
    gram = A.T @ A
    R = cholesky(gram)
    trace = jnp.sum(jnp.diagonal(gram)[:, None] * invert_upper(R) ** 2)
    return (*_unshifted(R, shift), *fields), trace < _limit(k + 1, R.dtype)


def run_kernel(rows: Rows, order: np.ndarray, starts: np.ndarray, out: tuple) -> None:
    """On flat rows, of which group g owns `order[starts[g]:starts[g + 1]]`."""
    from bayesjax.reduce.kernels.factor import factor_groups

    dtype = out[0].dtype
    columns = (np.empty(0) if c is None else c for c in (rows.y, rows.weights, rows.offset))
    data = frozen(rows.X, dtype), *(frozen(c, dtype) for c in columns), order
    factor_groups(data, starts, max(GRAM_TOLERANCE, float(np.finfo(dtype).eps) / 4), out)


def _kernel(run: Callable[..., None], out: tuple, stands: np.ndarray, rows: Rows) -> None:
    count, n = len(stands), rows.X.shape[1]
    flat = jax.tree.map(
        lambda a: np.broadcast_to(a, (count, *a.shape[1:])).reshape(count * n, *a.shape[2:]), rows
    )
    run(flat, np.empty(0, np.intp), n * np.arange(count + 1), out)


triangle = Operation(
    _shapes,
    careful=_by_reflections,
    quick=_by_gram,
    kernel=partial(_kernel, run_kernel),
    plain=partial(_kernel, plain.factor_groups),
    plain_suits=lambda count, rows: suits_numpy(count * rows.X.shape[-2], rows.k + 1),
    kernel_suits=lambda rows: rows.k <= MAX_KERNEL_COLUMNS,
    quick_on_cpu=False,
    complete_kernel=True,
)
