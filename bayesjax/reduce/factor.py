"""A Gaussian problem of any length, reduced to k + 1 equivalent rows.

With R the upper-triangular factor of sqrt(W) [X y], R'R is all that the likelihood needs.
"""

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.linalg import invert_upper, qr, qr_triangle
from bayesjax.numerics.pytree import replace, struct
from bayesjax.reduce.rows import Rows, constant_columns, screen


@struct
class Factor:
    """R = [x y], kept in two parts so that many responses can share one `x`."""

    x: Array  # (k + 1, k)
    y: Array  # (k + 1,)
    constant: Array  # (k,): a column's value where it never varies, else NaN
    n: Array  # rows used
    count: Array  # rows used, less any discount
    log_weight: Array  # sum of log w
    valid: Array  # False once an infinite value or a negative weight has been seen


@jax.custom_jvp
def _rotate(A: Array) -> tuple[Array, Array]:
    return qr(A)


@_rotate.defjvp
def _rotate_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    Q, R = _rotate(*primals)
    dR = Q.T @ tangents[0]
    return (Q, R), ((tangents[0] - Q @ dR) @ invert_upper(R), dR)


@jax.custom_jvp
def _compress(X: Array, y: Array) -> tuple[Array, Array]:
    R = qr_triangle(jnp.column_stack([X, y]))
    return R[:, :-1], R[:, -1]


@_compress.defjvp
def _compress_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    # The tangent Q'dA is not triangular, but it gives R'R its true derivative, and unlike QR's own
    # it exists when R is singular, as it is with n <= k. `_rotate` keeps higher orders in step.
    with jax.default_matmul_precision("highest"):
        Q, R = _rotate(jnp.column_stack(primals))
        return (R[:, :-1], R[:, -1]), (Q.T @ tangents[0], tangents[1] @ Q)


def _compress_apart(X: Array, y: Array) -> tuple[Array, Array]:
    Q, U = qr(X)
    z = y @ Q
    return jnp.pad(U, ((0, 1), (0, 0))), jnp.append(z, jnp.linalg.norm(y - Q @ z))


def factorise(rows: Rows, like: Array, shared: bool = False) -> Factor:
    """Reduce one problem's rows, in the precision of `like`.

    `shared` keeps the work on `X` independent of the response, so that `vmap` does it once. It
    cannot leave out a row for a missing response, and marks such a problem as not valid. It has no
    derivative.
    """
    rows = rows.filled(like.dtype)
    response = rows.y - rows.offset
    if shared:
        rows = Rows(rows.X, None, rows.weights).filled(like.dtype)
    rows, used, valid = screen(rows)
    y = jnp.where(used, response, 0) if shared else rows.y - rows.offset
    finite = jnp.isfinite(y)
    y = jnp.where(finite, y, 0)
    n = used.sum(dtype=jnp.int32)
    constant = jax.lax.stop_gradient(constant_columns(rows.X, used))

    # Centring on a leading intercept is undone exactly in R's first row. It keeps the digits of
    # a predictor such as a timestamp.
    first = rows.X[:, 0]
    per_unit = jnp.where(jnp.abs(constant[0]) > 0, 1 / (constant[0] * n), 0)
    x_shift = jax.lax.stop_gradient(rows.X.sum(0) * per_unit).at[0].set(0)
    y_shift = jax.lax.stop_gradient(y.sum() * per_unit)
    weights = jnp.where(used, rows.weights, 1)
    root = jnp.sqrt(weights)
    short = max(rows.k + 1 - len(y), 0)
    x, z = (_compress_apart if shared else _compress)(
        jnp.pad((rows.X - jnp.outer(first, x_shift)) * root[:, None], ((0, short), (0, 0))),
        jnp.pad((y - first * y_shift) * root, (0, short)),
    )
    return Factor(
        x=x + jnp.outer(x[:, 0], x_shift),
        y=z + x[:, 0] * y_shift,
        constant=constant,
        n=n,
        count=n.astype(like.dtype),
        log_weight=jnp.log(weights).sum(),
        valid=valid & finite.all(),
    )


def merge(a: Factor, b: Factor) -> Factor:
    """The factor of both sets of rows."""
    x, y = _compress(jnp.concatenate([a.x, b.x]), jnp.concatenate([a.y, b.y]))
    both = jnp.where(a.constant == b.constant, a.constant, jnp.nan)
    constant = jnp.where(a.count == 0, b.constant, jnp.where(b.count == 0, a.constant, both))
    return Factor(
        x, y, constant, a.n + b.n, a.count + b.count, a.log_weight + b.log_weight, a.valid & b.valid
    )


def discounted(factor: Factor, discount: Array) -> Factor:
    """The factor whose likelihood is this one's raised to the power `discount`."""
    root = jnp.sqrt(discount)
    return replace(
        factor,
        x=root * factor.x,
        y=root * factor.y,
        count=discount * factor.count,
        log_weight=discount * factor.log_weight,
        valid=factor.valid & (discount >= 0) & (discount <= 1),
    )
