"""Posteriors that keep their data's triangular factor, and so can take more rows."""

from typing import Any, Self

import jax
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift, spread
from bayesjax.engine.mapping import map_problems
from bayesjax.numerics.arrays import (
    Array,
    Shape,
    is_traced,
    namespace,
)
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.status import warn_flagged
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.factor import Factor, as_factor
from bayesjax.reduce.merging import Remainder, merge
from bayesjax.reduce.rows import Rows
from bayesjax.results.base import Posterior


@struct
class FactorPosterior(Posterior):
    factor: Factor
    remainder: Remainder

    @staticmethod
    def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
        x = fields["factor"].x
        return {"remainder": Remainder.none(x.shape[:-2], x.shape[-1], x.dtype, np)} | fields

    @classmethod
    def holding(cls, factor: Factor, status: Array, **fields: Any) -> Self:
        """With `factor` spread over the batch, and no rounding yet to make up."""
        batch, xp = status.shape, namespace(status)
        remainder = Remainder.none(batch, factor.x.shape[-1], factor.x.dtype, xp)
        return cls(status=status, factor=spread(factor, batch, xp), remainder=remainder, **fields)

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

    def _updated(self, rows: Rows, batch: Shape, discount: Array | None, dtype: np.dtype) -> Self:
        if rows.X.shape[-2] > self.k:
            new = reduce_rows(rows, batch, dtype)
        else:  # as few rows as their own factor has
            new = map_problems(_as_factor, batch, rows, np.zeros((1,) * len(batch)), dtype=dtype)
        return self.absorb(new, discount, self.uses)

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
        post = self.absorb(theirs, None, self.uses | other.uses)
        warn_flagged(post.status)
        return post

    def absorb(self, new: Factor, discount: Array | None, uses: frozenset[str]) -> Self:
        """Add the rows that a factor stands for."""
        power, dtype = np.ones(()) if discount is None else discount, new.y.dtype
        shapes = {"the posterior": self.shape, "the rows": new.n.shape, "discount": power.shape}
        batch = broadcast_batches(shapes)
        old, new = lift(self, self.shape, batch), lift(new, new.n.shape, batch)
        power = lift(power.astype(dtype), power.shape, batch)
        lost = old.remainder if dtype == np.float32 else None
        factor, lost = map_problems(merge, batch, old.factor, new, power, lost, dtype=dtype)
        post = old._refitted(factor, new if discount is None else None, batch, uses)
        return post if lost is None else replace(post, remainder=lost)

    def _refitted(
        self, factor: Factor, added: Factor | None, batch: Shape, uses: frozenset[str]
    ) -> Self:
        """For a new factor. If it is this one's with only some rows more, those are `added`."""
        return self.method.from_factor(factor, self.stated_prior(), batch, uses, self.terms)


def _same_prior(a: FactorPosterior, b: FactorPosterior) -> Array:
    return a._same_prior(b)


def _as_factor(rows: Rows, like: Array) -> Factor:
    return as_factor(jax.tree.map(lambda a: a.astype(like.dtype), rows))
