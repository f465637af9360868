"""Any sampler or approximation that is a JAX function, as a route."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp

from bayesjax.engine.keys import Seed
from bayesjax.model.target import Affine, Start
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.plugins import Code
from bayesjax.routes import draws_check
from bayesjax.routes.base import Outcome, Route

USUAL_DRAWS = 4000  # for planning memory, before the function has been traced


class Custom(Route):
    """`fn(key, log_density, start)` gives one problem's draws, `(draw, parameter)`.

    Its coordinates are the unconstrained parameters, or with `whiten` those in which the built-in
    routes work. `start` is the mode. `fn` runs under `jit` and `vmap`. A walk by HMC checks its
    draws. `evaluations` is how often it calls the log density, for a comparison to plot.

    >>> import jax
    >>> def at_mode(key, log_density, start):
    ...     return start[None] + jax.random.normal(key, (2000, len(start)))
    >>> Custom(at_mode, whiten=True)
    Custom(fn=at_mode, whiten=True, evaluations=None)
    """

    columns = ("mean_error", "sd_ratio")
    fn: Callable[..., Array]
    _: KW_ONLY
    whiten: bool = False
    evaluations: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"Custom takes a function (key, log_density, start), not {self.fn!r}")
        vars(self)["fn"] = Code(self.fn)

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        return 64 * draws_check.WALKERS * size, USUAL_DRAWS * size

    def gradients(self, size: int) -> int:
        return (self.evaluations or 0) + draws_check.EVALUATIONS

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        return self._map(_drawn, start, seed, shared=(self, shared), tile=draws_check.TILE)


def _drawn(start: Start, seed: Seed, method: Custom, shared: Any) -> Outcome:
    target = start.target.given(shared)
    size, dtype = target.size, target.dtype
    frame = Affine.identity(size, dtype) if method.whiten else target.frame
    inverse = frame.inverse_basis()
    constant = target.log_constant + jnp.log(jnp.abs(jnp.diagonal(inverse))).sum()

    def log_density(u: Array) -> Array:
        return target.log_density((u.astype(dtype) - frame.base) @ inverse) + constant

    # Between rival modes the origin may lie in a valley.
    mode = frame.base
    if start.rivals is not None:
        best = (start.rivals.origin - target.frame.base) @ target.frame.inverse_basis()
        mode = jnp.where(start.several_modes, frame(best), mode)
    draws = method.fn(seed.fold(1).key(), log_density, mode)
    shape = getattr(draws, "shape", None)
    if shape is None or len(shape) != 2 or shape[1] != size or shape[0] < 2:
        raise ValueError(
            f"{method.fn!r} must return one array of draws, of shape (draws, {size}), not "
            f"{type(draws).__name__ if shape is None else shape}"
        )
    z = (jnp.asarray(draws, dtype) - frame.base[None]) @ inverse
    spent = Values(evaluations=jnp.asarray(method.evaluations or math.nan, dtype))
    return draws_check.judged(start, target, z, seed, spent)
