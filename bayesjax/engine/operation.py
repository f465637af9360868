"""An operation with a quick way that may not suit every problem, and a careful way that does.

This is the one place that chooses between XLA and a CPU kernel. The careful way runs only if some
problem needs it, and only those problems take its answer, under a caller's `jit` and `vmap` too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from bayesjax.engine import kernels
from bayesjax.engine.axes import flat_part, flat_take, put, spread
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.tiles import kernel_tiles, run_tiles
from bayesjax.numerics.arrays import Array, Shape, has_jax
from bayesjax.numerics.lowering import Call, Like, WholeBatch

# The careful way takes at most this share of a large batch at a time, which bounds its temporaries.
CAREFUL_SHARE = 1 / 16
CAREFUL_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Operation:
    """Each part takes the same arguments and static keywords. `shapes` and `common` are as in
    `WholeBatch`.

    `careful` and `quick` are JAX functions of one problem, and `quick` also says whether its
    results stand. `kernel(out, stands, *args)` fills NumPy arrays as `quick` would, for a flat
    batch in which an array of length 1 is shared. `plain` does so in NumPy, for the NumPy input
    that `plain_suits`.
    """

    shapes: Callable[..., Any]
    careful: Callable[..., Any]
    quick: Callable[..., tuple[Any, Array]] | None = None
    kernel: Callable[..., None] | None = None
    kernel_suits: Callable[..., bool] = lambda *args: True
    plain: Callable[..., None] | None = None
    plain_suits: Callable[..., bool] = lambda count, *args: False
    common: int = 0
    # Whether a CPU gains from `quick`. Where `careful` is a call to LAPACK, it gains only if many
    # problems share that call.
    quick_on_cpu: bool = True
    # Whether the kernel has a careful way of its own, so that its results always stand.
    complete_kernel: bool = False
    # How many problems a CPU gives `careful` at a time, if it is too costly to run on any others.
    careful_on_cpu: int | None = None

    @cached_property
    def _function(self) -> WholeBatch:
        return WholeBatch(self._run, self.shapes, self.common)

    def __call__(self, *args: Any, **static: Any) -> Any:
        """For one problem."""
        return self._function(*args, **static)

    def over(self, batch: Shape, *args: Any, dtype: Any, label: str | None = None) -> Any:
        """As `map_problems`, for an operation whose arguments are all real numbers."""
        found = None if has_jax(args) else self.by_kernel(batch, *args, dtype=dtype, label=label)
        return found or map_problems(
            _as_reals(self), batch, np.zeros((1,) * len(batch)), args, dtype=dtype, label=label
        )

    def by_kernel(
        self, batch: Shape, *args: Any, dtype: Any, label: str | None = None, **static: Any
    ) -> Any:
        """The results for NumPy input, with no program compiled; None if it suits no kernel."""
        likes = jax.tree.map(lambda a: Like(a.shape, dtype), args)
        results = self._function.results(likes, len(batch), **static)
        own = jax.tree.leaves(results)[-1].shape[: len(batch)]
        call = Call(own, kernels.on_cpu(), False, results)
        plain = call.count > 0 and not _shares(call) and self.plain_suits(call.count, *args)
        if not (plain or self._suits_kernel(call, args)):
            return None
        out, stands = (
            jax.tree.map(lambda a: np.empty(a.shape, a.dtype), results),
            np.ones(own, bool),
        )
        self._fill(self.plain if plain else self.kernel, out, stands, args, dtype, label, static)
        if len(rest := np.flatnonzero(~stands)):
            careful, doubtful = _bound(self.careful, **static), flat_take(args, own, rest)
            found = map_problems(careful, rest.shape, *doubtful, dtype=dtype)
            out = put(out, own, rest, found, in_place=True)
        return spread(out, batch, np)

    def _suits_kernel(self, call: Call, args: Any) -> bool:
        # Results that problems share are a matrix product, which XLA does best.
        usable = self.kernel is not None and call.on_cpu and not call.partitioned and call.count > 0
        return usable and not _shares(call) and self.kernel_suits(*args) and _is_large(call, args)

    def _suits_quick(self, call: Call, args: Any) -> bool:
        return not call.on_cpu or self.quick_on_cpu or (_shares(call) and _is_large(call, args))

    def _fill(
        self,
        kernel: Any,
        out: Any,
        stands: np.ndarray,
        args: Any,
        dtype: Any,
        label: Any,
        static: dict,
    ) -> None:
        batch = stands.shape
        (given, inputs), (filled, outputs) = map(jax.tree.flatten, (args, (out, stands)))

        def part_of(a: np.ndarray, tile: slice) -> np.ndarray:
            once = math.prod(a.shape[: len(batch)]) == 1
            return a.reshape(1, *a.shape[len(batch) :]) if once else flat_part(a, batch, tile)

        def work(tile: slice) -> None:
            own = jax.tree.unflatten(
                inputs, [kernels.frozen(part_of(a, tile), dtype) for a in given]
            )
            kernel(*jax.tree.unflatten(outputs, [part_of(a, tile) for a in filled]), *own, **static)

        size = sum(a.nbytes for a in given + filled) // stands.size
        run_tiles(work, kernel_tiles(stands.size, size), label)

    def _run(self, call: Call, *args: Any, **static: Any) -> Any:
        careful = partial(self.careful, **static)
        if self._suits_kernel(call, args):
            dtype = next(a.dtype for a in jax.tree.leaves(args) if a.dtype.kind == "f")

            def fill(_: Any, buffers: Any, *given: Any) -> None:
                (out, stands), own = jax.tree.map(np.asarray, (buffers, given))
                self._fill(self.kernel, out, stands, own, dtype, None, static)

            out, stands = buffer_callback(fill, (call.results, Like(call.batch, bool)))(*args)
            if self.complete_kernel:
                return out
        elif self.quick is None or not self._suits_quick(call, args):
            return call.each(careful, *args)
        else:
            out, stands = call.each(partial(self.quick, **static), *args)
        out, size = call.trimmed(out), self.careful_on_cpu if call.on_cpu else None
        return jax.lax.cond(
            stands.all(), lambda: out, lambda: _mend(call, careful, args, out, stands, size)
        )


def _shares(call: Call) -> bool:
    return any(a.shape[: len(call.batch)] != call.batch for a in jax.tree.leaves(call.results))


def _is_large(call: Call, args: Any) -> bool:
    values = sum(math.prod(a.shape) for a in jax.tree.leaves((args, call.results)))
    return kernels.worthwhile(values)


@cache
def _bound(fn: Callable[..., Any], **static: Any) -> Callable[..., Any]:
    return partial(fn, **static)


@cache
def _as_reals(operation: Operation) -> Callable[..., Any]:
    return lambda like, args: operation(*jax.tree.map(lambda a: a.astype(like.dtype), args))


def _mend(
    call: Call, careful: Callable[..., Any], args: tuple, out: Any, stands: Array, size: int | None
) -> Any:
    """`out`, with the careful results of the problems whose quick ones do not stand."""
    rank, count = len(call.batch), call.count
    values = sum(math.prod(a.shape[rank:]) for a in jax.tree.leaves((args, out)))
    size = size or max(int(count * CAREFUL_SHARE), CAREFUL_VALUES // values, 1)
    if size >= count or call.partitioned:

        def chosen(old: Array, new: Array) -> Array:
            own = stands[tuple(map(slice, old.shape[:rank]))]
            return jnp.where(own.reshape(own.shape + (1,) * (old.ndim - rank)), old, new)

        return jax.tree.map(chosen, out, call.trimmed(call.each(careful, *args)))

    def some(state: tuple[Array, Any]) -> tuple[Array, Any]:
        waiting, out = state
        flat = jnp.flatnonzero(waiting, size=size, fill_value=jnp.argmax(waiting))
        index = jnp.unravel_index(flat, call.batch)

        def places(a: Array) -> tuple:
            return tuple(at % length for at, length in zip(index, a.shape, strict=False))

        found = jax.vmap(careful)(*jax.tree.map(lambda a: a[places(a)], args))
        out = jax.tree.map(lambda old, new: old.at[places(old)].set(new), out, found)
        return waiting.at[flat].set(False), out

    return jax.lax.while_loop(lambda state: state[0].any(), some, (~stands.ravel(), out))[1]
