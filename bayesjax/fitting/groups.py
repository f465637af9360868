"""Fitting, updating and predicting for flat rows that belong to groups of any size."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from bayesjax.batching.arrays import flat_take, lift, working_dtype
from bayesjax.batching.keys import seeds
from bayesjax.batching.progress import report
from bayesjax.batching.pytree import replace
from bayesjax.batching.ragged import Groups, Piece
from bayesjax.fitting.choices import choose
from bayesjax.fitting.running import run
from bayesjax.methods.base import Problems
from bayesjax.methods.exact import Exact
from bayesjax.methods.laplace import Laplace
from bayesjax.model.families import Gaussian
from bayesjax.model.reduce import reduce_groups
from bayesjax.model.rows import check_rows
from bayesjax.model.status import Status, StatusWarning, warn_flagged
from bayesjax.posterior.marginals import tail_probability
from bayesjax.posterior.updatable import FactorPosterior

Describe = Callable[[int], str] | None
PREDICTED = ("mean", "lower", "upper", "aleatoric_sd", "epistemic_sd")


def fit_groups(
    X: np.ndarray,
    y: np.ndarray,
    codes: np.ndarray,
    num_groups: int,
    *,
    terms: Sequence[str] | None = None,
    describe: Describe = None,
    ids: np.ndarray | Callable[[], np.ndarray] | None = None,
    prior: Any = None,
    family: Any = "gaussian",
    method: Any = None,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    trials: np.ndarray | None = None,
    key: Any = None,
    dtype: Any = None,
) -> Any:
    """One posterior for each group. `codes` gives each row's group, or -1 to leave it out.

    `ids` are the groups' 64-bit identities, which seed their draws, and `describe` names a group
    in the warning.
    """
    if num_groups < 1:
        raise ValueError("there are no groups to fit")
    rows = check_rows(X, y, weights=weights, offset=offset, trials=trials)[0]
    groups, batch, dtype = Groups(codes, num_groups), (num_groups,), working_dtype(dtype)
    family, prior, method = choose(family, prior, method, rows.uses)
    prior, own = prior.bind(rows.k, terms)
    if own not in ((), (1,), batch):
        raise ValueError(f"the prior has batch shape {own}, but there are {num_groups} groups")
    prior = lift(jax.tree.map(np.asarray, prior), own, batch)
    seed = seeds(key, batch, ids() if callable(ids) else ids) if method.random else None
    method.check_memory(num_groups, rows.k + (family.extra is not None), dtype)

    names = None if terms is None else tuple(terms)

    def problems_in(piece: Piece) -> Problems:
        part, part_seed = flat_take((prior, seed), batch, piece.groups)
        data, shape = jax.tree.map(piece.gather, rows), piece.groups.shape
        return Problems(data, part, family, rows.uses, part_seed, shape, dtype, names)

    if isinstance(family, Gaussian):
        factor = reduce_groups(rows, groups, dtype)
        post = run(method, [Problems(factor, prior, family, rows.uses, seed, batch, dtype, names)])
    else:
        pieces = list(groups.pieces())
        post = run(method, map(problems_in, pieces), [piece.groups for piece in pieces])
    warn_flagged(post.status, describe)
    return post


def update_groups(
    post: Any,
    X: np.ndarray,
    y: np.ndarray,
    codes: np.ndarray,
    num_groups: int,
    *,
    describe: Describe = None,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
) -> Any:
    """Add rows to the groups. Groups past the posterior's last start from the prior."""
    if not isinstance(post, FactorPosterior):
        raise ValueError(
            f"a fit by {type(post.method).__name__} cannot be updated; fit all the rows again"
        )
    rows = post.check_new_rows(X, y, "X", weights, offset)[0]
    new = reduce_groups(rows, Groups(codes, num_groups), post.dtype)
    known = np.arange(num_groups) < len(post)
    if not known.all():
        if not all(np.all(leaf == leaf[:1]) for leaf in jax.tree.leaves(post.stated_prior())):
            raise ValueError("each group has a prior of its own, so a new group has none")
        # A new group starts as a copy of the first, with its rows discounted to nothing.
        post = flat_take(post, post.shape, np.where(known, np.arange(num_groups), 0))
        n, valid = np.where(known, post.n, 0), post.factor.valid | ~known
        post = replace(post, factor=replace(post.factor, n=n, valid=valid))
    post = post.absorb(new, known.astype(float), post.uses)
    warn_flagged(post.status, describe)
    return post


def predict_groups(
    post: Any,
    X: np.ndarray,
    codes: np.ndarray,
    level: float,
    *,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    trials: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Predict each row from its group's posterior; the code -1 is a group that was never seen."""
    tail_probability(level)
    rows = post.check_new_rows(X, None, "X", weights, offset, trials)[0]
    result = {name: np.full(len(codes), np.nan) for name in PREDICTED}
    result["status"] = np.full(len(codes), Status.UNKNOWN_GROUP, np.int32)
    done = 0
    for source, members in _sources(post, codes):
        for piece in Groups(members, len(source)).pieces(skip_empty=True):
            new = jax.tree.map(piece.gather, rows)
            part = flat_take(source, source.shape, piece.groups)
            pred = part.predict(new.X, weights=new.weights, offset=new.offset, trials=new.trials)
            sds = np.sqrt(pred.aleatoric_var), np.sqrt(pred.epistemic_var)
            columns = (pred.mean, *pred.interval(level), *sds, pred.row_status)
            where = piece.rows[piece.real]
            for into, values in zip(result.values(), columns, strict=True):
                into[where] = values[piece.real]
            done += len(where)
            report("Predicting", done, len(codes))
    return result


def _sources(post: Any, codes: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """The posteriors to predict from, each with its rows' codes. Unseen groups have no rows yet."""
    yield post, codes
    population = post.population
    if population is not None and population.means is not None and np.any(codes < 0):
        method = Exact() if isinstance(post.family, Gaussian) else Laplace()
        nothing = np.full(1, np.nan)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", StatusWarning)  # each row carries the status
            unseen = fit_groups(
                np.full((1, post.k), np.nan),
                nothing,
                np.zeros(1, int),
                1,
                prior=population,
                family=post.family,
                method=method,
                trials=nothing if "trials" in post.uses else None,
            )
        yield unseen, np.where(codes < 0, 0, -1)
