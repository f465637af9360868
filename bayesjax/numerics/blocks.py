"""A problem's parameters as named blocks, which lie end to end in one vector."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array, Shape, Vector


def _ordered(u: Vector) -> Vector:
    """From the middle value and the logs of the gaps. An end that runs off moves no other."""
    steps = jnp.cumsum(jnp.exp(jnp.append(0, u[1:])))
    return u[0] + (steps - steps[len(u) // 2])


def _gaps(x: Vector) -> Vector:
    return jnp.append(x[len(x) // 2], jnp.log(jnp.diff(x)))


def _log_logistic(u: Array) -> Array:
    return jnp.sum(jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u))


def _arctanh(x: Array) -> Array:
    limit = 1 - jnp.finfo(x.dtype).eps
    return jnp.arctanh(jnp.clip(x, -limit, limit))


# For each constraint: the map from the real numbers, its inverse, and the log of its Jacobian.
MAPS: dict[str, tuple[Callable[[Array], Array], ...]] = {
    "real": (lambda u: u, lambda x: x, lambda u: 0),
    "positive": (jnp.exp, jnp.log, jnp.sum),
    "unit": (jax.nn.sigmoid, jax.scipy.special.logit, _log_logistic),
    "ordered": (_ordered, _gaps, lambda u: u[1:].sum()),
    # Those of varying effects. A spread may be zero, so its root is nearer Normal than its log.
    "spread": (jnp.square, jnp.sqrt, lambda u: jnp.log(2 * jnp.abs(u)).sum()),
    "correlation": (jnp.tanh, _arctanh, lambda u: jnp.log1p(-(jnp.tanh(u) ** 2)).sum()),
}


@dataclass(frozen=True)
class Block:
    """Named parameters of one shape, which are "real", "positive", "unit" or "ordered".

    A summary calls the elements by their `labels`, or by number. A block that is not `reported`
    is left out of results, and must come after those that are.
    """

    name: str
    shape: Shape = ()
    constraint: str = "real"
    labels: tuple[str, ...] = ()
    reported: bool = True

    def __post_init__(self) -> None:
        if self.constraint not in MAPS:
            raise ValueError(f"constraint must be one of {list(MAPS)}, not {self.constraint!r}")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def terms(self) -> list[str]:
        labels = self.labels or range(1, self.size + 1)
        if self.constraint in ("spread", "correlation"):
            return [f"{self.name}({label})" for label in labels]
        return [f"({self.name})[{label}]" for label in labels] if self.shape else [f"({self.name})"]


Blocks = Sequence[Block]


class Values(dict[str, Any]):
    """Arrays by name, which are attributes too. It is a pytree that keeps their order."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Array:
        if name not in self:
            raise AttributeError(f"there is no {name!r} here, only {list(self)}")
        return self[name]

    def __or__(self, other: Mapping[str, Any]) -> Self:  # type: ignore[override]
        return type(self)({**self, **other})


class Draws(Values):
    """Joint draws of each block. `sigma` and `dispersion` are None for a family without them."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Array:
        return self.get(name) if name in ("sigma", "dispersion") else super().__getattr__(name)


for _kind in (Values, Draws):
    jax.tree_util.register_pytree_node(
        _kind,
        lambda values: (list(values.values()), tuple(values)),
        lambda names, leaves, kind=_kind: kind(zip(names, leaves, strict=True)),  # type: ignore[misc]
    )


def total_size(blocks: Blocks) -> int:
    return sum(block.size for block in blocks)


def places(blocks: Blocks) -> dict[Block, slice]:
    ends = accumulate(block.size for block in blocks)
    return {block: slice(end - block.size, end) for block, end in zip(blocks, ends, strict=True)}


def marked(blocks: Blocks, test: Callable[[Block], bool]) -> np.ndarray:
    """For each value, whether its block passes."""
    return np.repeat(list(map(test, blocks)), [block.size for block in blocks])


def split(blocks: Blocks, flat: Array) -> Draws:
    """Each block in its own shape, from a last axis that holds them all."""
    parts = places(blocks).items()
    return Draws({b.name: flat[..., part].reshape(flat.shape[:-1] + b.shape) for b, part in parts})


def _mapped(blocks: Blocks, flat: Vector, way: int) -> Vector:
    parts = (MAPS[block.constraint][way](flat[part]) for block, part in places(blocks).items())
    return jnp.concatenate([flat[:0], *parts])


def constrained(blocks: Blocks, u: Vector) -> Vector:
    return _mapped(blocks, u, 0)


def unconstrained(blocks: Blocks, x: Vector) -> Vector:
    return _mapped(blocks, x, 1)


def natural(blocks: Blocks, u: Vector) -> Values:
    """Each block on its own scale and in its own shape."""
    parts = places(blocks).items()
    return Values({b.name: MAPS[b.constraint][0](u[part]).reshape(b.shape) for b, part in parts})
