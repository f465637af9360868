"""The front door for comparing routes on a NumPyro model, a log density or a known target."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesjax.engine import keys
from bayesjax.engine.mapping import map_problems
from bayesjax.fitting.models import Prepared, deadlock_free, prepare
from bayesjax.model.program import Program, initial_point, raw_target
from bayesjax.model.sites import Model
from bayesjax.numerics.arrays import Array, is_traced, working_dtype
from bayesjax.numerics.blocks import split
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.plugins import Code
from bayesjax.report.findings import Subject
from bayesjax.report.gallery import KnownTarget, known_target
from bayesjax.report.routes import DEFAULT, LONG_NUTS, choose_routes
from bayesjax.report.running import MAX_PROBLEMS, Comparison, Contest, run, sample
from bayesjax.routes.stein import scores_of, stein_discrepancy
from bayesjax.tables.models.fit import arguments_of, checked_route
from bayesjax.tables.models.posterior import ModelPosterior, site_terms


def compare_on(
    model: Any,
    data: Any = None,
    methods: Any = None,
    reference: Any = None,
    seeds: int | None = None,
    *,
    by: str | Sequence[str] | None = None,
    shared: Mapping[str, Any] | None = None,
    init: Any = None,
    key: Any = None,
    dtype: Any = None,
    max_problems: int | None = MAX_PROBLEMS,
    **reading: Any,
) -> Comparison:
    """`compare`, for a NumPyro model with the arguments of `fit_model`.

    `model` may also be a name in `gallery`, whose truth is then the reference; or a log density,
    whose one argument is like `init`: an array, or a dict of them.
    """
    if is_traced(data, shared, init, key):
        raise ValueError("compare_on times its routes, so call it outside jit and vmap")
    entries, title, truth_name = choose_routes(methods, ("auto", *DEFAULT)), "", ""
    if isinstance(model, str | KnownTarget):
        if not (data is None and shared is None):
            raise ValueError(
                "a target from the gallery has its own data; leave data and shared out"
            )
        known, title = known_target(model), model if isinstance(model, str) else ""
        model = known.model
        if reference is None:
            reference, truth_name = known.truth(), "the truth"
    title = title or repr(Code(model))
    if data is None and shared is None and callable(model) and _needs_argument(model):
        model, init = _as_model(model, init)
    read, given = arguments_of(model, data, by, shared, reading, compare_on)
    whole = prepare(model, given, init, working_dtype(dtype, given.arrays), False)
    chosen, layout = sample(given.count, max_problems, key), whole.program.reported
    prepared, terms = whole.take(chosen), site_terms(layout)
    if read is None:
        batch = () if data is None else (given.count,)
        subject = Subject.of_arrays(layout, terms, batch, chosen, title)
    else:
        subject = Subject.of_table(layout, terms, read.groups, chosen, title, read.library)

    def fit(method: Any, key: int) -> Any:
        found = prepared.fit(method, keys.seeds(key, chosen.shape, chosen.astype(np.uint64)))
        return ModelPosterior.of(found, method, prepared).flattened()

    def stein(good: np.ndarray) -> Any:
        return partial(_discrepancies, prepared.take(good))

    contest = Contest(fit, checked_route, subject, stein, truth_name)
    return run(contest, entries, LONG_NUTS if reference is None else reference, seeds, key)


def _needs_argument(fn: Callable[..., Any]) -> bool:
    try:
        inspect.signature(fn).bind()
    except TypeError:
        return True
    return False


def _as_model(log_density: Callable[[Any], Array], init: Any) -> tuple[Model, dict[str, Array]]:
    if init is None:
        raise ValueError(
            f"{Code(log_density)!r} takes arguments: for a NumPyro model give data=, and for a log "
            "density give init=, a point like the one that it takes"
        )
    by_name = isinstance(init, Mapping)
    values = {n: np.asarray(a, float) for n, a in (init if by_name else {"x": init}).items()}
    flat = partial(dist.ImproperUniform, dist.constraints.real, ())

    def model() -> None:
        point = {name: numpyro.sample(name, flat(a.shape)) for name, a in values.items()}
        value = log_density(point if by_name else point["x"])
        if jnp.size(value) != 1 or value is None:
            raise ValueError(f"the log density must return one number, not {jnp.shape(value)}")
        numpyro.factor("(log density)", jnp.reshape(value, ()))

    return model, values


def _discrepancies(prepared: Prepared, draws: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    found = np.empty(len(draws))
    for part in prepared.parts:
        at, fn = part.dense.at, deadlock_free(_discrepancy, part.program)
        given, shared = (part.dense.data, draws[at], anchors[at]), (part.program, prepared.shared)
        work = 8 * draws.shape[1] * max(draws.shape[1], int(prepared.n.max()))
        found[at] = map_problems(fn, at.shape, *given, shared=shared, dtype=float, work=work)
    return found


def _discrepancy(data: dict, draws: Array, anchors: Array, program: Program, shared: Any) -> Array:
    """Under the inverse multiquadric, over unconstrained parameters that the reference whitens."""

    def free(flat: Array) -> Array:
        return initial_point(data, split(program.reported, flat), program, flat, shared)

    u, others = jax.vmap(free)(draws), jax.vmap(free)(anchors)
    root = cholesky(jnp.atleast_2d(jnp.cov(others.T)))
    scores = scores_of(raw_target(data, program, shared, u.dtype).log_density, u)
    return stein_discrepancy(u @ invert_upper(root), scores @ root.T, "imq", program.size)
