"""A Gaussian problem of any length, reduced to k + 1 equivalent rows.

With R the upper-triangular factor of sqrt(W) [X y], R'R is all that the likelihood needs.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import rounding
from bayesjax.numerics.linalg import precisely, qr
from bayesjax.numerics.pytree import replace, struct
from bayesjax.reduce.rows import Rows, constant_columns, screen
from bayesjax.reduce.solve import solve
from bayesjax.reduce.triangle import centred, tallies, triangle
from bayesjax.storage.schema import saved_as


@saved_as("factor")
@struct
class Factor:
    """R = [x y], kept in two parts so that many responses can share one `x`."""

    x: Array  # (k + 1, k)
    y: Array  # (k + 1,)
    constant: Array  # (k,): a column's value where it never varies, else infinite
    n: Array  # rows used
    count: Array  # rows used, less any discount
    log_weight: Array  # sum of log w
    valid: Array  # False once an infinite value or a negative weight has been seen


def as_factor(rows: Rows) -> Factor:
    """The weighted rows as they are: enough for merging, though they are no triangle."""
    rows, used, valid = screen(rows.filled(rows.X.dtype))
    root = jnp.where(used, jnp.sqrt(jnp.where(used, rows.weights, 1)), 0)
    constant = constant_columns(rows.X, used)
    x, y = rows.X * root[:, None], (rows.y - rows.offset) * root
    return Factor(x, y, constant, *tallies(rows, used, valid))


@jax.custom_jvp
def _first_order(value: Array, higher: Array) -> Array:
    """`value`, whose own derivative is NaN unless `higher`."""
    return value


_first_order.defjvps(lambda d, _, value, higher: d * jnp.where(higher, 1, jnp.nan), None)


def slope(
    R: Float[Array, "r r"], n: Array, A: Float[Array, "n r"], dA: Float[Array, "n r"]
) -> Float[Array, "r r"]:
    """A tangent for the factor `R` of the rows `A`, of which `n` count: Q'dA, where A = QR.

    It is not triangular, but it gives R'R its true derivative, and unlike QR's own it exists when R
    is singular, as it is with n <= k. No derivative passes through the factorisation.
    """
    size, fixed = len(R), jax.lax.stop_gradient
    zeros = jnp.zeros((size + 1,), R.dtype)
    tolerance = rounding(n, size, R.dtype)
    found = solve(jnp.pad(R, ((0, 1), (0, 0))), zeros, R[:0], zeros[:0], tolerance, True)
    turn = precisely(jnp.where(found.finite, R, 0), found.root)
    # At full rank the turn is the identity, and its rounding would be magnified.
    turn += fixed(jnp.where(found.rank == size, jnp.eye(size, dtype=R.dtype) - turn, 0))
    # Where a change can raise the rank, no factor has a second derivative.
    back = _first_order(precisely(turn, found.root.T), found.rank >= jnp.minimum(n, size))
    return precisely(back, precisely(jnp.where(found.finite, A, 0).T, dA))


def joined(factor: Factor) -> Array:
    return jnp.column_stack([factor.x, factor.y])


def factorise(rows: Rows, like: Array) -> Factor:
    """Reduce one problem's rows, in the precision of `like`."""
    return _factorise(jax.tree.map(lambda a: a.astype(like.dtype), rows))


@jax.custom_jvp
def _factorise(rows: Rows) -> Factor:
    return Factor(*triangle(rows))


@_factorise.defjvp
def _factorise_jvp(primals: tuple, tangents: tuple) -> tuple[Factor, Factor]:
    out = _factorise(*primals)
    plain, moved = jax.jvp(as_factor, primals, tangents)
    dR = slope(joined(out), out.n, joined(plain), joined(moved))
    return out, replace(moved, x=dR[:, :-1], y=dR[:, -1])


def factorise_shared(rows: Rows, like: Array) -> Factor:
    """`factorise`, with the work on `X` independent of the response, so that `vmap` does it once.

    It cannot leave out a row for a missing response, and marks such a problem as not valid. It has
    no derivative.
    """
    rows = rows.filled(like.dtype)
    design, used, valid = screen(Rows(rows.X, None, rows.weights).filled(like.dtype))
    y = jnp.where(used, rows.y - rows.offset, 0)
    finite = jnp.isfinite(y)
    constant, n = constant_columns(design.X, used), used.sum(dtype=y.dtype)
    X, shift = centred(design.X, constant, n)
    first = design.X[:, 0]
    y, level = centred(jnp.column_stack([first, jnp.where(finite, y, 0)]), constant, n)
    root, short = jnp.sqrt(design.weights), max(rows.k + 1 - len(y), 0)
    Q, U = qr(jnp.pad(X * root[:, None], ((0, short), (0, 0))))
    y = jnp.pad(y[:, 1] * root, (0, short))
    x, z = jnp.pad(U, ((0, 1), (0, 0))), y @ Q
    z = jnp.append(z, jnp.linalg.norm(y - Q @ z)) + x[:, 0] * level[1]
    counts = tallies(design, used, valid & finite.all())
    return Factor(x + jnp.outer(x[:, 0], shift), z, constant, *counts)
