"""Run a route over one or several dense batches, learning their prior first if it is pooled."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any

import jax
import numpy as np

from bayesjax.engine.cache import SOURCES
from bayesjax.engine.progress import portion
from bayesjax.engine.ragged import assemble
from bayesjax.engine.user_code import user_code_hash
from bayesjax.model.multilevel.bins import Binned, with_levels
from bayesjax.numerics.pytree import replace
from bayesjax.routes.base import Problems, Route
from bayesjax.routes.pooling.groups import fit_own, fit_pooled, own_priors, with_population
from bayesjax.storage.atomic import PathLike
from bayesjax.storage.checkpoint import keeping_pieces


def checkpointing(path: PathLike | None, data: Any, settings: Any) -> AbstractContextManager:
    """Keep a run's pieces in the folder `path`, if there is one. Only the same code resumes it."""
    if path is None:
        return nullcontext()
    code = SOURCES, user_code_hash(jax.tree.structure(settings))
    return keeping_pieces(path, data, settings, code)


def run(method: Route, problems: Problems) -> Any:
    def fit(inputs: dict[str, Any]) -> Any:
        own = replace(problems, **inputs)
        return fit_pooled(method, own) if own.prior.learns else method.fit(own)

    inputs = {"data": problems.data, "prior": problems.prior, "rows": problems.rows}
    first = method.first_stage(problems.family, problems.prior, problems.k)
    return first.guarded(fit, inputs, problems.prior, problems.k)


def run_pieces(method: Route, pieces: Iterator[tuple[np.ndarray, Problems]], total: int) -> Any:
    """One posterior from batches that each come with their problems' places among `total`.

    They are taken one at a time, unless a prior must first be learnt from them all.
    """
    first, population = next(pieces), None
    pieces = chain([first], pieces)
    if first[1].prior.learns:
        places, parts = zip(*pieces, strict=True)
        own, population = own_priors(parts)
        pieces = zip(places, own, strict=True)

    def fitted() -> Iterator[tuple[np.ndarray, Any]]:
        done = 0
        for where, part in pieces:
            with portion(done, len(where), total):
                post = method.fit(part) if population is None else fit_own(method, part)
            done += len(where)
            if post.is_multilevel:
                levels.append((where, post.data.levels))
            yield where, post.common

    levels: list[tuple[np.ndarray, Any]] = []
    post = assemble(total, fitted())
    if levels:
        in_order = len(levels) == 1 and np.array_equal(levels[0][0], np.arange(total))
        post = with_levels(post, levels[0][1] if in_order else Binned.of(total, levels))
    return with_population(post, population)
