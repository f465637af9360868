"""What a prior declares, and the checking and lining up of its values."""

import operator
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.engine.keys import Seed, seeds
from bayesjax.engine.mapping import map_problems
from bayesjax.numerics.arrays import Array, Shape, as_numbers, is_traced, namespace, working_dtype
from bayesjax.numerics.blocks import Block, Blocks, Draws
from bayesjax.numerics.plugins import Plugin
from bayesjax.numerics.pytree import struct
from bayesjax.priors.density import Density, Scales
from bayesjax.priors.drawing import from_density

OTHERS = "*"
REQUIRED = object()
SCALES = ("sigma", "dispersion")  # the blocks whose shape is known without a family


class Prior(Plugin, make=struct):
    """A prior on a regression's parameters; see docs/extending.md.

    Its fields are arrays `(...)`, with a value for each problem, unless `bind` says otherwise.
    """

    # Whether it takes its units from the rows, which then cannot contradict it.
    follows_rows: ClassVar[bool] = False
    knows_noise: ClassVar[bool] = False
    learns: ClassVar[bool] = False  # whether it asks for a prior to be learnt from the batch
    is_population: ClassVar[bool] = False  # whether it was so learnt
    is_multilevel: ClassVar[bool] = False
    pools_noise: ClassVar[bool] = False  # whether the batch taught it the noise alone

    def density(self, scales: Scales) -> Density:
        """For one problem."""
        raise NotImplementedError(f"{type(self).__name__} must define density(scales)")

    def sample(self, key: Any, num_draws: int, k: int | None = None) -> Draws:
        """`(..., num_draws, *block)`, of `k` coefficients and of any sigma or dispersion.

        `k` is needed only if its own values do not say. The prior must be proper.
        """
        if self.follows_rows:
            raise ValueError(
                f"{type(self).__name__} takes its units from the rows; use bj.prior_predictive(X, "
                "prior, family)"
            )
        self.require_drawable()
        if (k := k or self.own_k) is None:
            raise ValueError("say how many coefficients there are, as in sample(key, 1000, k=3)")
        if operator.index(num_draws) < 1:
            raise ValueError(f"num_draws must be at least 1, not {num_draws}")
        prior, batch = self.bind(k)
        like = np.zeros((k, num_draws, 0), dtype := working_dtype(None, prior.inputs()))
        return map_problems(_sample, batch, prior, seeds(key, batch), shared=(like,), dtype=dtype)

    def draws(
        self, density: Callable[[], Density], blocks: Blocks | None, seed: Seed, count: int
    ) -> Draws:
        """For one problem: of the coefficients and `blocks`, or if None of those that it names."""
        found = density()
        if blocks is None:
            named = (name for name, d in found.blocks.items() if d is not None)
            own = self.blocks(len(found.centre))
            blocks = (*(Block(n, (), "positive") for n in named if n in SCALES), *own)
        return from_density(found, blocks, seed, count)

    def require_drawable(self) -> None:
        if self.learns or self.is_population or self.is_multilevel:
            raise ValueError(
                f"there are no draws from {type(self).__name__}, which is about a whole batch or "
                "its levels; use a prior such as Conjugate or Independent"
            )

    @property
    def own_k(self) -> int | None:
        """The number of coefficients, if its values fix that."""
        return None

    def blocks(self, k: int) -> tuple[Block, ...]:
        """Its own parameters, with k coefficients."""
        return ()

    @property
    def is_normal(self) -> bool:
        """Whether the coefficients are Normal or flat given sigma, and there are no own blocks."""
        return False

    @property
    def is_conjugate(self) -> bool:
        """Whether it has `rows`, which give the Gaussian family a closed form."""
        return False

    @property
    def is_diagonal(self) -> bool:
        """Whether the coefficients are known to be independent."""
        return False

    def covers(self, k: int) -> bool:
        """Once it is bound: whether no coefficient is flat."""
        return True

    def has_evidence(self, k: int, family: Any) -> bool:
        return self.covers(k)

    def is_curved(self, k: int) -> bool:
        """Whether its density has a `bend`."""
        return bool(self.blocks(k))

    def bounded(self) -> tuple[int, ...]:
        """Once it is bound: the coefficients that have bounds."""
        return ()

    def check(self, family: Any) -> None:
        """Raise if it does not go with the family."""

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        """Check the prior against k coefficients, and give all its leaves the same batch rank."""
        lifted, batch = align({"values": (jax.tree.map(partial(floats, name="values"), self), 0)})
        return lifted["values"], batch

    def inputs(self) -> Any:
        """The leaves that decide whether a call works in NumPy or JAX."""
        return self

    def same_as(self, other: Self, factor: Any) -> Array:
        """For one problem."""
        if len({jax.tree.structure(self), jax.tree.structure(other)}) > 1:
            return jnp.array(False)
        return jnp.array([True, *jax.tree.leaves(jax.tree.map(jnp.array_equal, self, other))]).all()


def _sample(prior: Prior, seed: Seed, like: Array) -> Draws:
    k, count, _ = like.shape
    return prior.draws(lambda: prior.density(Scales.plain(k, like.dtype)), None, seed, count)


def floats(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return {term: floats(each, name) for term, each in value.items()}
    array = as_numbers(value, f"the prior's {name}")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def require(tree: Any, name: str, positive: bool = True, owner: str = "the prior") -> None:
    for leaf in jax.tree.leaves(tree):
        if not is_traced(leaf):
            values = np.asarray(leaf)
            if not np.all(np.isfinite(values) & ((values > 0) | (not positive))):
                raise ValueError(f"{owner}'s {name} must be finite" + " and positive" * positive)


def one_positive(value: Any, name: str) -> Array:
    """A setting that has one value for all the terms."""
    if isinstance(value, Mapping):
        raise TypeError(f"{name} is one number for all the terms, as in {name}=1")
    require(value := floats(value, name), name)
    return value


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
