"""Posteriors that keep their data's triangular factor, and so can take more rows."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift, spread
from bayesjax.engine.mapping import map_problems
from bayesjax.numerics.arrays import Array, as_numbers, has_jax, is_traced, namespace, working_dtype
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.status import warn_flagged
from bayesjax.posterior.base import Posterior
from bayesjax.reduce import factor as factors
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.factor import Factor


@struct
class FactorPosterior(Posterior):
    factor: Factor

    @property
    def n(self) -> Array:
        return self.factor.n

    @property
    def k(self) -> int:
        return self.factor.x.shape[-1]

    @property
    def terms(self) -> tuple[str, ...] | None:
        """The names that a learnt prior prints, if it has any."""
        return getattr(self.population, "terms", None)

    def stated_prior(self) -> Any:
        """The prior as the call gave it, with the batch's axes."""
        raise NotImplementedError

    def _same_prior(self, other: Self) -> Array:
        """For one problem, and priors of one type."""
        raise NotImplementedError

    def require_updatable(self) -> None:
        """It is."""

    def update(  # type: ignore[override]
        self, X: Any, y: Any, *, weights: Any = None, offset: Any = None, discount: Any = 1.0
    ) -> Self:
        """Add rows; the result equals one fit on all of them.

        `discount`, from 0 to 1, raises the earlier rows' likelihood to that power. The prior keeps
        its full weight.
        """
        rows, batch = self.check_new_rows(X, y, "X", weights, offset)
        discount = as_numbers(discount, "discount")
        if not is_traced(discount) and not np.all((discount >= 0) & (discount <= 1)):
            raise ValueError(f"discount must lie between 0 and 1, not {discount}")
        dtype = self.dtype
        if has_jax(self, rows):
            dtype = working_dtype(None, self if has_jax(self) else rows)
            rows = jax.tree.map(lambda a: jnp.asarray(a, dtype), rows)
        post = self.absorb(reduce_rows(rows, batch, dtype), discount, self.uses)
        warn_flagged(post.status)
        return post

    def merge(self, other: Self) -> Self:
        """The posterior from both fits' rows, counting their common prior once."""
        if not isinstance(other, FactorPosterior) or other.k != self.k:
            raise ValueError(f"merge needs another exact posterior with {self.k} coefficients")
        if type(self.stated_prior()) is not type(other.stated_prior()):
            raise ValueError("merge needs both fits to have the same prior")
        same = self._map(_same_prior, other, batch=other.shape)
        if not is_traced(same) and not np.all(same):
            raise ValueError("merge needs both fits to have the same prior")
        xp = namespace(other, same)
        theirs = spread(lift(other.factor, other.shape, same.shape), same.shape, xp)
        theirs = replace(theirs, valid=theirs.valid & same)  # a traced mismatch cannot raise
        post = self.absorb(theirs, np.ones(()), self.uses | other.uses)
        warn_flagged(post.status)
        return post

    def absorb(self, new: Factor, discount: Array, uses: frozenset[str]) -> Self:
        """Add the rows that a factor stands for."""
        shapes = {"the posterior": self.shape, "the rows": new.n.shape, "discount": discount.shape}
        batch = broadcast_batches(shapes)
        old, prior = lift((self.factor, self.stated_prior()), self.shape, batch)
        discount = lift(discount.astype(new.y.dtype), discount.shape, batch)
        new = lift(new, new.n.shape, batch)
        factor = map_problems(_absorb, batch, old, new, discount, dtype=new.y.dtype)
        return self.method.from_factor(factor, prior, batch, uses, self.terms)


def _same_prior(a: FactorPosterior, b: FactorPosterior) -> Array:
    return a._same_prior(b)


def _absorb(old: Factor, new: Factor, discount: Array) -> Factor:
    return factors.merge(factors.discounted(old, discount), new)
