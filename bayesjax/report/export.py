"""Results as ArviZ takes them."""

from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.machine import require_memory
from bayesjax.engine.mapping import map_problems
from bayesjax.model.families import Family
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status
from bayesjax.reduce.rows import Rows
from bayesjax.report.case import array_rows, plain_table, table_rows, used_rows
from bayesjax.report.named import Named, joined, named
from bayesjax.results.approximate import SamplePosterior
from bayesjax.results.base import Count
from bayesjax.results.convergence import ChainDiagnostics
from bayesjax.results.program import ModelPosterior

# Independent draws are dealt into this many chains, so that ArviZ's R-hat has some to compare.
CHAINS = 4
_SAMPLE = ("chain", "draw")
_TOO_LARGE = "export some of the problems, or fewer draws"


def to_arviz(
    result: Any,
    data: Any = None,
    y: Any = None,
    *,
    num_draws: int = 1000,
    key: Any = None,
    **options: Any,
) -> Any:
    """An `InferenceData` under ArviZ 0.x, and otherwise the `xarray.DataTree` of ArviZ 1.x.

    A sampler's chains and SVGD's particles go as they are; the other routes give 4 chains of
    `num_draws` independent draws. Given the fitted rows (`X, y` with any weights, offset and
    trials, or a table with any reading options) it adds the pointwise log likelihood.
    """
    if isinstance(result, ModelPosterior):
        if data is not None:
            raise ValueError("the log likelihood is exported for regressions, not for fit_model")
        return _container(_model_groups(jax.tree.map(np.asarray, result)))
    whole = named(result)
    post, values = whole.post, _chains(whole.post, num_draws, key)
    axes = _axes(whole)
    terms = whole.terms if whole.table else np.arange(post.k)
    unflat = values.reshape(*values.shape[:2], *map(len, axes.values()), -1)
    posterior = {"coef": ((*_SAMPLE, *axes, "term"), unflat[..., : post.k])}
    if post.family.extra:
        posterior[post.family.extra] = ((*_SAMPLE, *axes), unflat[..., -1])
    groups = {"posterior": (posterior, axes | {"term": terms}), **_statistics(post, axes, values)}
    if data is not None:
        groups |= _observations(whole, axes, values, data, y, options)
    return _container(groups)


def _axes(whole: Named) -> dict[str, Any]:
    """The batch's dimensions, with their coordinates."""
    if whole.table is None:
        names = [f"problem_{i}" for i in range(len(whole.shape))]
        names = ["problem"] if len(names) == 1 else names
        return {name: np.arange(size) for name, size in zip(names, whole.shape, strict=True)}
    if not whole.table.keys.keys:
        return {}
    keys = list(whole.table)
    if len(whole.table.keys.keys) > 1:
        labels = list(map(whole.label, range(len(keys))))
        keys = labels if len(set(labels)) == len(keys) else list(map(str, keys))
    return {"group": keys}


def _chains(post: Any, num_draws: int, key: Any) -> np.ndarray:
    """`(chain, draw, problem, parameter)`."""
    if isinstance(post, SamplePosterior):
        _ = post.approximation.flat  # raises where no draws were kept
        return np.moveaxis(joined(post.draws), 0, 2)
    total = CHAINS * Count(num_draws).value
    require_memory(16 * len(post) * total * (post.k + 1), "these draws", _TOO_LARGE)
    values = joined(post.sample(key, total)).reshape(len(post), CHAINS, num_draws, -1)
    return np.moveaxis(values, 0, 2)


def _statistics(post: Any, axes: dict[str, Any], values: np.ndarray) -> dict[str, Any]:
    shape, labels = tuple(map(len, axes.values())), np.array([status.label for status in Status])
    facts = {"status": (tuple(axes), labels[post.status].reshape(shape))}
    groups = {"constant_data": (facts, axes)}
    if isinstance(post.diagnostics, ChainDiagnostics):
        each = np.moveaxis(post.approximation.diverging, 0, 2).reshape(*values.shape[:2], *shape)
        rate = np.broadcast_to(post.diagnostics.accept_rate.reshape(shape), each.shape)
        statistics = {
            # ArviZ's plots need one flag for each draw.
            "diverging": (_SAMPLE, each.reshape(*each.shape[:2], -1).any(-1)),
            "problem_diverging": ((*_SAMPLE, *axes), each),
            "acceptance_rate": ((*_SAMPLE, *axes), rate),
        }
        groups["sample_stats"] = (statistics, axes)  # type: ignore[assignment]
    return groups


