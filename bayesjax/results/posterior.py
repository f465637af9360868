"""The result of every route."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesjax.engine.axes import broadcast_batches, flat_take, lift, spread, take
from bayesjax.engine.keys import Seed, seeds
from bayesjax.engine.ragged import assemble
from bayesjax.families.faults import examples_in_arrays
from bayesjax.model.multilevel.bins import Binned, by_bin, has_one_shape, with_levels
from bayesjax.numerics.arrays import (
    Array,
    Shape,
    as_numbers,
    has_jax,
    is_traced,
    namespace,
    working_dtype,
)
from bayesjax.numerics.blocks import Block, Draws, Values, total_size
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.numerics.status import warn_flagged
from bayesjax.reduce.rows import OPTIONAL, Rows, check_rows
from bayesjax.results import export
from bayesjax.results.batch import Batch, Count
from bayesjax.results.effects import MultilevelView, Which, effect_marginals, effects_work
from bayesjax.results.empirical import require_draws
from bayesjax.results.form import View
from bayesjax.results.leave_one_out import LeaveOneOut, by_weights, in_closed_form
from bayesjax.results.marginals import Joint, Marginal, Single
from bayesjax.results.prediction import Prediction, predicted
from bayesjax.storage.origin import derived
from bayesjax.storage.schema import saved_as


@saved_as("posterior", blocks="layout", diagnostics="checks", prior="own_prior")
@struct
class Posterior(Batch):
    """A batch's posteriors over named blocks, by any route."""

    form: Any  # a `Form`
    checks: Values | None
    method: Any = static()
    layout: tuple[Block, ...] = static()
    family: Any = static(default=None)
    uses: frozenset[str] = static(default=frozenset())
    data: Any = None  # an exact route's `Factor`, or another's `ProblemSummary`
    own_prior: Any = None
    learnt: Any = None  # the population, where each problem had a prior of its own from it
    remainder: Any = None  # what a factor has lost to rounding
    seed: Any = None

    @property
    def n(self) -> Array:
        """The rows used."""
        return self._regression.data.n

    @property
    def k(self) -> int:
        return self._regression.layout[0].size

    @property
    def size(self) -> int:
        return total_size(self.layout)

    @property
    def _regression(self) -> Self:
        if self.family is None:
            raise ValueError("this needs a regression; a NumPyro model has its sites and draws")
        return self

    @property
    def is_multilevel(self) -> bool:
        return self.own_prior is not None and self.own_prior.is_multilevel

    def view(self, joint: bool = False) -> View:
        """Of one problem, with any varying effects. Unless `joint`, it is for one row at a time."""
        varies = self.is_multilevel and self.data.levels is not None
        return MultilevelView(self, joint) if varies else self.form.view(self)

    @property
    def common(self) -> Self:
        """Without what only its varying effects need."""
        return with_levels(self, None) if self.is_multilevel else self

    def _map(
        self, fn: Callable[..., Any], *args: Any, batch: Shape | None = None, work: int = 0
    ) -> Any:
        self.form.require_current(self)
        own = self.shape if batch is None else batch
        return self.form.by_stage(self, partial(Posterior._by_bin, fn=fn, work=work), args, own)

    def _by_bin(self, args: tuple, own: Shape, fn: Callable[..., Any], work: int) -> Any:
        levels = self.data.levels if self.is_multilevel else None
        if not isinstance(levels, Binned):
            work += effects_work(self) if levels else 0
            return super()._map(fn, *args, batch=own, work=work)
        both = broadcast_batches({"the posterior": self.shape, "the new input": own})
        args, parts = lift(args, own, both), list(by_bin(lift(self, self.shape, both), both))
        found = ((at, part._map(fn, *flat_take(args, both, at), work=work)) for at, part in parts)
        return jax.tree.map(
            lambda a: a.reshape(both + a.shape[1:]), assemble(math.prod(both), found)
        )

    def effects(self, factor: int | str = 0) -> Marginal:
        """Each level's deviations, `(..., levels, q)`, for a factor by its place or name."""
        if not self.is_multilevel:
            raise ValueError("this model has no varying effects")
        names = [grouping.name for grouping in self.own_prior.groupings]
        if factor not in (*names, *range(len(names))):
            raise ValueError(f"there is no factor {factor!r}; the effects vary by {names}")
        if not has_one_shape(self):
            raise ValueError("these groups' levels differ; use fit.effects, or fit[key].posterior")
        which = Which(names.index(factor) if isinstance(factor, str) else int(factor))
        return self._map(effect_marginals, which)

    def _block(self, name: str) -> Marginal | None:
        return next((self.form.block(self, b) for b in self.layout if b.name == name), None)

    @property
    def blocks(self) -> dict[str, Marginal]:
        """Each block's marginals, `(..., *block)`. They are attributes too."""
        return {block.name: self.form.block(self, block) for block in self.layout}

    sites = blocks

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            known = any(block.name == name for block in vars(self).get("layout", ()))
            return self._block(name) if known else object.__getattribute__(self, name)

    @property
    def coef(self) -> Joint:
        return Joint(
            self.form.block(self, self._regression.layout[0]), Partial(_covariances, self, None)
        )

    @property
    def sigma(self) -> Marginal | None:
        """The noise's scale, or None if the family has none."""
        return self._block("sigma")

    @property
    def dispersion(self) -> Marginal | None:
        return self._block("dispersion")

    @property
    def diagnostics(self) -> Values:
        """The route's checks, by problem or by problem and parameter."""
        return self.form.diagnostics(self)

    @property
    def draws(self) -> Draws:
        """`(..., chain, draw, *block)`: chains, particles, or draws that stand for chains."""
        return self.form.samples(self).chains(self)

    @property
    def population(self) -> Any:
        """The `Population` from which a group that was never seen would come, if there is one."""
        found = self.learnt or self.own_prior
        return (
            take(found, self.shape, (0,) * len(self.shape))
            if found and found.is_population
            else None
        )

    @property
    def prior(self) -> Any:
        """The prior; after a pooled fit, the `Population` that was learnt."""
        return self.population or self.own_prior

    @property
    def params(self) -> Any:
        """A closed form as a prior: mu_n, Lambda_n, nu_n and s_n, or for known noise a Normal."""
        return self.form.params(self)

    @property
    def log_evidence(self) -> Array:
        """log p(y). Under `Zellner`, up to a constant shared by all models with an intercept."""
        if self.family is not None and not self.own_prior.has_evidence(self.k, self.family):
            raise ValueError(
                f"this {type(self.own_prior).__name__} prior has a flat part, so it is improper "
                "and has no evidence; use a proper one, or Zellner"
            )
        return self.form.log_evidence(self)

    def sample(self, key: Any, num_draws: int) -> Draws:
        """Joint draws, `(..., num_draws, *block)`. Those without an answer are NaN.

        A factor `g` adds `g_effects`, unless the groups of a table have unlike numbers of levels.
        """
        count, source = Count(num_draws), self if has_one_shape(self) else self.common
        return source._map(_sample, seeds(key, self.shape), count, work=num_draws * self.size)

    def linear(self, A: Any) -> Joint | Single:
        """Marginals of `A @ coef`: `(..., m)` if `A` is `(..., m, k)`, and `(...)` if `(k,)`."""
        A = as_numbers(A, "A")
        if A.shape[-1:] != (self.k,):
            raise ValueError(f"A must have shape (..., m, {self.k}) or ({self.k},), not {A.shape}")
        if A.ndim == 1:
            return Single(self.linear(A[None]))
        own = A.shape[:-2]
        found = self.common._map(_combine, A, batch=own, work=self.form.work(self, A.shape[-2]))
        return Joint(
            found.bound(*self._beside(Rows(A, None), own, found.mean)),
            Partial(_covariances, self, A),
        )

    def predict(
        self,
        X_new: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        varying: Any = None,
    ) -> Prediction:
        """The distribution of a new response at each row of `X_new`, `(..., m, k)`."""
        rows, own = self.check_new_rows(X_new, None, "X_new", weights, offset, trials, varying)
        found = self._map(predicted, rows, batch=own, work=self.form.work(self, rows.X.shape[-2]))
        source, rows = self._beside(rows, own, found.mean)
        return replace(found, source=source, rows=rows)

    def _beside(self, rows: Rows, own: Shape, like: Array) -> tuple[Self, Rows]:
        both = like.shape[:-1]
        return spread((lift(self, self.shape, both), lift(rows, own, both)), both, namespace(like))

    def loo(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        varying: Any = None,
    ) -> LeaveOneOut:
        """Predict each of the fitted rows from the others, without refitting.

        It is exact for a closed form, and otherwise by Pareto-smoothed importance sampling. A prior
        that is made from the rows is held as it is for all of them.
        """
        rows, batch = self.check_fitted_rows(X, y, weights, offset, trials, varying)
        n = rows.X.shape[-2]
        if self.method.is_exact and self.own_prior.is_conjugate:
            return self._map(in_closed_form, rows, batch=batch, work=6 * n)
        if kept := self.form.kept_draws:
            require_draws(kept, 0.025)
        return self._map(by_weights, rows, batch=batch, work=self.form.work(self, n) + 6 * n)

    def update(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        discount: Any = 1.0,
    ) -> Self:
        """Add rows. For an exact posterior the result equals one fit on all of them. A `Laplace`
        posterior becomes the prior for the new rows, so the result depends on their order.

        `discount`, from 0 to 1, raises the earlier rows' likelihood to that power. The prior keeps
        its full weight.
        """
        if self.is_multilevel:
            raise ValueError("a multilevel fit cannot take more rows; fit all the rows again")
        rows, batch = self.check_new_rows(X, y, "X", weights, offset, trials)
        discount, dtype = _checked_discount(discount), self.dtype
        if has_jax(self, rows, discount):
            dtype = working_dtype(None, self if has_jax(self) else (rows, discount))
            rows = jax.tree.map(lambda a: jnp.asarray(a, dtype), rows)
        post = self.method.update(self, rows, batch, discount, dtype)
        examples = examples_in_arrays(rows, self.family, dtype, post.status)
        warn_flagged(post.status, examples=examples)
        return derived(post, self)

    def merge(self, other: Self) -> Self:
        """The exact posterior from both fits' rows, counting their common prior once."""
        exact = isinstance(other, Posterior) and self.method.is_exact and other.method.is_exact
        if not exact or other.k != self.k:
            raise ValueError(f"merge needs another exact posterior with {self.k} coefficients")
        post = self.method.merge(self, other)
        warn_flagged(post.status)
        return derived(post, self, other)

    def retry(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        varying: Any = None,
    ) -> Self:
        """Finish a traced fit: give its flagged problems the further attempts that it could not."""
        post = self.method.retry(
            self, *self.check_fitted_rows(X, y, weights, offset, trials, varying)
        )
        warn_flagged(post.status)
        return derived(post, self)

    def to_arviz(
        self, X: Any = None, y: Any = None, *, num_draws: int = 1000, key: Any = None, **given: Any
    ) -> Any:
        """The draws for ArviZ; given the fitted rows, with their pointwise log likelihood.

        The routes without chains give 4 of `num_draws` independent draws. `given` holds the rows'
        `weights`, `offset`, `trials` and `varying`.
        """
        names = (
            [f"problem_{i}" for i in range(len(self.shape))]
            if len(self.shape) != 1
            else ["problem"]
        )
        axes, observed = dict(zip(names, map(np.arange, self.shape), strict=True)), None
        if X is not None:
            rows = self.fitted_rows(X, y, given, np.arange(math.prod(self.shape)))
            codes, numbers = np.indices(rows.y.shape).reshape(2, -1)
            observed = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), rows), codes, numbers
        return export.to_arviz(self.flattened(), axes, None, num_draws, key, observed)

    def flattened(self) -> Self:
        """With NumPy leaves and one batch axis."""
        post, every = jax.tree.map(np.asarray, self), np.arange(math.prod(self.shape))
        return post if len(self.shape) == 1 else flat_take(post, self.shape, every)

    def parameter_names(self, terms: Sequence[str]) -> list[str]:
        return [*terms, *(term for block in self.layout[1:] for term in block.terms)]

    def gathered(self, read: Callable[[Any], np.ndarray]) -> np.ndarray:
        """`read` of each block's marginals, along one last axis."""
        found = {block: np.asarray(read(self.form.block(self, block))) for block in self.layout}
        flat = (a.reshape(*a.shape[: a.ndim - len(b.shape)], b.size) for b, a in found.items())
        return np.concatenate(list(flat), axis=-1)

    def joined(self, draws: Draws) -> np.ndarray:
        """Draws as one array, in the order of `gathered`."""
        first = draws[self.layout[0].name]
        shape = first.shape[: first.ndim - len(self.layout[0].shape)]
        return np.concatenate([draws[b.name].reshape(*shape, b.size) for b in self.layout], axis=-1)

    def fitted_rows(self, X: Any, y: Any, given: dict[str, Any], where: np.ndarray) -> Rows:
        """The rows of the problems at the flat indices `where`."""
        if y is None:
            raise TypeError("for a fit of arrays, pass both the X and the y that were fitted")
        for name in given.keys() - OPTIONAL:
            raise TypeError(f"there is no argument {name!r}; rows may have {', '.join(OPTIONAL)}")
        rows, own = self.check_fitted_rows(X, y, *map(given.get, OPTIONAL))
        if np.broadcast_shapes(own, self.shape) != self.shape:
            raise ValueError(f"the rows have batch shape {own}, but the fit has {self.shape}")
        return jax.tree.map(
            lambda a: a.astype(float), flat_take(lift(rows, own, self.shape), self.shape, where)
        )

    def check_fitted_rows(
        self, X: Any, y: Any, weights: Any, offset: Any, trials: Any = None, varying: Any = None
    ) -> tuple[Rows, Shape]:
        """Check rows that must be the very ones fitted, weights included."""
        if "weights" in self.uses and weights is None:
            raise ValueError("the fit used weights, so pass weights= here too")
        return self.check_new_rows(X, y, "X", weights, offset, trials, varying)

    def check_new_rows(
        self,
        X: Any,
        y: Any,
        name: str,
        weights: Any,
        offset: Any,
        trials: Any = None,
        varying: Any = None,
    ) -> tuple[Rows, Shape]:
        """Check later rows against what the fit was given."""
        rows, batch = check_rows(X, y, name, varying, weights=weights, offset=offset, trials=trials)
        if rows.k != self.k:
            raise ValueError(f"{name} has {rows.k} columns, but the fit had {self.k}")
        for missing in sorted(self.uses - rows.uses - {"weights"}):
            raise ValueError(f"the fit used {missing}, so pass {missing}= here too")
        self.family.check_columns(rows.uses)
        if rows.varying is not None:
            own = self.own_prior.groupings if self.is_multilevel else ()
            theirs, fitted = (
                [len(g.terms) for g in each] for each in (rows.varying.groupings, own)
            )
            if theirs != fitted:
                raise ValueError(
                    f"the varying effects have {theirs} columns, but the fit's had {fitted}"
                )
            rows = replace(rows, varying=replace(rows.varying, groupings=own, levels=None))
        return rows, batch


