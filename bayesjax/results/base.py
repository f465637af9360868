"""The interface that the result of every route shares."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift, take
from bayesjax.engine.keys import Seed, seeds
from bayesjax.engine.mapping import map_problems
from bayesjax.numerics.arrays import (
    Array,
    Shape,
    as_numbers,
    has_jax,
    has_values,
    is_traced,
    namespace,
    working_dtype,
)
from bayesjax.numerics.pytree import replace, settings, static, struct
from bayesjax.numerics.status import Status, is_usable, warn_flagged
from bayesjax.reduce.rows import Rows, check_rows
from bayesjax.results.marginals import Joint, Marginal, Single
from bayesjax.storage import archive
from bayesjax.storage.atomic import PathLike


@struct
class Draws:
    """Joint draws: `coef` is `(..., draws, k)`, and the others `(..., draws)` or None."""

    coef: Array
    sigma: Array = None
    dispersion: Array = None


@settings
class Count:
    """A length that passes into a compiled function."""

    value: int

    def __post_init__(self) -> None:
        if operator.index(self.value) < 1:
            raise ValueError(f"num_draws must be at least 1, not {self.value}")


@struct
class Batch:
    """Results for a batch of problems. Every leaf starts with the batch's axes."""

    status: Array

    @property
    def shape(self) -> Shape:
        return self.status.shape

    @property
    def dtype(self) -> np.dtype:
        return next(a.dtype for a in jax.tree.leaves(self) if a.dtype.kind == "f")

    @property
    def ok(self) -> Array:
        return self.status == Status.OK

    @property
    def usable(self) -> Array:
        """Whether each problem has an answer at all."""
        return is_usable(self.status)

    def __len__(self) -> int:
        return len(self.status)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Self:
        return take(self, self.shape, index)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        if self.status is None or not has_values(self.status):
            return f"{type(self).__name__}(status={self.status})"
        codes, counts = np.unique(np.asarray(self.status), return_counts=True)
        tally = "".join(f", {Status(c).label}={n}" for c, n in zip(codes, counts, strict=True))
        return f"{type(self).__name__}(shape={self.shape}{tally})"

    def save(self, path: PathLike) -> None:
        """Write one file, which `bayesjax.load` opens. A failure leaves any old file as it was."""
        archive.save(self, path)

    def _map(
        self, fn: Callable[..., Any], *args: Any, batch: Shape | None = None, work: int = 0
    ) -> Any:
        """Call `fn(self, *args)` on each problem. `batch` is the arguments', where it differs."""
        own = self.shape if batch is None else batch
        both = broadcast_batches({"the posterior": self.shape, "the new input": own})
        dtype = working_dtype(None, self, args) if has_jax(self, args) else self.dtype
        mine, others = lift(self, self.shape, both), lift(args, own, both)
        return map_problems(fn, both, mine, *others, dtype=dtype, work=work)


