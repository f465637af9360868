"""Groups fitted by any route, each under the prior that their population leaves for it."""

import math
from collections.abc import Sequence
from dataclasses import replace as with_changes
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take, lift, put, spread
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.programs import Effort, compiling
from bayesjax.numerics.arrays import Array, cast, has_jax, is_traced, namespace
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.priors.population import LEAST_SHARE, Population
from bayesjax.results.posterior import Posterior
from bayesjax.results.samples import Samples
from bayesjax.results.tabulated import Tabulated
from bayesjax.routes import brief, kept_draws
from bayesjax.routes.base import Problems, Route
from bayesjax.routes.pooling.dispersions import learn_dispersions
from bayesjax.routes.pooling.learning import learn_by_stand_ins, learn_gaussian

MATERIAL = 0.2  # of a variance: what a second part must add for its absence to be flagged


def own_priors(parts: Sequence[Problems]) -> tuple[list[Problems], Population | None]:
    """The batches with a prior for each problem in place of `Pooled`, and any population."""
    first = parts[0]
    if is_traced([part.data for part in parts]):
        raise ValueError(
            "Pooled learns from the whole batch and cannot be traced; "
            "fit it outside jit and pass post.prior inside"
        )
    counts = [math.prod(part.batch) for part in parts]
    flat = [flat_take(p.data, p.batch, np.arange(n)) for p, n in zip(parts, counts, strict=True)]
    population: Population | None
    with compiling(Effort.QUICK if all(map(brief.suits, parts)) else Effort.MODERATE):
        if first.family.reduces:
            population, priors = learn_gaussian(cast(flat[0], np.float64), first.prior.coef)
        elif not first.prior.coef:
            each = zip(parts, flat, counts, strict=True)
            flat = [with_changes(part, data=rows, batch=(count,)) for part, rows, count in each]
            population, priors = None, learn_dispersions(flat)
        else:
            population, priors = learn_by_stand_ins(flat, first.family)

    def own(part: Problems, end: int, count: int) -> Problems:
        mine = jax.tree.map(
            lambda a: a[end - count : end].reshape(part.batch + a.shape[1:]), priors
        )
        mine = cast(mine, part.dtype)
        return with_changes(
            part, prior=jax.tree.map(jnp.asarray, mine) if has_jax(part.data) else mine
        )

    population = population and replace(population, terms=first.terms)
    return list(map(own, parts, accumulate(counts), counts)), population


def with_population(post: Posterior, population: Population | None) -> Posterior:
    if population is None:
        return post
    learnt = spread(lift(cast(population, post.dtype), (), post.shape), post.shape, namespace(post))
    status = worst(post.status, verdict({Status.POOR_POOLING: not population.settled}))
    return replace(post, status=status, learnt=learnt)


def _part(prior: Population, which: np.ndarray) -> Population:
    def pick(a: Array) -> Array:
        index = which.reshape(*which.shape, *[1] * (a.ndim - which.ndim))
        return namespace(a).take_along_axis(a, index, which.ndim)

    return jax.tree.map(pick, replace(prior, shares=None))


def fit_own(method: Route, problems: Problems) -> Posterior:
    """An approximate route takes one Normal at a time. It runs under a group's likelier part, and
    where the other counts too, under that.
    """
    prior, batch = problems.prior, problems.batch
    if method.is_exact or not prior.is_population:
        return method.fit(problems)
    shares, problems = np.asarray(prior.shares), with_changes(problems, among=brief.count(problems))
    post = method.fit(with_changes(problems, prior=_part(prior, shares.argmax(-1))))
    where = np.flatnonzero((shares.min(-1) >= LEAST_SHARE) & np.asarray(post.usable))
    if not len(where):
        return post
    data, prior, seed, first = flat_take((problems.data, prior, problems.seed, post), batch, where)
    prior, share = _part(prior, prior.shares.argmin(-1)), prior.shares.min(-1)
    second = method.fit(
        with_changes(problems, data=data, prior=prior, seed=seed, batch=where.shape, rows=None)
    )
    return put(post, batch, where, _blended(first, second, share))


def _blended(first: Posterior, second: Posterior, share: np.ndarray) -> Posterior:
    form, means = first.form, [post.gathered(lambda each: each.mean) for post in (first, second)]
    own, other = (post.gathered(lambda each: each.sd) ** 2 for post in (first, second))
    added = share[:, None] * (other - own + (1 - share[:, None]) * (means[0] - means[1]) ** 2)
    material = ~(np.abs(added) <= MATERIAL * own).all(1)
    chained = isinstance(form, Samples) and form.table is None and form.diverging is not None
    if not (chained or isinstance(form, Tabulated)):
        return replace(first, status=worst(first.status, verdict({Status.SEVERAL_MODES: material})))
    both = (post.form.samples(post) for post in (first, second))
    samples = map_problems(
        _mixed, share.shape, *both, np.where(second.usable, share, 0), dtype=first.dtype
    )
    if isinstance(form, Tabulated):
        samples = kept_draws.of_chains(samples, first.layout).over(form)
    # The lesser part is expected to fit the rows worse.
    trouble = np.where(material & (second.status != Status.POOR_POOLING), second.status, 0)
    trouble = np.where(second.usable | ~material, trouble, Status.SEVERAL_MODES)
    return replace(first, form=samples, status=worst(first.status, trouble).astype(np.int32))


def _mixed(first: Samples, second: Samples, share: Array) -> Samples:
    """With evenly spaced draws from the second."""
    shape = first.diverging.shape
    passed = jnp.floor(jnp.arange(math.prod(shape) + 1) * share + 0.5)
    taken = (jnp.diff(passed) > 0).reshape(shape)
    values = jnp.where(taken[..., None], second.values, first.values)
    return Samples.of(values, jnp.where(taken, second.diverging, first.diverging))


def fit_pooled(method: Route, problems: Problems) -> Posterior:
    (own,), population = own_priors([problems])
    return with_population(fit_own(method, own), population)
