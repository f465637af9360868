"""What every prior offers, and the lookup of a prior's values by term name."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any, Self

import jax

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.numerics.arrays import Shape, namespace

OTHERS = "*"
REQUIRED = object()


class Prior:
    """A pytree whose leaves may carry batch axes."""

    # Whether the coefficients are Normal or flat, given sigma.
    is_normal = True
    knows_noise = False

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        """Check the prior against k coefficients, and give all its leaves the same batch rank."""
        return self, ()

    def inputs(self) -> Any:
        """The leaves that decide whether a call works in NumPy or JAX."""
        return self


def align(parts: Mapping[str, tuple[Any, int]]) -> tuple[dict[str, Any], Shape]:
    """Line up named pytrees, each given with the number of its leaves' non-batch axes."""

    def own(leaf: Any, core: int) -> Shape:
        return leaf.shape[: max(leaf.ndim - core, 0)]

    batch = broadcast_batches(
        {
            f"the prior's {name}" + "'" * i: own(leaf, core)
            for name, (tree, core) in parts.items()
            for i, leaf in enumerate(jax.tree.leaves(tree))
        }
    )
    lifted = {
        name: jax.tree.map(lambda leaf, core=core: lift(leaf, own(leaf, core), batch), tree)
        for name, (tree, core) in parts.items()
    }
    return lifted, batch


def filled_out(parts: Mapping[str, tuple[Any, int]]) -> dict[str, Any]:
    """As `align`, but every leaf gets the whole batch, so that the prior can go through `vmap`."""
    lifted, batch = align(parts)
    if not batch:
        return lifted

    def full(leaf: Any, core: int) -> Any:
        own = leaf.shape[len(batch) :] or (1,) * core
        return namespace(leaf).broadcast_to(
            leaf.reshape(leaf.shape[: len(batch)] + own), batch + own
        )

    return {n: jax.tree.map(partial(full, core=parts[n][1]), tree) for n, tree in lifted.items()}


def by_term(
    values: Mapping[str, Any], terms: Sequence[str] | None, what: str, default: Any = REQUIRED
) -> list[Any]:
    """One value for each term. The key `"*"` covers the terms that are not named."""
    if terms is None:
        raise ValueError(f"the prior's {what} is given by term name, which needs a table fit")
    for name in values:
        if name != OTHERS and name not in terms:
            close = get_close_matches(str(name), terms, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the terms are {list(terms)}"
            raise ValueError(f"the prior's {what} names {name!r}, which is not a term; {hint}")
    default = values.get(OTHERS, default)
    unnamed = [term for term in terms if term not in values]
    if unnamed and default is REQUIRED:
        raise ValueError(
            f"the prior's {what} has no value for {unnamed}; name them, or add {OTHERS!r} for all"
        )
    return [values.get(term, default) for term in terms]
