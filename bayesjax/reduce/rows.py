"""The rows of a regression: checking their shapes, and deciding which ones count."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.engine.ragged import LENGTHS, padded
from bayesjax.numerics.arrays import Array, Shape, as_numbers, has_jax, is_traced, namespace
from bayesjax.numerics.pytree import struct
from bayesjax.reduce.varying import varying_rows
from bayesjax.storage.schema import saved_as

OPTIONAL = ("weights", "offset", "trials", "varying")


@saved_as("rows")
@struct
class Rows:
    """`X` is `(..., n, k)`, and the others are `(..., n)` or None."""

    X: Array
    y: Array
    weights: Array = None
    offset: Array = None
    trials: Array = None
    varying: Any = None  # `VaryingRows`

    @property
    def k(self) -> int:
        return self.X.shape[-1]

    @property
    def uses(self) -> frozenset[str]:
        return frozenset(name for name in OPTIONAL if getattr(self, name) is not None)

    @property
    def extras(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in OPTIONAL if name in self.uses}

    def used(self) -> Array:
        """Which NumPy rows a fit counts."""
        columns = jax.tree.leaves((self.y, self.weights, self.offset, self.trials))
        used = np.isfinite(sum([*columns, self.X.sum(-1)]))
        if self.varying is not None:
            used = used & np.isfinite(self.varying.Z.sum(-1)) & (self.varying.index >= 0).all(-1)
        for column in (self.weights, self.trials):
            used = used if column is None else used & (column != 0)
        return used

    def counted_y(self) -> np.ndarray:
        """Each problem's responses, with NaN for those that a fit does not count."""
        rows = jax.tree.map(np.asarray, self)
        return np.where(rows.used(), rows.y, np.nan)

    def used_y(self) -> Array:
        """The responses that a fit counts, or None if the rows are traced."""
        return None if is_traced(self) else (y := self.counted_y())[~np.isnan(y)]

    def filled(self, dtype: Any) -> "Rows":
        """One problem's rows in `dtype`, with every optional column present."""

        def column(value: Array, default: float) -> Array:
            return (
                jnp.full(self.X.shape[0], default, dtype) if value is None else value.astype(dtype)
            )

        return Rows(
            self.X.astype(dtype),
            column(self.y, 0),
            column(self.weights, 1),
            column(self.offset, 0),
            column(self.trials, 1),
            jax.tree.map(lambda a: a.astype(dtype), self.varying),
        )


def check_rows(
    X: Any, y: Any, name: str = "X", varying: Any = None, **optional: Any
) -> tuple[Rows, Shape]:
    """Check shapes and give every array the same number of batch axes. `y` may be None."""
    X = as_numbers(X, name)
    if X.ndim < 2 or X.shape[-1] == 0:
        raise ValueError(
            f"{name} must have shape (..., n, k) with k >= 1, not {X.shape}; "
            "for one predictor use x[:, None], and for one row x[None, :]"
        )
    n = X.shape[-2]
    columns = {}
    for label, value in {"y": y, **optional}.items():
        if value is None:
            continue
        array = as_numbers(value, label)
        if label != "y" and array.shape[-1:] in ((), (1,)):
            array = namespace(array).broadcast_to(array, (*array.shape[:-1], n))
        if array.shape[-1:] != (n,):
            raise ValueError(
                f"{label} must have shape (..., {n}) to match {name} {X.shape}, not {array.shape}"
            )
        columns[label] = array
    shapes = {name: X.shape[:-2]} | {c: a.shape[:-1] for c, a in columns.items()}
    if (varying := varying_rows(varying, n, fitting=False)) is not None:
        shapes |= {"Z": varying.Z.shape[:-2], "index": varying.index.shape[:-2]}
    batch = broadcast_batches(shapes)
    columns = {label: lift(array, array.shape[:-1], batch) for label, array in columns.items()}
    X, varying = jax.tree.map(lambda a: lift(a, a.shape[:-2], batch), (X, varying))
    return Rows(X, columns.pop("y", None), varying=varying, **columns), batch


