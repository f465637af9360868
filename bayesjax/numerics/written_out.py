"""Small matrices as lists of scalars. Under `vmap` an accelerator gives each problem one thread.

XLA fuses such arithmetic into one kernel if it ends in one array, which `packed` makes. The program
grows as k^3, so this suits only a few columns.
"""

import operator
from functools import reduce
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.numerics.arrays import Array

# The widest such matrix: 16 columns and a response.
MAX_SIZE = 17
Triangle = dict[tuple[int, int], Array]  # the elements (i, j) with i <= j


def elements(A: Array) -> Triangle:
    flat, k = jnp.unstack(A.ravel()), A.shape[1]
    return {(i, j): flat[i * k + j] for j in range(k) for i in range(j + 1)}


def dot(a: Any, b: Any) -> Array:
    return reduce(lax.add, map(lax.mul, a, b))


def row(U: Triangle, i: int, k: int) -> list[Array]:
    return [U[i, j] for j in range(i, k)]


def column(U: Triangle, j: int) -> list[Array]:
    return [U[i, j] for i in range(j + 1)]


def cholesky(A: Triangle, k: int) -> Triangle:
    U: Triangle = {}
    for i in range(k):
        for j in range(i, k):
            rest = A[i, j]
            if i:
                rest = lax.sub(rest, dot((U[m, i] for m in range(i)), (U[m, j] for m in range(i))))
            if i == j:
                U[i, i] = lax.sqrt(rest)
                scale = lax.reciprocal(U[i, i])
            else:
                U[i, j] = lax.mul(rest, scale)
    return U


def inverse(U: Triangle, k: int) -> Triangle:
    V: Triangle = {}
    for j in range(k):
        V[j, j] = lax.reciprocal(U[j, j])
        for i in range(j):
            V[i, j] = -lax.mul(dot(row(V, i, j), column(U, j)[i:]), V[j, j])
    return V


def matrix(U: Triangle, rows: int, columns: int) -> list[list[Array]]:
    zero = jnp.zeros_like(U[0, 0])
    return [[U.get((i, j), zero) for j in range(columns)] for i in range(rows)]


def packed(*parts: Any) -> list[Array]:
    """Scalars and nested lists of them, all of one type, as arrays that one kernel computes."""
    shapes = [np.shape(jax.tree.map(lambda _: 0, part)) for part in parts]
    flat = lax.optimization_barrier(lax.concatenate([a[None] for a in jax.tree.leaves(parts)], 0))
    ends = list(accumulate(reduce(operator.mul, shape, 1) for shape in shapes))
    return [a.reshape(shape) for a, shape in zip(jnp.split(flat, ends[:-1]), shapes, strict=True)]


def moments(weights: Array, columns: list[Array], tallied: list[Array]) -> tuple:
    """The total weight, the columns' means, their centred products, and the sums of `tallied`.

    It takes one pass, merging partial results pairwise (Chan, Golub and LeVeque, 1983). A column
    that never varies has its exact value as its mean, and products of exactly zero.
    """
    pairs = [(i, j) for j in range(len(columns)) for i in range(j + 1)]

    def combine(a: tuple, b: tuple) -> tuple:
        total = a[0] + b[0]
        share = b[0] / jnp.where(total > 0, total, 1)
        gaps = list(map(lax.sub, b[1], a[1]))
        moves = [lax.mul(gap, share) for gap in gaps]
        pulls = [lax.mul(move, a[0]) for move in moves]
        products = {
            (i, j): lax.add(lax.add(a[2][i, j], b[2][i, j]), lax.mul(gaps[i], pulls[j]))
            for i, j in pairs
        }
        return total, list(map(lax.add, a[1], moves)), products, list(map(lax.add, a[3], b[3]))

    rows = weights, columns, dict.fromkeys(pairs, jnp.zeros_like(weights)), tallied
    return lax.reduce(rows, jax.tree.map(lambda a: np.zeros((), a.dtype), rows), combine, (0,))
