"""A posterior as ArviZ takes it."""

from collections.abc import Sequence
from importlib import metadata
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from bayesjax.engine.machine import require_memory
from bayesjax.engine.mapping import map_problems
from bayesjax.model.multilevel.bins import by_bin, has_one_shape
from bayesjax.numerics.blocks import Draws
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status
from bayesjax.reduce.rows import Rows
from bayesjax.results.batch import Count
from bayesjax.results.components import at_draws, effects_name, log_likelihoods
from bayesjax.results.effects import chains_with_effects
from bayesjax.results.samples import NO_DRAWS

# Independent draws are dealt into this many chains, so that ArviZ's R-hat has some to compare.
CHAINS = 4
_SAMPLE = ("chain", "draw")
_TOO_LARGE = "export some of the problems, or fewer draws"


def to_arviz(
    post: Any,
    axes: dict[str, Any],
    terms: Any,
    num_draws: int,
    key: Any,
    observed: Any,
    levels: Any = None,
) -> Any:
    """An `InferenceData` under ArviZ 0.x, and otherwise the `xarray.DataTree` of ArviZ 1.x.

    `post` is flattened, and `axes` has the coordinates of the batch. `observed` is None, or flat
    rows with each one's problem and number. `levels` has the names of each factor's.
    """
    draws, shape = _chains(post, num_draws, key), tuple(map(len, axes.values()))
    axes = {name: _coordinate(labels) for name, labels in axes.items()}
    groupings = post.own_prior.groupings if post.is_multilevel else ()
    factors = _legal_names([grouping.name for grouping in groupings], ())
    variables = _legal_names([block.name for block in post.layout], (*_SAMPLE, *axes))

    def unflat(values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values, 0, 2).reshape(values.shape[1:3] + shape + values.shape[3:])

    posterior, coords = {}, dict(axes)
    for block in post.layout:
        name = variables[block.name]
        own = [f"{name}_dim_{i}" for i in range(len(block.shape))]
        own, labels = (
            (["term"], terms) if post.family and block.name == "coef" else (own, block.labels)
        )
        coords |= {own[0]: list(labels)} if labels else {}
        posterior[name] = ((*_SAMPLE, *axes, *own), unflat(draws[block.name]))
    for grouping in groupings:
        name = factors[grouping.name]
        own = [f"{name}_level", f"{name}_term"]
        coords |= {own[1]: list(grouping.terms)}
        coords |= {own[0]: _coordinate(levels[grouping.name])} if levels else {}
        effects = unflat(draws[effects_name(grouping)])
        posterior[f"{name}_effects"] = ((*_SAMPLE, *axes, *own), effects)
    status = np.array([status.label for status in Status])[post.status].reshape(shape)
    groups: dict[str, Any] = {
        "posterior": (posterior, coords),
        "constant_data": ({"status": (tuple(axes), status)}, axes),
    }
    if "accept_rate" in (post.checks or ()):
        each = unflat(post.form.samples(post).diverging)
        rate = np.broadcast_to(post.checks.accept_rate.reshape(shape), each.shape)
        statistics = {
            # ArviZ's plots need one flag for each draw.
            "diverging": (_SAMPLE, each.reshape(*each.shape[:2], -1).any(-1)),
            "problem_diverging": ((*_SAMPLE, *axes), each),
            "acceptance_rate": ((*_SAMPLE, *axes), rate),
        }
        groups["sample_stats"] = (statistics, axes)
    return _container(groups | (_observations(post, axes, draws, *observed) if observed else {}))


def _legal_names(names: Sequence[str], dims: Sequence[str]) -> dict[str, str]:
    """Each name as netCDF allows it: with `_` for `/`, and after it if the name is taken."""
    found, taken = {}, {*names, *dims}
    for name in names:
        legal = name.replace("/", "_")
        while legal in (dims if legal == name else taken):
            legal += "_"
        found[name] = legal
        taken.add(legal)
    return found


def _coordinate(labels: Any) -> np.ndarray:
    """Keys in a type that netCDF holds: dates and times in UTC, and any odd kind as its text."""
    import pandas

    index = pandas.Index(labels)
    if index.inferred_type in ("date", "datetime", "datetime64"):
        return pandas.to_datetime(index, utc=True).tz_localize(None).to_numpy()
    return index.to_numpy() if index.dtype.kind in "biufm" else np.array(list(map(str, labels)))


def _chains(post: Any, num_draws: int, key: Any) -> Draws:
    """`(problem, chain, draw, *block)`."""
    if post.form.num_draws == 0:
        raise ValueError(NO_DRAWS)
    if not has_one_shape(post):
        raise ValueError(
            "these groups' levels differ; export one, by fit[key].posterior.to_arviz()"
        )
    size = post.size
    if post.is_multilevel:
        size += sum(next(by_bin(post[:1], (1,)))[1].data.levels.structure.effects)
    if post.form.num_draws:
        require_memory(16 * len(post) * post.form.num_draws * size, "these draws", _TOO_LARGE)
        return post._map(chains_with_effects, post.draws) if post.is_multilevel else post.draws
    total = CHAINS * Count(num_draws).value
    require_memory(16 * len(post) * total * post.size, "these draws", _TOO_LARGE)
    found = post.sample(key, total)
    return jax.tree.map(lambda a: a.reshape(len(a), CHAINS, num_draws, *a.shape[2:]), found)


def _log_density(row: Rows, draws: Draws, post: Any) -> jax.Array:
    """Of one row, under each of its problem's draws."""
    family, rows = post.family, jax.tree.map(lambda a: a[None], row).filled(draws.coef.dtype)
    row = jax.tree.map(lambda a: a[0], family.rounded(rows))
    return log_likelihoods(family, at_draws(post, draws, row), row.y, row.weights)


def _observations(
    post: Any, axes: dict[str, Any], draws: Draws, rows: Rows, codes: Any, numbers: Any
) -> dict[str, Any]:
    """The rows that were used, of the problems that have every parameter, along one dimension."""
    answered = np.append(np.isfinite(draws.coef[:, 0, 0]).all(-1), False)
    kept, (_, chains, length, _) = np.flatnonzero(rows.used() & answered[codes]), draws.coef.shape
    require_memory(8 * len(kept) * chains * length, "the pointwise log likelihoods", _TOO_LARGE)
    rows, codes = jax.tree.map(lambda a: a[kept], rows), codes[kept]
    draws = jax.tree.map(lambda a: a.reshape(len(a), chains * length, *a.shape[3:]), draws)
    model = replace(post, form=None, checks=None, data=None, learnt=None, remainder=None)
    density, order = np.empty((chains * length, len(kept))), np.argsort(codes, kind="stable")
    for mine in filter(len, np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)):
        part = jax.tree.map(itemgetter(mine), rows)
        own = jax.tree.map(itemgetter(codes[mine[0]]), (draws, model))
        found = map_problems(
            _log_density, mine.shape, part, shared=own, dtype=float, work=len(density)
        )
        density[:, mine] = found.T
    coords = {"observation": np.arange(len(kept)), "row": ("observation", numbers[kept])}
    places = np.unravel_index(codes, tuple(map(len, axes.values()))) if axes else ()
    for (axis, labels), place in zip(axes.items(), places, strict=True):
        coords[f"of_{axis}"] = ("observation", labels[place])
    pointwise = density.reshape(chains, length, -1)
    return {
        "log_likelihood": ({"y": ((*_SAMPLE, "observation"), pointwise)}, coords),
        "observed_data": ({"y": ("observation", rows.y)}, coords),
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
