"""What a representation of a posterior must give. All else is written once, against this."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from bayesjax.engine.keys import Seed
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.blocks import Block, Draws, Values
from bayesjax.numerics.least_squares import Solution
from bayesjax.numerics.pytree import replace, settings
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.reduce.rows import Rows, screen
from bayesjax.results.marginals import Marginal

ROW_BLOCK = 16  # rows worked on at a time, which bounds memory
PLENTY = 4000


@settings
class Question:
    kind: str  # "quantile", "cdf", "sf" or "log_prob"
    noisy: bool  # of a new response, not of its mean


class View:
    """One problem's posterior, inside a compiled function. Callers mask what has no answer."""

    def __init__(self, post: Any, span: Solution | None) -> None:
        """`span` says which combinations are identified; None means that all are."""
        self.post, self.span = post, span

    def combine(self, A: Array) -> Marginal:
        """Of each row of `A @ coef`, masked."""
        raise NotImplementedError

    def covariance(self, A: Array) -> Array:
        raise NotImplementedError

    def draws(self, seed: Seed, count: int) -> Draws:
        raise NotImplementedError

    def plenty(self) -> Draws:
        """Equally weighted draws, the same each time."""
        return self.draws(Seed(jnp.zeros(2, jnp.uint32)), PLENTY)

    def predict(self, rows: Rows, known: Array) -> tuple[Marginal, Marginal | None, Array]:
        """The expected response, a new one if it is in closed form, and the noise's variance.

        They are masked where a row is not `known`.
        """
        raise NotImplementedError

    def answer(self, row: Rows, question: Question) -> Array:
        """For each of `row.y`, where the marginals are not in closed form."""
        raise NotImplementedError

    @property
    def has_spread(self) -> Array:
        return self.post.usable & (self.post.status != Status.PERFECT_FIT)

    @property
    def identified(self) -> Array:
        return jnp.ones(self.post.k, bool) if self.span is None else self.span.identified

    def identifies(self, A: Array) -> Array:
        known = jnp.ones(len(A), bool) if self.span is None else self.span.identifies(A)
        return known & self.post.usable

    def screened(self, rows: Rows) -> tuple[Rows, Array, Array]:
        """New rows made harmless, with each one's status and whether it has an answer."""
        post, family = self.post, self.post.family
        given = rows.filled(post.dtype)
        rows, sound, _ = screen(given)
        rows = family.rounded(rows)
        sound &= (rows.trials >= 0) & (rows.trials == jnp.round(rows.trials))
        weights = jnp.where(sound & family.precisions, rows.weights, 1)
        rows = replace(rows, weights=weights, trials=jnp.where(sound, rows.trials, 1))
        # A row that the data do determine is sound even if some coefficient is not.
        mended = (post.status == Status.NOT_IDENTIFIED) & ~self.identified.all()
        known = self.identifies(rows.X)
        status = worst(jnp.where(mended, 0, post.status), verdict({Status.NOT_IDENTIFIED: ~known}))
        return rows, jnp.where(sound, status, Status.MISSING_INPUT).astype(jnp.int32), known & sound


class Form:
    """A closed form, a mixture over weighted points, a Normal or draws, for a whole batch."""

    @property
    def kept_draws(self) -> int | None:
        """How many draws are left, if chains were thinned."""
        return None

    @property
    def num_draws(self) -> int | None:
        """In its `samples`, if it has any: chains, particles or draws among weighted points."""
        return None

    def view(self, post: Any) -> View:
        """For one problem."""
        raise NotImplementedError

    def block(self, post: Any, block: Block) -> Marginal:
        raise NotImplementedError

    def estimates(self, post: Any, level: float) -> list[tuple] | None:
        """Each block's means, sds, intervals and chances above 0, if quicker to find together."""
        return None

    def work(self, post: Any, rows: int) -> int:
        """The values that one problem makes to predict so many rows."""
        raise NotImplementedError

    def by_stage(self, post: Any, run: Callable[..., Any], args: tuple, own: Shape) -> Any:
        """`run(post, args, own)` for each part of the batch that has a representation of its own.

        `own` is the batch shape of `args`.
        """
        return run(post, args, own)

    def require_current(self, post: Any) -> None:
        """Raise if what it would compute now is no longer the posterior that was fitted."""

    def diagnostics(self, post: Any) -> Values:
        return post.checks

    def samples(self, post: Any) -> Any:
        raise AttributeError(f"a fit by {post.method.name} keeps no draws; use sample")

    def log_evidence(self, post: Any) -> Array:
        if "log_evidence" not in post.checks:
            raise ValueError("this fit was saved without its evidence; fit it again")
        return post.checks.log_evidence

    def params(self, post: Any) -> Any:
        raise AttributeError("only an Exact fit under a conjugate prior has params")
