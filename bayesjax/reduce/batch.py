"""Turn a batch of rows into factors, by the quickest path that suits the input."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesjax import kernels
from bayesjax.engine.axes import flat_take, put, spread
from bayesjax.engine.mapping import in_step, map_problems
from bayesjax.engine.ragged import Groups, assemble
from bayesjax.engine.threads import cores, run_slices, slices
from bayesjax.numerics.arrays import Array, Shape, compact, has_jax, is_traced
from bayesjax.numerics.pytree import replace
from bayesjax.reduce.factor import Factor, factorise, merge
from bayesjax.reduce.rows import Rows

LABEL = "Reading rows"
# Values handed to a kernel at a time. Input that must be cast or gathered is copied in such pieces.
PIECE_ELEMENTS = 2**22
# Wider problems gain more from LAPACK's blocked QR than from the kernel.
MAX_KERNEL_COLUMNS = 128


def reduce_rows(rows: Rows, batch: Shape, dtype: np.dtype) -> Factor:
    """The factor of each problem in a dense batch."""
    rows = jax.tree.map(lambda leaf: compact(leaf, len(batch)), rows)
    count, (n, k) = math.prod(batch), rows.X.shape[-2:]
    design = np.broadcast_shapes(rows.X.shape[:-2], np.shape(rows.weights)[:-1])
    if has_jax(rows):
        if math.prod(design) >= count:
            return _map(factorise, rows, batch, dtype)
        if is_traced(rows):
            return _traced_shared(rows, batch, dtype)
        shared = _map(_factorise_shared, rows, batch, dtype)
        return shared if shared.valid.all() else _map(factorise, rows, batch, dtype)
    fast = _use_kernel(count * n, k, dtype)
    if math.prod(design) == 1 and count > 1 and n > k:
        factor = _project(rows, batch) if fast else _map(_factorise_shared, rows, batch, dtype)
        gaps = np.flatnonzero(~factor.valid)
        if len(gaps) == 0:
            return factor
        redone = _reduce_each(flat_take(rows, batch, gaps), (len(gaps),), dtype)
        return put(factor, batch, gaps, redone)
    return _reduce_each(rows, batch, dtype)


def reduce_groups(rows: Rows, groups: Groups, dtype: np.dtype) -> Factor:
    """The factor of each group, from flat rows in any order."""
    if groups.count == 0:
        return _map(factorise, jax.tree.map(lambda a: a[None][:0], rows), (0,), dtype)
    if not _use_kernel(len(rows.y), rows.k, dtype):
        parts = (
            (p.groups, _map(factorise, jax.tree.map(p.gather, rows), p.groups.shape, dtype))
            for p in groups.pieces()
        )
        return assemble(groups.count, parts)

    from bayesjax.kernels.factor import factor_groups, sort_rows

    order = np.empty(len(groups.codes), np.intp)
    starts = sort_rows(groups.codes, groups.count, order)
    data = _kernel_input(rows, order)
    # Cut by rows, not by groups, so that one huge group does not leave the other threads idle.
    pieces = max(4 * cores(), rows.X.size // PIECE_ELEMENTS)
    cuts = np.searchsorted(starts, np.linspace(0, starts[-1], pieces, endpoint=False))
    edges = np.unique(np.append(cuts, groups.count))
    parts_ = list(map(slice, edges[:-1].tolist(), edges[1:].tolist()))
    return _run_kernel(
        lambda p, out: factor_groups(data, starts[p.start : p.stop + 1], out), parts_, rows.k
    )


def merge_groups(old: Factor, new: Factor, where: np.ndarray, count: int) -> Factor:
    """`count` factors: those of `old` and then empty ones, with `new` added at `where`."""
    whole = jax.tree.map(lambda a: np.zeros((count, *a.shape[1:]), a.dtype), old)
    whole.valid[:] = True
    for into, values in zip(jax.tree.leaves(whole), jax.tree.leaves(old), strict=True):
        into[: len(values)] = values
    k = new.x.shape[-1]
    if not _use_kernel(len(where) * (k + 1), k, new.x.dtype):
        some = flat_take(whole, (count,), where)
        return put(
            whole, (count,), where, map_problems(merge, where.shape, some, new, dtype=new.x.dtype)
        )
    from bayesjax.kernels.triangle import merge_factors

    def work(part: slice) -> None:
        piece = tuple(np.ascontiguousarray(a[part]) for a in jax.tree.leaves(new))
        merge_factors(tuple(jax.tree.leaves(whole)), where[part].astype(np.intp), piece)

    run_slices(work, slices(len(where), max(PIECE_ELEMENTS // (k + 1) ** 2 // 4, 1)))
    return whole


def _use_kernel(num_rows: int, k: int, dtype: np.dtype) -> bool:
    suits = dtype == np.float64 and k <= MAX_KERNEL_COLUMNS
    return suits and kernels.worthwhile(num_rows * (k + 1))


def _factorise_shared(rows: Rows, like: Array) -> Factor:
    return factorise(rows, like, shared=True)


def _map(fn: Any, rows: Rows, batch: Shape, dtype: np.dtype) -> Factor:
    like = np.zeros((1,) * len(batch), dtype)
    return map_problems(fn, batch, rows, like, dtype=dtype, label=LABEL)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _traced_shared(rows: Rows, batch: Shape, dtype: np.dtype) -> Factor:
    """A missing response gives its problem a design of its own, so sharing no longer holds."""
    shared = _map(_factorise_shared, rows, batch, dtype)
    apart = partial(_map, factorise, rows, batch, dtype)
    return in_step(jax.lax.cond(shared.valid.all(), lambda: shared, apart))


@_traced_shared.defjvp
def _traced_shared_jvp(batch: Shape, dtype: np.dtype, primals: tuple, tangents: tuple) -> tuple:
    # A singular design's factor has a derivative only together with each response's column.
    factor, slopes = jax.jvp(lambda rows: _map(factorise, rows, batch, dtype), primals, tangents)
    return in_step(factor), slopes


def _kernel_input(rows: Rows, order: np.ndarray) -> tuple[np.ndarray, ...]:
    columns = (np.empty(0) if c is None else c for c in (rows.y, rows.weights, rows.offset))
    flat = (kernels.frozen(column).reshape(-1) for column in columns)
    return (kernels.frozen(rows.X).reshape(-1, rows.k), *flat, order)


def _run_kernel(fill: Callable[[slice, tuple], None], parts: list[slice], k: int) -> Factor:
    count = parts[-1].stop
    x, y, constant = np.empty((count, k + 1, k)), np.empty((count, k + 1)), np.empty((count, k))
    n, log_weight, valid = np.empty(count, np.int32), np.empty(count), np.empty(count, bool)
    fields = (x, y, constant, n, log_weight, valid)
    run_slices(lambda p: fill(p, tuple(a[p] for a in fields)), parts, LABEL)
    return Factor(x, y, constant, n, n.astype(np.float64), log_weight, valid)


def _part(leaf: np.ndarray, batch: Shape, part: slice) -> np.ndarray:
    """Consecutive problems of a leaf: a view where the layout allows it."""
    if leaf.shape[: len(batch)] == batch and (leaf.flags.c_contiguous or len(batch) <= 1):
        return leaf.reshape(-1, *leaf.shape[len(batch) :])[part]
    return flat_take(leaf, batch, np.arange(part.start, part.stop))


def _unflatten(factor: Factor, batch: Shape) -> Factor:
    return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), factor)


def _reduce_each(rows: Rows, batch: Shape, dtype: np.dtype) -> Factor:
    count, (n, k) = math.prod(batch), rows.X.shape[-2:]
    if not _use_kernel(count * n, k, dtype):
        return _map(factorise, rows, batch, dtype)

    from bayesjax.kernels import dense
    from bayesjax.kernels.factor import factor_groups

    def carefully(piece: Rows, out: tuple) -> None:
        starts = n * np.arange(len(piece.y) + 1)
        factor_groups(_kernel_input(piece, np.empty(0, np.intp)), starts, out)

    def fill(part: slice, out: tuple) -> None:
        piece = jax.tree.map(lambda leaf: _part(leaf, batch, part), rows)
        if rows.uses or not dense.suits(count, n, k):
            return carefully(piece, out)
        X, y = kernels.frozen(piece.X), kernels.frozen(piece.y)
        rest = np.flatnonzero(~dense.factor_plain(X, y, out))
        if len(rest):
            redone = tuple(a[rest] for a in out)
            carefully(Rows(X[rest], y[rest]), redone)
            for into, values in zip(out, redone, strict=True):
                into[rest] = values

    size = max(min(PIECE_ELEMENTS // (n * k), count // cores()), 1)
    return _unflatten(_run_kernel(fill, slices(count, size), k), batch)


def _project(rows: Rows, batch: Shape) -> Factor:
    """One design, factorised once, and many responses. One with a gap is marked as not valid."""
    from bayesjax.kernels.project import PANEL, project

    count, (n, k) = math.prod(batch), rows.X.shape[-2:]
    X = rows.X.reshape(n, k).astype(np.float64)
    weights = np.ones(n) if rows.weights is None else rows.weights.reshape(n).astype(np.float64)
    used = ~np.isnan(X).any(1) & ~np.isnan(weights) & (weights != 0)
    X, weights = X[used], weights[used]
    if len(X) <= k or not (np.isfinite(X).all() and np.all((weights > 0) & (weights < np.inf))):
        return _reduce_each(rows, batch, np.dtype(np.float64))
    constant = np.where((X[0] == X).all(0), X[0], np.nan)
    centred = constant[0] == 1
    shift = np.append(0, X[0, 1:]) * centred
    root = np.sqrt(weights)
    Q, U = np.linalg.qr((X - shift) * root[:, None])
    U[0] += U[0, 0] * shift
    basis = np.ascontiguousarray(np.pad(Q.T * root, ((0, -k % PANEL), (0, 0))))
    y = np.empty((count, k + 1))

    def work(part: slice) -> None:
        Y = _part(rows.y, batch, part)
        if rows.offset is not None:
            Y = np.subtract(Y, _part(rows.offset, batch, part), dtype=np.float64)
        Y = Y if used.all() else Y[:, used]
        project(kernels.frozen(Y), weights, basis, U[0, 0] * centred, y[part])

    run_slices(work, slices(count, max(PIECE_ELEMENTS // n, 1)), LABEL)
    size = np.int32(len(X))
    x = np.pad(U, ((0, 1), (0, 0)))
    one = Factor(x, y[0], constant, size, np.float64(size), np.log(weights).sum(), np.True_)
    every = spread(jax.tree.map(lambda a: a[(None,) * len(batch)], one), batch, np)
    return replace(every, y=y.reshape(*batch, k + 1), valid=np.isfinite(y[:, k]).reshape(batch))
