"""Fitting, updating and predicting for flat rows that belong to groups of any size."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import starmap
from typing import Any

import jax
import numpy as np

from bayesjax.engine.axes import flat_take, lift
from bayesjax.engine.keys import seeds
from bayesjax.engine.progress import report
from bayesjax.engine.ragged import LENGTHS, Membership, Piece
from bayesjax.fitting.choices import bound, check_memory, choose
from bayesjax.fitting.running import checkpointing, run, run_pieces
from bayesjax.fitting.stores import GroupedFactors, GroupedRows, RowStore, by_levels
from bayesjax.numerics.arrays import on_host, working_dtype
from bayesjax.numerics.blocks import unconstrained
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, worst
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import OPTIONAL, Rows
from bayesjax.results.likelihoods import keeping_likelihoods
from bayesjax.results.posterior import Posterior
from bayesjax.routes.base import Problems
from bayesjax.routes.exact import Exact, stated_prior
from bayesjax.routes.laplace import Laplace
from bayesjax.storage.atomic import PathLike

LIKE_GROUPS, LIKE_DRAWS = 1000, 16
MANY_SINGLES = 20_000


def fit_groups(
    data: RowStore | GroupedFactors,
    *,
    terms: Sequence[str] | None = None,
    ids: np.ndarray | Callable[[], np.ndarray] | None = None,
    prior: Any = None,
    family: Any = "gaussian",
    method: Any = None,
    key: Any = None,
    dtype: Any = None,
    checkpoint: PathLike | None = None,
) -> Posterior:
    """One posterior for each group, and no warning. `ids` are 64-bit identities, to seed draws."""
    if isinstance(data, GroupedFactors):
        count, k, uses = len(data.factor.n), data.factor.x.shape[-1], data.uses
    else:
        count, k, uses = data.count, data.rows.k, data.rows.uses
    if count < 1:
        raise ValueError("there are no groups to fit")
    batch, dtype = (count,), working_dtype(dtype)
    family, prior, method = choose(family, prior, method, uses)
    prior, own = bound(prior, getattr(data, "rows", None), k, terms)
    if own not in ((), (1,), batch):
        raise ValueError(f"the prior has batch shape {own}, but there are {count} groups")
    prior = lift(jax.tree.map(np.asarray, prior), own, batch)
    seed = seeds(key, batch, ids() if callable(ids) else ids) if not method.is_exact else None
    check_memory(method, family, prior, count, k, dtype)
    names = None if terms is None else tuple(terms)
    settings = (prior, family, method, seed, dtype.name)

    if family.reduces and not prior.is_multilevel:
        assert isinstance(data, GroupedRows | GroupedFactors)
        factor = data.reduced(dtype).factor
        with checkpointing(checkpoint, factor, settings):
            post = run(method, Problems(factor, prior, family, uses, seed, batch, dtype, names))
        return keeping_likelihoods(post, [(np.arange(count), factor)]) if names else post
    assert not isinstance(data, GroupedFactors)

    def problems(at: np.ndarray, rows: Rows) -> tuple[np.ndarray, Problems]:
        part, part_seed = flat_take((prior, seed), batch, at)
        return at, Problems(
            rows, part, family, uses, part_seed, at.shape, dtype, names, among=count
        )

    with checkpointing(checkpoint, data.identity, settings):
        pieces = by_levels(data) if prior.is_multilevel else data.dense()
        post = run_pieces(method, starmap(problems, pieces), count)
    return keeping_likelihoods(post, data.dense()) if names else post  # only terms are ranked


def update_groups(post: Posterior, new: Factor, discount: float) -> Posterior:
    """Add each group's new rows. Groups past the posterior's last start from the prior."""
    num_groups = len(new.n)
    known = np.arange(num_groups) < len(post)
    if not known.all():
        if not all(np.all(leaf == leaf[:1]) for leaf in jax.tree.leaves(stated_prior(post))):
            raise ValueError("each group has a prior of its own, so a new group has none")
        # A new group starts as a copy of the first, with its rows discounted to nothing.
        post = flat_take(post, post.shape, np.where(known, np.arange(num_groups), 0))
        n, valid = np.where(known, post.n, 0), post.data.valid | ~known
        post = replace(post, data=replace(post.data, n=n, valid=valid))
    return post.method.absorb(post, new, known * discount, post.uses)


def widened(factor: Factor, places: np.ndarray, k: int, discount: float) -> Factor:
    """With its columns at these rising `places` among k, and zeros in the others."""
    count, rows, root = len(factor.n), np.append(places, k), discount**0.5
    x, y, constant = (np.zeros((count, *s), factor.y.dtype) for s in ((k + 1, k), (k + 1,), (k,)))
    x[:, rows[:, None], places], y[:, rows], constant[:, places] = (
        root * factor.x,
        root * factor.y,
        factor.constant,
    )
    tallies = discount * factor.count, discount * factor.log_weight
    return Factor(x, y, constant, factor.n, *tallies, factor.valid)


def forecast(level: float, pred: Any, _: Rows) -> dict[str, Any]:
    found = dict(zip(("mean", "lower", "upper"), (pred.mean, *pred.interval(level)), strict=True))
    sds = np.sqrt(pred.aleatoric_var), np.sqrt(pred.epistemic_var)
    return found | dict(zip(("aleatoric_sd", "epistemic_sd"), sds, strict=True))


def predict_groups(
    post: Any,
    rows: Rows,
    codes: np.ndarray,
    read: Callable[[Any, Rows], dict[str, Any]],
    wanted: np.ndarray | bool = True,
) -> dict[str, np.ndarray]:
    """What `read` takes from each row's prediction, and its `status`. Any other name gives NaN.

    Each is by its group's posterior; the code -1 is a group that was never seen. Rows that are not
    `wanted` cost nothing, and are NaN.
    """
    rows = post.check_new_rows(rows.X, rows.y, "X", *(getattr(rows, n) for n in OPTIONAL))[0]
    result: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(codes), np.nan))
    result["status"], done = np.full(len(codes), Status.UNKNOWN_GROUP, np.int32), 0
    own = replace(rows, X=None, varying=None)
    for piece, pred in predicted_pieces(post, rows, codes, wanted):
        columns, where = read(pred, jax.tree.map(piece.gather, own)), piece.rows[piece.real]
        for name, values in (columns | {"status": pred.row_status}).items():
            result[name][where] = values[piece.real]
        report("Predicting", done := done + len(where), len(codes))
    return result


def predicted_pieces(
    post: Any, rows: Rows, codes: np.ndarray, wanted: np.ndarray | bool = True
) -> Iterator[tuple[Piece, Any]]:
    for source, members in _sources(post, codes):
        groups = Membership(np.where(wanted, members, -1), len(source))
        # One more shape is worth compiling if it saves padding many single rows.
        lengths = np.append(1, LENGTHS) if np.sum(groups.sizes == 1) > MANY_SINGLES else LENGTHS
        for piece in groups.pieces(True, lengths):
            new = jax.tree.map(piece.gather, rows)
            part = flat_take(source, source.shape, piece.groups)
            yield piece, part.predict(new.X, **new.extras)


def loo_rows(post: Any, data: GroupedRows) -> np.ndarray:
    """`(2, rows)`: each row's log density given the others of its group, and its Pareto k-hat."""
    found = np.full((2, len(data.groups.codes)), np.nan)
    for piece in data.groups.pieces():
        rows = jax.tree.map(piece.gather, data.rows)
        loo = flat_take(post, post.shape, piece.groups).loo(rows.X, rows.y, **rows.extras)
        found[:, piece.rows[piece.real]] = loo.pointwise[piece.real], loo.pareto_k[piece.real]
    return found