def _checked_discount(discount: Any) -> Array | None:
    """None if nothing is discounted."""
    discount = as_numbers(discount, "discount")
    if is_traced(discount):
        return discount
    values = np.asarray(discount)
    if not np.all((values >= 0) & (values <= 1)):
        raise ValueError(f"discount must lie between 0 and 1, not {discount}")
    return None if values.shape == () and values == 1 else discount


def _combine(post: Posterior, A: Array) -> Marginal:
    return post.form.view(post).combine(A.astype(post.dtype))


def _covariance(post: Posterior, A: Array) -> Array:
    view = post.form.view(post)
    A = jnp.eye(post.k, dtype=post.dtype) if A is None else A.astype(post.dtype)
    known = view.identifies(A) & view.has_spread
    return jnp.where(jnp.outer(known, known), view.covariance(A), jnp.nan)


def _covariances(post: Posterior, A: Array) -> Array:
    batch, m = ((), post.k) if A is None else (A.shape[:-2], A.shape[-2])
    return post.common._map(_covariance, A, batch=batch, work=m * m + post.form.work(post, m))


def _sample(post: Posterior, seed: Seed, count: Count) -> Draws:
    view = post.view(joint=True)
    draws = view.draws(seed, count.value)
    if post.family is not None:
        draws["coef"] = jnp.where(view.identified[None], draws.coef, jnp.nan)
    return jax.tree.map(lambda a: jnp.where(view.has_spread, a, jnp.nan), draws)
