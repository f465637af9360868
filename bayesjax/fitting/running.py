"""Run a route over one or several dense batches, learning their prior first if it is pooled."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace as with_changes
from itertools import chain
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import flat_take, lift, spread
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.progress import portion
from bayesjax.engine.ragged import assemble
from bayesjax.model.multilevel.bins import Binned, with_levels
from bayesjax.model.scale_mixture import scale_mixture
from bayesjax.numerics.arrays import Array, cast, namespace
from bayesjax.numerics.pytree import replace
from bayesjax.priors.population import Population
from bayesjax.reduce.factor import Factor
from bayesjax.routes.base import Problems, Route
from bayesjax.routes.pooling.gaussian import learn_gaussian, refuse_traced
from bayesjax.routes.pooling.stand_ins import learn_by_stand_ins, own_priors


def _evidence_by_draw(factor: Factor, population: Population, family: Any) -> Array:
    return scale_mixture(factor, population, family, True).log_totals


def _with_learnt_priors(parts: Sequence[Problems]) -> tuple[list[Problems], Population]:
    """The batches with a prior for each problem in place of `Pooled`, and the population."""
    first = parts[0]
    refuse_traced([part.data for part in parts])
    if first.family.reduces:
        population = learn_gaussian(first.data, first.prior)
        factor = jax.tree.map(np.asarray, first.data)
        evidence = map_problems(
            _evidence_by_draw,
            first.batch,
            factor,
            shared=(population, first.family),
            dtype=np.float64,
        )
        return [with_changes(first, prior=own_priors(population, evidence))], population
    counts = [math.prod(part.batch) for part in parts]
    flat = [flat_take(p.data, p.batch, np.arange(n)) for p, n in zip(parts, counts, strict=True)]
    population, priors = learn_by_stand_ins(flat, first.family)

    def own(part: Problems, end: int, count: int) -> Problems:
        mine = jax.tree.map(
            lambda a: a[end - count : end].reshape(part.batch + a.shape[1:]), priors
        )
        return with_changes(part, prior=mine)

    return list(map(own, parts, np.cumsum(counts), counts)), population


def _with_population(post: Any, population: Population, terms: Any) -> Any:
    learnt = lift(cast(replace(population, terms=terms), post.dtype), (), post.shape)
    return replace(post, learnt=spread(learnt, post.shape, namespace(post)))


def run(method: Route, problems: Problems) -> Any:
    if method.is_exact or not problems.prior.learns:
        return method.fit(problems)
    (own,), population = _with_learnt_priors([problems])
    return _with_population(method.fit(own), population, problems.terms)


def run_pieces(method: Route, pieces: Iterator[tuple[np.ndarray, Problems]], total: int) -> Any:
    """One posterior from batches that each come with their problems' places among `total`.

    They are taken one at a time, unless a prior must first be learnt from them all.
    """
    first, population = next(pieces), None
    pieces, terms = chain([first], pieces), first[1].terms
    if first[1].prior.learns:
        places, parts = zip(*pieces, strict=True)
        own, population = _with_learnt_priors(parts)
        pieces = zip(places, own, strict=True)

    def fitted() -> Iterator[tuple[np.ndarray, Any]]:
        done = 0
        for where, part in pieces:
            with portion(done, len(where), total):
                post = method.fit(part)
            done += len(where)
            if post.is_multilevel:
                levels.append((where, post.data.levels))
            yield where, post.common

    levels: list[tuple[np.ndarray, Any]] = []
    post = assemble(total, fitted())
    if levels:
        in_order = len(levels) == 1 and np.array_equal(levels[0][0], np.arange(total))
        post = with_levels(post, levels[0][1] if in_order else Binned.of(total, levels))
    return post if population is None else _with_population(post, population, terms)
