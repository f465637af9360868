"""The front door for a NumPyro model. It loads the table libraries only for a table."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayesjax.engine.keys import seeds
from bayesjax.engine.progress import showing_progress
from bayesjax.fitting.arguments import Arguments
from bayesjax.fitting.choices import check_key, check_method
from bayesjax.fitting.models import prepare, remedies
from bayesjax.model.sites import Model
from bayesjax.numerics.arrays import has_jax, is_traced, working_dtype
from bayesjax.numerics.status import warn_flagged
from bayesjax.routes.auto import Auto
from bayesjax.routes.base import Route
from bayesjax.storage.atomic import PathLike
from bayesjax.tables.models.posterior import ModelPosterior

if TYPE_CHECKING:
    from bayesjax.tables.models.columns import TableArguments


def fit_model(
    model: Model,
    data: Any = None,
    method: Any = None,
    key: Any = None,
    *,
    by: str | Sequence[str] | None = None,
    shared: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    dtype: Any = None,
    checkpoint: PathLike | None = None,
    **reading: Any,
) -> Any:
    """Fit `model(**data, **shared)` to each problem, by `Auto()` unless `method` says otherwise.

    `data` is a dict whose entries each have a leading axis over the problems, or are lists of
    arrays of unequal lengths; the result is a `Posterior`. Or it is a table, as for `fit_table`,
    whose columns go to the arguments of the same names, for each group of `by`; the result is a
    `ModelFit`. `shared` holds the arguments common to all: arrays, or hashable values such as
    sizes. `init` has values of latent sites, about which the search for the mode starts.

    A problem with no point of finite density gets the status `invalid_data` if its input holds a
    NaN or an infinity, and else `no_mode`.

    >>> import numpyro, numpyro.distributions as dist
    >>> def coin(heads, tosses):
    ...     p = numpyro.sample("p", dist.Beta(1, 1))
    ...     numpyro.sample("heads", dist.Binomial(tosses, p), obs=heads)
    >>> post = fit_model(coin, {"heads": [3, 17]}, shared={"tosses": 18})
    >>> post.sites["p"].mean.round(1)
    array([0.2, 0.9])
    """
    method = checked_route(Auto() if method is None else method)
    read, given = arguments_of(model, data, by, shared, reading, fit_model)
    dtype = working_dtype(dtype, given.arrays)
    check_key(method, key, given.arrays)
    seed = seeds(key, (given.count,), None if read is None else read.groups.hashes())
    in_jax = has_jax(given.arrays) or is_traced(seed, init)
    if in_jax and given.members is not None:
        raise ValueError("a table or ragged lists cannot be traced; call this outside jit")
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype)) if in_jax else dtype
    prepared = prepare(model, given, init, dtype, in_jax)
    if read is None:
        post = ModelPosterior.of(prepared.fit(method, seed, checkpoint), method, prepared)
        if not is_traced(post.status, given.arrays) and np.any(np.asarray(post.status)):
            warn_flagged(post.status, remedies=remedies(given))
        return post

    from bayesjax.tables.models.result import ModelFit

    with showing_progress("Fitting"):
        post = ModelPosterior.of(prepared.fit(method, seed, checkpoint), method, prepared)
    warn_flagged(post.status, read.groups.describe, remedies(given))
    whole = tuple(name for name, values in given.rows.items() if values.dtype.kind == "i")
    common = given.shared | given.constants
    return ModelFit(post, read.counts, read.groups, read.library, common, whole, **read.remembered)


def checked_route(method: Any) -> Route:
    if not check_method(method).fits_models:
        raise ValueError(f"a NumPyro model cannot be fitted by {method}; leave method out")
    return method


def arguments_of(
    model: Model, data: Any, by: Any, shared: Any, reading: dict[str, Any], caller: Any
) -> tuple["TableArguments | None", Arguments]:
    """With what was read, if `data` is a table."""
    if not callable(model):
        raise TypeError(f"the model must be a function, not {type(model).__name__}")
    if by is None and (data is None or isinstance(data, Mapping)):
        for name in reading:
            raise TypeError(f"{caller.__name__} has no argument {name!r} for arrays")
        return None, Arguments.of(data, shared)

    from bayesjax.reading.options import read_options
    from bayesjax.tables.models.columns import first_table

    by = () if by is None else (by,) if isinstance(by, str) else tuple(by)
    return first_table(model, data, by, shared or {}, read_options(reading, caller))
