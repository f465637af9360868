"""The Optax settings and start that the two optimising routes share."""

import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import optax

from bayesjax.routes.base import Route, require_whole
from bayesjax.storage.records import UNSAVED


class Descent(Route, listed=False):
    """`optimizer` is any Optax transformation, and works in the whitened space.

    The start is the Laplace approximation, moved by `init_shift` of its sds in every parameter and
    with its sds multiplied by `init_scale`. With `trace`, the diagnostics hold each step's ELBO or
    kernel Stein discrepancy.
    """

    budget: ClassVar[str] = "num_steps"
    traces: ClassVar[str]  # the diagnostic that `trace` follows
    _: KW_ONLY
    num_steps: Any = 100
    optimizer: Any = None
    init_shift: float = 0.0
    init_scale: float = 1.0
    trace: bool = False

    def __post_init__(self) -> None:
        require_whole("num_steps", self.num_steps, 2)
        if not (self.optimizer is None or isinstance(self.optimizer, optax.GradientTransformation)):
            raise TypeError(f"optimizer must be such as optax.adam(0.1), not {self.optimizer!r}")
        if not (math.isfinite(self.init_shift) and 0 <= self.init_scale < math.inf):
            raise ValueError("init_shift must be finite, and init_scale finite and not negative")

    def chosen_optimizer(self) -> optax.GradientTransformation:
        if self.optimizer is UNSAVED:
            raise ValueError("this fit had its own optimizer, which is not saved; fit again")
        return self.default_optimizer() if self.optimizer is None else self.optimizer

    def default_optimizer(self) -> optax.GradientTransformation:
        """Adam with a cosine decay and a large `eps`.

        Whitened gradients are distances in sds. Small ones are then followed in proportion, which
        converges geometrically, and large ones by a bounded step, which is safe far from Normal.
        """
        schedule = optax.cosine_decay_schedule(0.8, self.num_steps, alpha=0.01)
        return optax.adam(schedule, b1=0.3, b2=0.7, eps=2.0)
