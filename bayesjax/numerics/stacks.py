"""Many small matrices at once, as nested lists whose entries are arrays that broadcast.

Arithmetic on those fuses and runs along their last axis, which on a CPU is several times quicker
than any array with matrix axes. None is an entry of zero. The program grows as the size cubed.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array

Matrix = list[list[Any]]
FEW = 4  # beyond which the products and inverses that are differentiated take too long to compile
MAX_SIZE = 8  # beyond which a library's routines are worth their cost for each matrix


def entries(A: Array) -> Matrix:
    """Of an array with the matrix axes first."""
    return [list(jnp.unstack(row)) for row in jnp.unstack(A)]


def upper(A: Array) -> Matrix:
    return [[a if j >= i else None for j, a in enumerate(row)] for i, row in enumerate(entries(A))]


def stacked(A: Matrix) -> Array:
    shape = jnp.broadcast_shapes(*(a.shape for a in jax.tree.leaves(A)))
    zero = jnp.zeros(shape, jax.tree.leaves(A)[0].dtype)
    return jnp.stack([jnp.stack([zero if a is None else zero + a for a in row]) for row in A])


def indexed(A: Any, index: Any) -> Any:
    return jax.tree.map(lambda a: a[index], A)


def scaled(A: Any, factor: Array) -> Any:
    return jax.tree.map(lambda a: a * factor, A)


def total(values: Iterable[Any]) -> Any:
    present = [a for a in values if a is not None]
    return reduce(operator.add, present) if present else None


def dot(a: Iterable[Any], b: Iterable[Any]) -> Any:
    return total(x * y for x, y in zip(a, b, strict=True) if x is not None and y is not None)


def transposed(A: Matrix) -> Matrix:
    return list(map(list, zip(*A, strict=True)))


def times(A: Matrix, x: Sequence[Any]) -> list[Any]:
    return [dot(row, x) for row in A]


def product(A: Matrix, B: Matrix) -> Matrix:
    if len(B) > FEW:
        return entries(jnp.einsum("ab...,bc...->ac...", stacked(A), stacked(B)))
    return [times(transposed(B), row) for row in A]


def squared(A: Matrix, ridge: Any = None) -> Matrix:
    """A A', plus a multiple of the identity."""
    found: Matrix = [[None] * len(A) for _ in A]
    for i, row in enumerate(A):
        for j in range(i + 1):
            found[i][j] = found[j][i] = total([dot(row, A[j]), ridge if i == j else None])
    return found


def _less(a: Any, b: Any) -> Any:
    return total([a, None if b is None else -b])


def upper_rows(A: Matrix) -> tuple[Matrix, list[Array]]:
    """For A = [S B] with S = U'U: [U U^-T B], and the reciprocals of U's diagonal."""
    rows: Matrix = []
    scales = []
    for i, row in enumerate(A):
        above = [earlier[i] for earlier in rows]
        rest = [
            _less(a, dot(above, [earlier[j] for earlier in rows])) for j, a in enumerate(row[i:], i)
        ]
        scales.append(jax.lax.rsqrt(rest[0]))
        rows.append([None] * i + scaled(rest, scales[-1]))
    return rows, scales


def substituted(U: Matrix, scales: Sequence[Array], x: Sequence[Any]) -> list[Any]:
    """U^-1 x, given the reciprocals of U's diagonal."""
    found: list[Any] = []
    for i in reversed(range(len(x))):
        found.insert(0, scaled(_less(x[i], dot(U[i][i + 1 : len(x)], found)), scales[i]))
    return found


def inverted(U: Matrix, scales: Sequence[Array] | None = None) -> Matrix:
    """Of an upper-triangular matrix."""
    scales = [1 / own for own in diagonal(U)] if scales is None else scales
    units = ([1.0 if i == j else None for i in range(len(U))] for j in range(len(U)))
    return transposed([substituted(U, scales, unit) for unit in units])


def inverse_root(A: Matrix) -> Matrix:
    """The upper-triangular V with V V' the inverse of A."""
    if len(A) <= FEW:
        return inverted(*upper_rows(A))
    whole, size = stacked(A), len(A)
    index = jnp.arange(size).reshape(size, *[1] * (whole.ndim - 2))

    def eliminate(state: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], Array]:
        """What is left of A, and of the identity beside it."""
        scale = jax.lax.rsqrt(state[0][i, i])[None]
        rows = [part[i] * scale for part in state]
        below = jnp.where(index > i, rows[0], 0)[:, None]
        return (state[0] - below * rows[0][None], state[1] - below * rows[1][None]), rows[1]

    identity = jnp.broadcast_to((index[:, None] == index[None]).astype(whole.dtype), whole.shape)
    return upper(jax.lax.scan(eliminate, (whole, identity), jnp.arange(size))[1].swapaxes(0, 1))


def plus(A: Matrix, B: Matrix) -> Matrix:
    return [list(map(total, zip(a, b, strict=True))) for a, b in zip(A, B, strict=True)]


def diagonal(A: Matrix) -> list[Any]:
    return [row[i] for i, row in enumerate(A)]


def log_product(values: Sequence[Array]) -> Any:
    """With one logarithm for each few, whose product is still within range."""
    few = (values[start : start + 4] for start in range(0, len(values), 4))
    return sum(jnp.log(reduce(operator.mul, each)) for each in few)