def loo_groups(post: Any, data: GroupedRows) -> dict[str, np.ndarray]:
    def each() -> Iterator[tuple[np.ndarray, Any]]:
        for at, rows in data.dense():
            n[at] = rows.used().sum(1)
            yield at, flat_take(post, post.shape, at).loo(rows.X, rows.y, **rows.extras)

    n = np.zeros(len(post), np.int64)
    return loo_columns(post, each(), n)


def loo_columns(
    post: Any, parts: Iterator[tuple[np.ndarray, Any]], n: np.ndarray
) -> dict[str, np.ndarray]:
    """Each group's `elpd`, `se`, largest `pareto_k`, rows used and `status`."""
    found = {name: np.full(len(post), np.nan) for name in ("elpd", "se", "pareto_k")}
    found |= {"n": n, "status": np.array(post.status)}
    done = 0
    for at, loo in parts:
        codes = np.setdiff1d(loo.row_status, [Status.MISSING_INPUT])
        statuses = reduce(worst, (c * (loo.row_status == c).any(1) for c in codes), loo.status)
        found["elpd"][at], found["se"][at], found["status"][at] = loo.elpd, loo.se, statuses
        found["pareto_k"][at] = np.fmax.reduce(loo.pareto_k, axis=1)
        report("Leaving rows out", done := done + len(at), len(post))
    return found


def _sources(post: Any, codes: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """The posteriors to predict from, each with its rows' codes. Unseen groups have no rows yet."""
    yield post, codes
    population = post.population
    if population is not None and population.means is not None and np.any(codes < 0):
        method = Exact() if post.family.reduces else Laplace()
        X, y = np.full((1, post.k), np.nan), np.full(1, np.nan)
        empty = GroupedRows.of(
            X, y, np.zeros(1, int), 1, trials=y if "trials" in post.uses else None
        )
        unseen = fit_groups(empty, prior=population, family=post.family, method=method)
        if post.size > post.k and not post.family.has_sigma and post.usable.any():
            unseen = replace(unseen, form=_like_the_others(unseen.form, post))
        yield unseen, np.where(codes < 0, 0, -1)


def _like_the_others(normal: Any, post: Posterior) -> Any:
    """A population has no part for a dispersion, so an unseen group's is as the fitted ones are."""
    k, usable = post.k, np.flatnonzero(post.usable)
    some = post[usable[:: -(-len(usable) // LIKE_GROUPS)]]
    draws = some.joined(some.sample(0, LIKE_DRAWS)).reshape(-1, post.size)[:, k:]
    with on_host():
        u = np.asarray(jax.vmap(partial(unconstrained, post.family.blocks))(draws))
    mean, basis = np.array(normal.mean), np.array(normal.basis)
    mean[0, k:], basis[0, k:, k:] = u.mean(0), np.diag(u.std(0))
    return replace(normal, mean=mean, basis=basis)
