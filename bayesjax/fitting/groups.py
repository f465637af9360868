"""Fitting, updating and predicting for flat rows that belong to groups of any size."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from bayesjax.batching.arrays import flat_take, lift, working_dtype
from bayesjax.batching.keys import seeds
from bayesjax.batching.progress import portion, report
from bayesjax.batching.pytree import replace
from bayesjax.batching.ragged import Groups, assemble
from bayesjax.fitting.choices import choose
from bayesjax.methods.base import Problems
from bayesjax.model.families import Gaussian
from bayesjax.model.reduce import reduce_groups
from bayesjax.model.rows import check_rows
from bayesjax.model.status import Status, warn_flagged
from bayesjax.posterior.conjugate import ConjugatePosterior
from bayesjax.posterior.marginals import tail_probability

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

    def fit_pieces() -> Iterator[tuple[np.ndarray, Any]]:
        done = 0
        for piece in groups.pieces():
            part, seed_part = flat_take((prior, seed), batch, piece.groups)
            data, shape = jax.tree.map(piece.gather, rows), piece.groups.shape
            with portion(done, shape[0], num_groups):
                post = method.fit(Problems(data, part, family, rows.uses, seed_part, shape, dtype))
            done += shape[0]
            yield piece.groups, post

    if isinstance(family, Gaussian):
        factor = reduce_groups(rows, groups, dtype)
        post = method.fit(Problems(factor, prior, family, rows.uses, seed, batch, dtype))
    else:
        post = assemble(num_groups, fit_pieces())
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
    if not isinstance(post, ConjugatePosterior):
        raise ValueError(
            f"a fit by {type(post.method).__name__} cannot be updated; fit all the rows again"
        )
    rows = post.check_new_rows(X, y, "X", weights, offset)[0]
    new = reduce_groups(rows, Groups(codes, num_groups), post.dtype)
    known = np.arange(num_groups) < len(post)
    if not known.all():
        if not all(np.all(leaf == leaf[:1]) for leaf in jax.tree.leaves(post.prior)):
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
    for piece in Groups(codes, len(post)).pieces(skip_empty=True):
        new = jax.tree.map(piece.gather, rows)
        part = flat_take(post, post.shape, piece.groups)
        pred = part.predict(new.X, weights=new.weights, offset=new.offset, trials=new.trials)
        sds = np.sqrt(pred.aleatoric_var), np.sqrt(pred.epistemic_var)
        columns = (pred.mean, *pred.interval(level), *sds, pred.row_status)
        where = piece.rows[piece.real]
        for into, values in zip(result.values(), columns, strict=True):
            into[where] = values[piece.real]
        done += len(where)
        report("Predicting", done, len(codes))
    return result