def _model_groups(post: ModelPosterior) -> dict[str, Any]:
    _ = post.approximation.flat  # raises where no draws were kept
    axes, posterior = {"problem": np.arange(len(post))}, {}
    for name, draws in post.draws.items():
        own = [f"{name}_dim_{i}" for i in range(draws.ndim - 3)]
        posterior[name] = ((*_SAMPLE, "problem", *own), np.moveaxis(draws, 0, 2))
    values = np.moveaxis(post.approximation.values, 0, 2)
    return {"posterior": (posterior, axes), **_statistics(post, axes, values)}


def _log_density(row: Rows, values: jax.Array, family: Family) -> jax.Array:
    """Of one row, under each of its problem's `(draws, parameters)`."""
    row = jax.tree.map(lambda a: a[None], row).filled(values.dtype)
    eta = values[:, : row.k] @ row.X[0] + row.offset
    log_extra = jnp.log(values[:, -1]) if family.extra else jnp.zeros_like(eta)
    density = family.kernel(eta, log_extra, row) + family.constant(row)
    return density * row.weights if family.discrete else density


def _observations(
    whole: Named, axes: dict[str, Any], values: np.ndarray, data: Any, y: Any, options: Any
) -> dict[str, Any]:
    """The rows that were used, of the problems that have every parameter, along one dimension."""
    post, name = whole.post, "y"
    if whole.table is None:
        rows = array_rows(whole, data, y, options, np.arange(len(post)))
        codes, numbers = np.indices(rows.y.shape).reshape(2, -1)
        rows = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), rows)
    else:
        rows, codes = table_rows(whole.table, plain_table(whole.table, data, options))
        numbers = np.arange(len(codes))
    answered = np.append(np.isfinite(values[0, 0]).all(-1), False)
    kept = np.flatnonzero(used_rows(rows) & answered[codes])
    draws = values.reshape(-1, *values.shape[2:])
    require_memory(8 * len(kept) * len(draws), "the pointwise log likelihoods", _TOO_LARGE)
    rows, codes = jax.tree.map(lambda a: a[kept], rows), codes[kept]
    if post.prior.knows_noise:
        given = 1 if rows.weights is None else rows.weights
        rows = replace(rows, weights=given / post.prior.sigma[codes] ** 2)
    density, order = np.empty((len(draws), len(kept))), np.argsort(codes, kind="stable")
    for mine in filter(len, np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)):
        part, shared = jax.tree.map(lambda a, i=mine: a[i], rows), draws[:, codes[mine[0]]]
        density[:, mine] = map_problems(
            _log_density,
            mine.shape,
            part,
            shared=(shared, post.family),
            dtype=float,
            work=len(draws),
        ).T
    coords = {"observation": np.arange(len(kept)), "row": ("observation", numbers[kept])}
    places = np.unravel_index(codes, tuple(map(len, axes.values()))) if axes else ()
    for (axis, labels), place in zip(axes.items(), places, strict=True):
        coords[f"of_{axis}"] = ("observation", np.asarray(labels)[place])
    pointwise = density.reshape(*values.shape[:2], -1)
    return {
        "log_likelihood": ({name: ((*_SAMPLE, "observation"), pointwise)}, coords),
        "observed_data": ({name: ("observation", rows.y)}, coords),
    }


def _container(groups: dict[str, Any]) -> Any:
    import xarray

    attrs = {"inference_library": "bayesjax"}
    sets = {name: xarray.Dataset(data, coords, attrs) for name, (data, coords) in groups.items()}
    for name, found in sets.items():
        unlabelled = (dim for dim in found.dims if dim not in found.coords)
        sets[name] = found.assign_coords({dim: np.arange(found.sizes[dim]) for dim in unlabelled})
    try:
        legacy = metadata.version("arviz").startswith("0.")
    except metadata.PackageNotFoundError:
        legacy = False
    if not legacy:
        return xarray.DataTree.from_dict(sets)
    import arviz

    return arviz.InferenceData(**sets)  # type: ignore[arg-type]