def is_idle(y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Marks the rows that are left out whatever else they hold: no response, or no weight."""
    return np.isnan(y) if weights is None else np.isnan(y) | np.isnan(weights) | (weights == 0)


def without_idle_rows(rows: Rows) -> Rows:
    """NumPy rows less most of those that are left out, if that halves their number.

    Some stay as padding, so that tables of like sizes share one compiled program.
    """
    n, axis = rows.X.shape[-2], rows.X.ndim - 2
    if n <= LENGTHS[2] or has_jax(rows):
        return rows
    idle = is_idle(rows.y, rows.weights) | np.isnan(rows.X[..., 0])

    def needed(marks: np.ndarray) -> int:
        return padded(n - np.count_nonzero(marks, axis).min(initial=n), LENGTHS)

    # Each problem takes its own rows of a shared design only if that needs no more memory.
    if rows.varying is not None or needed(idle) * rows.k > n:
        idle = idle.all(tuple(range(axis)), keepdims=True)
    if 2 * needed(idle) > n:
        return rows
    kept = np.argsort(idle, kind="stable")[..., : needed(idle)]
    return jax.tree.map(
        lambda a: np.take_along_axis(a, kept if a.ndim == kept.ndim else kept[..., None], axis),
        rows,
    )


def usable(columns: list[Array], weights: Array) -> tuple[Array, Array]:
    """Which rows count, and which make their problem invalid. A column may be a matrix."""
    xp = namespace(columns, weights)
    flaws: Array = np.int8(0)  # 2 for a NaN and 1 for an infinity, so that one pass finds both
    for values in (*columns, weights):
        own = xp.isnan(values).astype(np.int8) + ~xp.isfinite(values)
        flaws = xp.maximum(flaws, own if own.ndim == 1 else own.max(1))
    sound = (flaws == 0) & (weights > 0)
    return sound, ~(sound | (flaws == 2) | (weights == 0))


def screen(rows: Rows) -> tuple[Rows, Array, Array]:
    """Blank the rows that are left out, so that they reach no value and no gradient.

    Takes one problem's filled rows. Returns them with which are used, and whether the problem is
    valid: it has no infinite value or negative weight in a row that is not left out.
    """
    columns = [rows.X, rows.y, rows.offset, rows.trials, *jax.tree.leaves(rows.varying)]
    sound, broken = usable(columns, rows.weights)
    blanked = Rows(
        jnp.where(sound[:, None], rows.X, 0),
        **{
            name: jnp.where(sound, getattr(rows, name), 0)
            for name in ("y", "weights", "offset", "trials")
        },
        varying=jax.tree.map(lambda a: jnp.where(sound[:, None], a, 0), rows.varying),
    )
    return blanked, sound, ~broken.any()


@jax.custom_jvp
def constant_columns(X: Array, used: Array) -> Array:
    """Each column's value where it is the same in every used row, and infinite elsewhere."""
    low = jnp.min(X, axis=0, where=used[:, None], initial=np.inf)
    high = jnp.max(X, axis=0, where=used[:, None], initial=-np.inf)
    return jnp.where(low == high, low, jnp.inf)


@constant_columns.defjvp
def _constant_columns_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """For a change that keeps a column constant, as a change of units does."""
    found, used = constant_columns(*primals), primals[1]
    mean = jnp.sum(tangents[0], axis=0, where=used[:, None]) / jnp.maximum(used.sum(), 1)
    return found, jnp.where(jnp.isfinite(found), mean, 0).astype(found.dtype)


def is_level(constant: Array) -> Array:
    """Marks the columns that are constant and not zero."""
    return jnp.isfinite(constant) & (constant != 0)


def intercept_mask(constant: Array) -> Array:
    """Marks the intercept: the first column that is constant and not zero, if there is one."""
    candidates = is_level(constant)
    return candidates & (jnp.cumsum(candidates) == 1)
