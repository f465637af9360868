"""The exact route. It keeps each problem's triangular factor, and so can take more rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift, spread
from bayesjax.engine.mapping import map_problems
from bayesjax.families.base import Family
from bayesjax.model.pooling.checks import pooling_status
from bayesjax.model.regression import blocks_of
from bayesjax.model.scale_mixture import scale_mixture
from bayesjax.model.wide import wide_evidence
from bayesjax.numerics.arrays import Array, Shape, cast, is_traced, namespace
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import is_usable, worst
from bayesjax.priors.base import Prior
from bayesjax.priors.population import Pooled
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.factor import Factor, as_factor
from bayesjax.reduce.merging import Remainder, merge
from bayesjax.reduce.rows import Rows
from bayesjax.results.closed import solve_closed, with_row
from bayesjax.results.mixture import Mixture, mixture_moments, num_components
from bayesjax.results.posterior import Posterior
from bayesjax.routes.base import Problems, Route
from bayesjax.routes.pooling.groups import fit_pooled


class Exact(Route):
    """The Gaussian family's posterior from its triangular factor, with no sampling error.

    It is in closed form under the conjugate priors. Where the coefficients are Normal or flat and
    sigma has any prior, it takes one integral over sigma.
    """

    is_exact = True
    fits_models = False
    needs_key = False
    columns = ()

    @staticmethod
    def applies(family: Family, prior: Prior) -> bool:
        return family.reduces and prior.is_normal

    def is_differentiable(self, prior: Any, k: int) -> bool:
        return not prior.learns

    def check(self, family: Family, prior: Prior) -> None:
        if prior.is_multilevel:
            raise ValueError("a model with varying effects has no exact route; leave method out")
        if not self.applies(family, prior):
            raise ValueError(
                f"there is no exact posterior for the {family.name} family under "
                f"{type(prior).__name__}; leave method out, or use MCMC()"
            )

    def check_memory(self, count: int, size: int, curved: bool, dtype: np.dtype) -> None:
        """Its results are no larger than its input."""

    def fit(self, problems: Problems) -> Posterior:
        factor, prior, batch, rows = problems.data, problems.prior, problems.batch, problems.rows
        if prior.learns:
            return fit_pooled(self, problems)
        model = replace(problems, prior=cast(prior, problems.dtype))
        if not prior.is_conjugate:
            return self._by_quadrature(model)
        post = self._holding(model, *solve_closed(factor, model.prior, batch))
        # A wide problem's status and evidence are quicker to find from its rows. A traced caller
        # who reads no more than those then never pays for the k x k solution.
        wide = rows is not None and 0 < 2 * rows.X.shape[-2] <= post.k
        if not (wide and prior.is_diagonal and is_traced(post.status)):
            return post
        status, evidence = map_problems(wide_evidence, batch, rows, prior, dtype=post.dtype)
        running = replace(post.form.running, log_evidence=evidence)
        return replace(post, status=status, form=replace(post.form, running=running))

    def _holding(self, model: Problems, status: Array, form: Any, checks: Any = None) -> Posterior:
        """With the factor and the prior spread over the batch, and no rounding yet to make up."""
        batch, xp, k = model.batch, namespace(status), model.data.x.shape[-1]
        layout, lost = (
            blocks_of(model.family, model.prior, k),
            Remainder.none(batch, k, model.dtype, xp),
        )
        data, prior = spread((model.data, model.prior), batch, xp)
        return Posterior(
            status,
            form,
            checks,
            self,
            layout,
            model.family,
            model.uses,
            data,
            prior,
            remainder=lost,
        )

    def _by_quadrature(self, model: Problems) -> Posterior:
        given, work = (model.data, model.prior, model.family), num_components(model.prior)
        options: dict = {
            "dtype": model.dtype,
            "work": work * model.data.y.shape[-1],
            "label": "Exact",
        }
        return self._holding(model, *map_problems(_integrated, model.batch, *given, **options))

    def retry(self, post: Posterior, rows: Rows, own: Shape) -> Posterior:
        return post

    def update(
        self, post: Posterior, rows: Rows, own: Shape, discount: Any, dtype: np.dtype
    ) -> Any:
        if rows.X.shape[-2] > post.k:
            new = reduce_rows(rows, own, dtype)
        else:  # as few rows as their own factor has
            new = map_problems(_as_factor, own, rows, np.zeros((1,) * len(own)), dtype=dtype)
        return self.absorb(post, new, discount, post.uses)

    def merge(self, post: Posterior, other: Posterior) -> Posterior:
        alike = type(stated_prior(post)) is type(stated_prior(other))
        same = post._map(_same_prior, other, batch=other.shape) if alike else np.False_
        if not is_traced(same) and not np.all(same):
            raise ValueError("merge needs both fits to have the same prior")
        theirs = spread(
            lift(other.data, other.shape, same.shape), same.shape, namespace(other, same)
        )
        theirs = replace(theirs, valid=theirs.valid & same)  # a traced mismatch cannot raise
        return self.absorb(post, theirs, None, post.uses | other.uses)

    def absorb(
        self, post: Any, new: Factor, discount: Array | None, uses: frozenset[str]
    ) -> Posterior:
        """Add the rows that a factor stands for."""
        power, dtype = np.ones(()) if discount is None else discount, new.y.dtype
        shapes = {"the posterior": post.shape, "the rows": new.n.shape, "discount": power.shape}
        batch = broadcast_batches(shapes)
        old, new = lift(post, post.shape, batch), lift(new, new.n.shape, batch)
        power = lift(power.astype(dtype), power.shape, batch)
        lost = old.remainder if dtype == np.float32 else None
        factor, lost = map_problems(merge, batch, old.data, new, power, lost, dtype=dtype)
        prior, terms = cast(stated_prior(old), dtype), getattr(old.learnt, "terms", None)
        model = Problems(factor, prior, old.family, uses, None, batch, dtype, terms)
        if not prior.is_conjugate:
            found = self.fit(model)
        elif old.form.running is not None and discount is None and new.y.shape[-1] == 1:
            given = old.form.running, factor, prior, new
            found = self._holding(model, *map_problems(with_row, batch, *given, dtype=dtype))
        else:
            status, form = solve_closed(factor, prior, batch)
            # The structure stays as it was, so that a fit from format 1 can be a loop's carry.
            found = self._holding(
                model, status, replace(form, running=old.form.running and form.running)
            )
        return found if lost is None else replace(found, remainder=lost)


def stated_prior(post: Any) -> Any:
    """The prior as the call gave it, with the batch's axes."""
    return post.own_prior if post.learnt is None else Pooled(post.learnt.means is not None)


def _same_prior(a: Posterior, b: Posterior) -> Array:
    return stated_prior(a).same_as(stated_prior(b), a.data)


def _as_factor(rows: Rows, like: Array) -> Factor:
    return as_factor(jax.tree.map(lambda a: a.astype(like.dtype), rows))


def _integrated(factor: Factor, prior: Any, family: Family) -> tuple:
    mix = scale_mixture(factor, prior, family)
    coef, sigma = mixture_moments(mix)
    status = mix.status
    if prior.is_population:
        status = worst(status, pooling_status(factor, prior, family, coef[0]))
    # Each flat part of the prior is taken as a density of 1.
    checks = Values(log_evidence=jnp.where(is_usable(mix.status), mix.log_evidence, jnp.nan))
    return status.astype(jnp.int32), Mixture(coef, sigma), checks
