"""Adding rows to a factor, at O(k^2) a row.

In float32 the change that one row makes soon falls below the factor's last digit. So what rounding
leaves out of each sum is carried to the next update, and a stream of any length does not drift.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.operation import Operation
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.householder import increments
from bayesjax.numerics.lowering import Like
from bayesjax.numerics.pytree import struct
from bayesjax.reduce.factor import Factor, joined, slope
from bayesjax.storage.schema import saved_as

MAX_ROWS = np.iinfo(np.int32).max  # where `n` stops


@saved_as("remainder")
@struct
class Remainder:
    """What a `Factor`'s numbers have lost to rounding."""

    triangle: Array  # (k + 1, k + 1)
    tallies: Array  # (2,): of `count` and `log_weight`

    @staticmethod
    def none(batch: Shape, k: int, dtype: Any, xp: Any) -> "Remainder":
        zero = xp.zeros((), dtype)
        return Remainder(*(xp.broadcast_to(zero, batch + s) for s in ((k + 1, k + 1), (2,))))


def _sum(high: Array, change: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what it lost (Knuth's two-sum)."""
    total = high + change
    back = total - high
    return total, (high - (total - back)) + (change - back)


def _fold(x: Array, y: Array, low: Array, more_x: Array, more_y: Array, shrink: Array) -> tuple:
    """Scale [x y] + low by 1 + shrink, and fold in more rows. `low` may be empty."""
    R = jnp.column_stack([x, y])
    # A small change is added, so that the remainder catches its rounding. A large one is made.
    scale = jnp.where(shrink > -0.5, 1, 1 + shrink)
    change = jnp.where(shrink > -0.5, shrink, 0) * R + ((1 + shrink) * low if low.size else 0)
    R *= scale
    R, lost = _sum(R, change + increments(R + change, jnp.column_stack([more_x, more_y])))
    return R[:, :-1], R[:, -1], lost if low.size else low


def _kernel(out: tuple, stands: np.ndarray, *given: np.ndarray) -> None:
    from bayesjax.reduce.kernels.merge import fold_flat

    fold_flat(out, given)


_folding = Operation(
    lambda *given: tuple(Like(a.shape, a.dtype) for a in given[:3]),
    careful=_fold,
    kernel=_kernel,
    complete_kernel=True,
)


@jax.custom_jvp
def _folded(old: Factor, new: Factor, discount: Array, low: Array) -> tuple[Array, Array, Array]:
    shrink = (discount - 1) / (jnp.sqrt(discount) + 1)
    return _folding(old.x, old.y, low, new.x, new.y, shrink)


@_folded.defjvp
def _folded_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    def stack(old: Factor, new: Factor, discount: Array) -> Array:
        return jnp.concatenate([jnp.sqrt(discount) * joined(old), joined(new)])

    out = _folded(*primals)
    n = primals[0].n + primals[1].n
    dR = slope(jnp.column_stack(out[:2]), n, *jax.jvp(stack, primals[:3], tangents[:3]))
    return out, (dR[:, :-1], dR[:, -1], jnp.zeros_like(out[2]))


def merge(
    old: Factor, new: Factor, discount: Array, lost: Remainder | None
) -> tuple[Factor, Remainder | None]:
    """The factor of both sets of rows, with the old ones' likelihood raised to `discount`.

    `new` need not be a triangle. Without `lost`, rounding is left uncorrected.
    """
    in_range = (discount >= 0) & (discount <= 1)
    discount = jnp.where(in_range, discount, 1)
    x, y, low = _folded(old, new, discount, old.x[:0, :0] if lost is None else lost.triangle)
    before, more = (jnp.stack([f.count, f.log_weight]) for f in (old, new))
    more += 0 if lost is None else discount * lost.tallies
    slight = discount > 0.5
    tallies, rest = _sum(
        jnp.where(slight, 1, discount) * before, jnp.where(slight, discount - 1, 0) * before + more
    )
    both = jnp.where(old.constant == new.constant, old.constant, jnp.inf)
    empty = discount * old.count == 0
    constant = jnp.where(empty, new.constant, jnp.where(new.count == 0, old.constant, both))
    n = old.n + jnp.minimum(new.n, MAX_ROWS - old.n)
    factor = Factor(x, y, constant, n, tallies[0], tallies[1], old.valid & new.valid & in_range)
    return factor, None if lost is None else Remainder(low, jax.lax.stop_gradient(rest))