@struct
class Posterior(Batch):
    """A regression's posterior, by any route."""

    method: Any = static()
    family: Any = static()
    uses: frozenset[str] = static()

    @property
    def n(self) -> Array:
        """The rows used."""
        raise NotImplementedError

    @property
    def k(self) -> int:
        raise NotImplementedError

    @property
    def coef(self) -> Joint:
        raise NotImplementedError

    @property
    def sigma(self) -> Marginal | None:
        """The noise's scale, or None if the family has none."""
        return self._extra() if self.family.extra == "sigma" else None

    @property
    def dispersion(self) -> Marginal | None:
        """The negative binomial's phi, or None for other families."""
        return self._extra() if self.family.extra == "dispersion" else None

    @property
    def population(self) -> Any:
        """The `Population` from which a group that was never seen would come, if there is one."""
        return None

    def _extra(self) -> Marginal:
        raise NotImplementedError

    def _linear(self, A: Array, batch: Shape) -> Joint:
        raise NotImplementedError

    def _predict(self, rows: Rows, batch: Shape) -> Any:
        raise NotImplementedError

    def noise_weighted(self, rows: Rows, batch: Shape) -> tuple[Rows, Shape]:
        """Rows as the family's log probability needs them: with known noise in their weights."""
        prior = self.prior  # type: ignore[attr-defined]
        if not prior.knows_noise:
            return rows, batch
        both = broadcast_batches({"the posterior": self.shape, "the new input": batch})
        rows, xp = lift(rows, batch, both), namespace(rows, prior)
        weights = lift(prior.sigma, self.shape, both)[..., None] ** -2
        weights = weights if rows.weights is None else weights * rows.weights
        return replace(rows, weights=xp.broadcast_to(weights, (*both, rows.X.shape[-2]))), both

    def _sample_one(self, seed: Seed, count: Count) -> Draws:
        raise NotImplementedError

    def summary_columns(self) -> dict[str, Array]:
        """The diagnostics that a table's summary shows, by problem or by problem and term."""
        return {}

    def sample(self, key: Any, num_draws: int) -> Draws:
        """Joint draws of the parameters. Those without an answer are NaN."""
        count = Count(num_draws)
        work = num_draws * (self.k + 1)
        return self._map(type(self)._sample_one, seeds(key, self.shape), count, work=work)

    def linear(self, A: Any) -> Marginal:
        """Marginals of `A @ coef`: `(..., m)` if `A` is `(..., m, k)`, and `(...)` if `(k,)`."""
        A = as_numbers(A, "A")
        if A.shape[-1:] != (self.k,):
            raise ValueError(f"A must have shape (..., m, {self.k}) or ({self.k},), not {A.shape}")
        if A.ndim > 1:
            return self._linear(A, A.shape[:-2])
        return Single(self._linear(A[None], ()))

    def predict(
        self, X_new: Any, *, weights: Any = None, offset: Any = None, trials: Any = None
    ) -> Any:
        """The distribution of a new response at each row of `X_new`, `(..., m, k)`."""
        rows = self.check_new_rows(X_new, None, "X_new", weights, offset, trials)
        return self._predict(*rows)

    def require_updatable(self) -> None:
        raise ValueError(
            f"A fit by {type(self.method).__name__} is an approximation that cannot take more "
            "rows. Fit all the rows again; only an Exact fit can be updated, or on arrays a "
            "Laplace one."
        )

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
        rows, batch = self.check_new_rows(X, y, "X", weights, offset, trials)
        discount, dtype = _checked_discount(discount), self.dtype
        if has_jax(self, rows, discount):
            dtype = working_dtype(None, self if has_jax(self) else (rows, discount))
            rows = jax.tree.map(lambda a: jax.numpy.asarray(a, dtype), rows)
        post = self._updated(rows, batch, discount, dtype)
        warn_flagged(post.status)
        return post

    def _updated(self, rows: Rows, batch: Shape, discount: Array | None, dtype: np.dtype) -> Self:
        return self.method.update(self, rows, batch, discount, dtype)

    def retry(
        self, X: Any, y: Any, *, weights: Any = None, offset: Any = None, trials: Any = None
    ) -> Self:
        """Finish a traced fit: give its flagged problems the further attempts that it could not."""
        post = self.method.retry(self, *self.check_fitted_rows(X, y, weights, offset, trials))
        warn_flagged(post.status)
        return post

    def to_arviz(self, X: Any = None, y: Any = None, **options: Any) -> Any:
        """The draws for ArviZ; given the fitted rows, with their pointwise log likelihood.

        `options` are `num_draws` and `key`, and the rows' `weights`, `offset` and `trials`.
        """
        from bayesjax.report.export import to_arviz

        return to_arviz(self, X, y, **options)

    def check_fitted_rows(
        self, X: Any, y: Any, weights: Any, offset: Any, trials: Any = None
    ) -> tuple[Rows, Shape]:
        """Check rows that must be the very ones fitted, weights included."""
        if "weights" in self.uses and weights is None:
            raise ValueError("the fit used weights, so pass weights= here too")
        return self.check_new_rows(X, y, "X", weights, offset, trials)

    def check_new_rows(
        self, X: Any, y: Any, name: str, weights: Any, offset: Any, trials: Any = None
    ) -> tuple[Rows, Shape]:
        """Check later rows against what the fit was given."""
        rows, batch = check_rows(X, y, name, weights=weights, offset=offset, trials=trials)
        if rows.k != self.k:
            raise ValueError(f"{name} has {rows.k} columns, but the fit had {self.k}")
        for missing in sorted(self.uses - rows.uses - {"weights"}):
            raise ValueError(f"the fit used {missing}, so pass {missing}= here too")
        self.family.check_columns(rows.uses)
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
