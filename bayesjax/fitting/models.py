"""`fit_model`, for any NumPyro model with continuous latent variables."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from bayesjax.engine.keys import seeds
from bayesjax.fitting.choices import check_key, check_method
from bayesjax.model.program import inspect_model, start_program
from bayesjax.model.traced import one_matrix_at_a_time
from bayesjax.numerics.arrays import (
    Array,
    as_numbers,
    cast,
    has_jax,
    is_traced,
    on_host,
    working_dtype,
)
from bayesjax.numerics.blocks import total_size
from bayesjax.numerics.status import Status, warn_flagged
from bayesjax.results.posterior import Posterior
from bayesjax.routes.auto import Auto


def fit_model(
    model: Callable[..., Any],
    data: Mapping[str, Any],
    method: Any = None,
    key: Any = None,
    *,
    shared: Mapping[str, Any] | None = None,
    dtype: Any = None,
) -> Posterior:
    """Fit `model(**data, **shared)` to each problem, by `Auto()` unless `method` says otherwise.

    Every array in `data` has a leading axis over the problems. `shared` holds the arguments common
    to all: arrays, or hashable values such as sizes. A problem with no point of finite density
    gets the status `invalid_data` if its input holds a NaN or an infinity, and else `no_mode`.

    >>> import numpyro, numpyro.distributions as dist
    >>> def coin(heads, tosses):
    ...     p = numpyro.sample("p", dist.Beta(1, 1))
    ...     numpyro.sample("heads", dist.Binomial(tosses, p), obs=heads)
    >>> post = fit_model(coin, {"heads": [3, 17]}, shared={"tosses": 18})
    >>> post.sites["p"].mean.round(1)
    array([0.2, 0.9])
    """
    method = check_method(Auto() if method is None else method)
    if method.is_exact:
        raise ValueError(f"a NumPyro model cannot be fitted by {method}; leave method out")
    own = {name: as_numbers(value, f"data[{name!r}]") for name, value in data.items()}
    lengths = {name: array.shape[:1] for name, array in own.items()}
    if len(set(lengths.values())) != 1 or () in lengths.values():
        raise ValueError(
            f"every entry of data needs the same leading axis, over the problems, not {lengths}; "
            "pass the arguments that all problems share in shared="
        )
    shared = dict(shared or {})
    if both := own.keys() & shared.keys():
        raise ValueError(f"{sorted(both)} are in both data and shared")
    arrays = {
        name: as_numbers(value, f"shared[{name!r}]")
        for name, value in shared.items()
        if isinstance(value, list | float) or _is_array(value)
    }
    constants = {name: value for name, value in shared.items() if name not in arrays}

    batch, dtype = next(iter(lengths.values())), working_dtype(dtype, own, arrays)
    check_key(method, key, (own, arrays))
    seed = seeds(key, batch)
    in_jax = has_jax(own, arrays) or is_traced(seed)
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype)) if in_jax else dtype
    own, arrays = cast((own, arrays), dtype)
    with nullcontext() if in_jax else on_host():
        one = {name: jax.ShapeDtypeStruct(a.shape[1:], a.dtype) for name, a in own.items()}
        program = inspect_model(model, one | arrays, constants, dtype)
    size = max(program.size, total_size(program.reported))
    method.check_memory(batch[0], size, True, dtype)
    prepare = one_matrix_at_a_time(start_program) if program.calls_lapack else start_program
    outcome, _ = method.solve(prepare, (own, program), seed, batch, dtype, size, arrays)
    if not is_traced(outcome.status, own, arrays) and np.any(np.asarray(outcome.status)):
        warn_flagged(outcome.status, remedies=_remedies(own, arrays))
    return Posterior(outcome.status, outcome.form, outcome.checks, method, program.reported)


def _is_array(value: Any) -> bool:
    """Of any library, such as a pandas Series. A NumPy scalar may be a size, so it is not one."""
    return hasattr(value, "__array__") and not isinstance(value, np.generic | type)


def _remedies(own: dict[str, Array], shared: dict[str, Array]) -> dict[Status, str]:
    spoilt = " and ".join(
        f"{argument}[{name!r}]"
        for argument, arrays in (("data", own), ("shared", shared))
        for name, array in arrays.items()
        if not np.isfinite(array).all()
    )
    return {
        Status.INVALID_DATA: f"there is a NaN or an infinity in {spoilt}; fill it in, and leave "
        "missing observations out with numpyro.handlers.mask",
        Status.NO_MODE: "no search found a peak of finite density; check that the data lie in the "
        "model's support and that its priors are proper, or try another parametrisation",
    }
