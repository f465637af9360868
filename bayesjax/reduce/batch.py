"""Turn a batch of rows into factors: dense or in groups, with designs of their own or shared."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesjax.engine import kernels
from bayesjax.engine.axes import flat_part, flat_take, put, spread
from bayesjax.engine.kernels import MAX_KERNEL_COLUMNS
from bayesjax.engine.mapping import in_step, map_problems
from bayesjax.engine.progress import showing_progress
from bayesjax.engine.ragged import Membership, assemble
from bayesjax.engine.tiles import kernel_tiles, run_tiles
from bayesjax.numerics.arrays import Shape, compact, has_jax, is_traced
from bayesjax.numerics.pytree import replace
from bayesjax.reduce import plain
from bayesjax.reduce.factor import Factor, factorise, factorise_shared
from bayesjax.reduce.merging import merge
from bayesjax.reduce.rows import Rows
from bayesjax.reduce.triangle import run_kernel, triangle

LABEL = "Reading rows"
# With fewer responses to a design, factorising it once for them saves less than it costs.
MIN_SHARING = 4


@showing_progress(LABEL)
def reduce_rows(rows: Rows, batch: Shape, dtype: np.dtype) -> Factor:
    """The factor of each problem in a dense batch."""
    rows = jax.tree.map(lambda leaf: compact(leaf, len(batch)), rows)
    count, (n, k) = math.prod(batch), rows.X.shape[-2:]
    designs = math.prod(np.broadcast_shapes(rows.X.shape[:-2], np.shape(rows.weights)[:-1]))
    if has_jax(rows):
        if count < MIN_SHARING * max(designs, 1):
            return _map(factorise, rows, batch, dtype)
        if is_traced(rows):
            return _traced_shared(rows, batch, dtype)
        shared = _map(factorise_shared, rows, batch, dtype)
        return shared if shared.valid.all() else _map(factorise, rows, batch, dtype)
    if designs > 1 or count <= 1 or n <= k:
        return _reduce_each(rows, batch, dtype)
    fast = (_use_numpy(count * n, k) or _use_kernel(count * n, k)) and dtype == np.float64
    factor = _project(rows, batch) if fast else _map(factorise_shared, rows, batch, dtype)
    gaps = np.flatnonzero(~factor.valid)
    if len(gaps) == 0:
        return factor
    return put(factor, batch, gaps, _reduce_each(flat_take(rows, batch, gaps), gaps.shape, dtype))


def reduce_groups(rows: Rows, groups: Membership, dtype: np.dtype) -> Factor:
    """The factor of each group, from flat rows in any order."""
    if groups.count == 0:
        return _reduce_each(jax.tree.map(lambda a: a[None][:0], rows), (0,), dtype)
    in_numpy = _use_numpy(len(rows.y), rows.k)
    if not (in_numpy or _use_kernel(len(rows.y), rows.k)):
        parts = (
            (p.groups, _reduce_each(jax.tree.map(p.gather, rows), p.groups.shape, dtype))
            for p in groups.pieces()
        )
        return assemble(groups.count, parts)

    if in_numpy:
        (order, starts), run = groups.in_order(), plain.factor_groups
        order, starts = order[starts[0] :], np.append(starts, len(order)) - starts[0]
    else:
        from bayesjax.reduce.kernels.factor import sort_rows

        order, run = np.empty(len(groups.codes), np.intp), run_kernel
        starts = sort_rows(groups.codes, groups.count, order)
    rows = jax.tree.map(lambda a: kernels.frozen(a, dtype), rows)
    out = tuple(np.empty((groups.count, *a.shape), a.dtype) for a in triangle.shapes(rows))
    # Cut by rows, not by groups, so that one huge group does not leave the other threads idle.
    cuts = [tile.start for tile in kernel_tiles(int(starts[-1]), rows.X.itemsize * (rows.k + 2))]
    edges = np.unique([0, *np.searchsorted(starts, cuts), groups.count]).tolist()

    def work(tile: slice) -> None:
        run(rows, order, starts[tile.start : tile.stop + 1], tuple(a[tile] for a in out))

    run_tiles(work, list(map(slice, edges, edges[1:])), LABEL)
    return Factor(*out)


def merge_groups(old: Factor, new: Factor, where: np.ndarray, count: int) -> Factor:
    """`count` factors: those of `old` and then empty ones, with `new` added at `where`."""
    whole = jax.tree.map(lambda a: np.zeros((count, *a.shape[1:]), a.dtype), old)
    whole.valid[:] = True
    for into, values in zip(jax.tree.leaves(whole), jax.tree.leaves(old), strict=True):
        into[: len(values)] = values
    k = new.x.shape[-1]
    if not _use_kernel(len(where) * (k + 1), k):
        some = flat_take(whole, (count,), where), new, np.ones(1), None
        merged = map_problems(merge, where.shape, *some, dtype=new.x.dtype)[0]
        return put(whole, (count,), where, merged)
    from bayesjax.reduce.kernels.merge import merge_factors

    def work(tile: slice) -> None:
        piece = tuple(np.ascontiguousarray(a[tile]) for a in jax.tree.leaves(new))
        merge_factors(tuple(jax.tree.leaves(whole)), where[tile].astype(np.intp), piece)

    run_tiles(work, kernel_tiles(len(where), 2 * new.x[0].nbytes))
    return whole


def _use_numpy(num_rows: int, k: int) -> bool:
    return kernels.suits_numpy(num_rows, k + 1)


def _use_kernel(num_rows: int, k: int) -> bool:
    return kernels.on_cpu() and k <= MAX_KERNEL_COLUMNS and kernels.worthwhile(num_rows * (k + 1))


def _map(fn: Any, rows: Rows, batch: Shape, dtype: np.dtype) -> Factor:
    like = np.zeros((1,) * len(batch), dtype)
    return map_problems(fn, batch, rows, like, dtype=dtype, label=LABEL)


def _reduce_each(rows: Rows, batch: Shape, dtype: np.dtype) -> Factor:
    return Factor(*triangle.over(batch, rows, dtype=dtype, label=LABEL))


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _traced_shared(rows: Rows, batch: Shape, dtype: np.dtype) -> Factor:
    """A missing response gives its problem a design of its own, so sharing no longer holds."""
    shared = _map(factorise_shared, rows, batch, dtype)
    apart = partial(_map, factorise, rows, batch, dtype)
    return in_step(jax.lax.cond(shared.valid.all(), lambda: shared, apart))


@_traced_shared.defjvp
def _traced_shared_jvp(batch: Shape, dtype: np.dtype, primals: tuple, tangents: tuple) -> tuple:
    # A singular design's factor has a derivative only together with each response's column.
    factor, slopes = jax.jvp(lambda rows: _map(factorise, rows, batch, dtype), primals, tangents)
    return in_step(factor), slopes


def _project(rows: Rows, batch: Shape) -> Factor:
    """One design, factorised once, and many responses. One with a gap is marked as not valid."""
    count, (n, k) = math.prod(batch), rows.X.shape[-2:]
    if _use_numpy(count * n, k):
        panel, project = 1, plain.project
    else:
        from bayesjax.reduce.kernels import project as compiled

        panel, project = compiled.PANEL, compiled.project
    X = rows.X.reshape(n, k).astype(np.float64)
    weights = np.ones(n) if rows.weights is None else rows.weights.reshape(n).astype(np.float64)
    used = ~np.isnan(X).any(1) & ~np.isnan(weights) & (weights != 0)
    X, weights = X[used], weights[used]
    if len(X) <= k or not (np.isfinite(X).all() and np.all((weights > 0) & (weights < np.inf))):
        return _reduce_each(rows, batch, np.dtype(np.float64))
    constant = np.where((X[0] == X).all(0), X[0], np.inf)
    centred = constant[0] == 1
    shift = np.append(0, X[0, 1:]) * centred
    root = np.sqrt(weights)
    Q, U = np.linalg.qr((X - shift) * root[:, None])
    U[0] += U[0, 0] * shift
    basis = np.ascontiguousarray(np.pad(Q.T * root, ((0, -k % panel), (0, 0))))
    y = np.empty((count, k + 1))

    def work(part: slice) -> None:
        Y = flat_part(rows.y, batch, part)
        if rows.offset is not None:
            Y = np.subtract(Y, flat_part(rows.offset, batch, part), dtype=np.float64)
        Y = Y if used.all() else Y[:, used]
        project(kernels.frozen(Y), weights, basis, U[0, 0] * centred, y[part])

    run_tiles(work, kernel_tiles(count, 8 * n), LABEL)
    size = np.int32(len(X))
    x = np.pad(U, ((0, 1), (0, 0)))
    one = Factor(x, y[0], constant, size, np.float64(size), np.log(weights).sum(), np.True_)
    every = spread(jax.tree.map(lambda a: a[(None,) * len(batch)], one), batch, np)
    return replace(every, y=y.reshape(*batch, k + 1), valid=np.isfinite(y[:, k]).reshape(batch))
