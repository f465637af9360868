"""The routes that a comparison runs, by name, and how they are timed."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any

import jax
import numpy as np

from bayesjax.engine.keys import seeds
from bayesjax.fitting.choices import check_method
from bayesjax.numerics.plugins import Code
from bayesjax.numerics.status import StatusWarning
from bayesjax.reading.errors import quoted, suggestion
from bayesjax.routes.base import Route
from bayesjax.routes.nuts import NUTS
from bayesjax.routes.svgd import SVGD
from bayesjax.routes.svi import SVI

VARIANTS: dict[str, Route] = {
    "svi_mean_field": SVI(guide="mean_field"),
    "svi_low_rank": SVI(guide="low_rank"),
    "svi_full_rank": SVI(guide="full_rank"),
    "svgd_textbook": SVGD(kernel="textbook"),
}
DEFAULT = "importance", "nuts", "hmc", "laplace", "svi_mean_field", "svi_full_rank", "svgd"
COMPILING = "/jax/core/compile/backend_compile_duration"
LONG_NUTS = NUTS(num_draws=2500, num_warmup=500, target_accept=0.9, adapt_metric=True)


def named_routes() -> dict[str, Route]:
    """Every route at its defaults, and the variants. SVI goes by the name of its guide."""
    kinds = Route.known().items()
    plain = {n: kind() for n, kind in kinds if all(f.default is not MISSING for f in fields(kind))}  # type: ignore[arg-type]
    return {name: route for name, route in plain.items() if name != "svi"} | VARIANTS


def _settings(method: Route) -> dict[str, Any]:
    return {field.name: getattr(method, field.name) for field in fields(method)}  # type: ignore[arg-type]


def route_name(method: Route) -> str:
    """Its name in `named_routes`, or else its kind with the settings that are not the defaults."""
    for name, known in named_routes().items():
        if method == known:
            return name
    usual = {field.name: field.default for field in fields(method)}  # type: ignore[arg-type]
    usual = usual if MISSING in usual.values() else _settings(type(method)())
    changed = (
        f"{name}={value if isinstance(value, int | float | str | Code) else '...'}"
        for name, value in _settings(method).items()
        if value != usual[name]
    )
    return f"{method.name}({', '.join(changed)})"


@dataclass(frozen=True)
class Entry:
    """A route under its name in a comparison, with its budget if that name has several."""

    name: str
    method: Route
    budget: float | None = None

    @property
    def label(self) -> str:
        return self.name if self.budget is None else f"{self.name} ({self.budget:g})"


def _budgets(name: str, given: Sequence[Any]) -> list[Entry]:
    """Of routes, a budget is the first number in which they all differ, or else their place."""

    def route(each: Any) -> Route:
        if not isinstance(each, int | np.integer):
            return as_route(each)
        if not (method := as_route(name)).budget:
            raise ValueError(f"{name} has no budget to vary; list it alone")
        return replace(method, **{method.budget: int(each)})  # type: ignore[type-var]

    routes = list(map(route, given))
    if not routes:
        raise ValueError(f"methods[{name!r}] is an empty list; give it a budget or a route")
    for setting in (routes[0].budget, *_settings(routes[0])):
        values: list[Any] = [getattr(each, setting, None) for each in routes]
        if all(type(v) in (int, float) for v in values) and len(set(values)) == len(routes):
            return [Entry(name, *each) for each in zip(routes, values, strict=True)]
    return [Entry(name, each, place + 1) for place, each in enumerate(routes)]


def choose_routes(methods: Any, default: Sequence[str]) -> list[Entry]:
    """From None, one route, a list of routes or names, or a dict of them or of lists by label."""
    methods = default if methods is None else methods
    if isinstance(methods, Mapping):
        entries = [
            entry
            for name, own in methods.items()
            for entry in (
                _budgets(str(name), own) if _is_list(own) else [Entry(str(name), as_route(own))]
            )
        ]
    else:
        chosen = dict.fromkeys(map(as_route, methods if _is_list(methods) else [methods]))
        entries = [Entry(route_name(method), method) for method in chosen]
    if len({entry.label for entry in entries}) < len(entries):
        raise ValueError("two methods would have the same name; pass a dict of them by label")
    if not entries:
        raise ValueError("methods is empty; name at least one route, or leave it out")
    return entries


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)


def as_route(method: Any) -> Route:
    if not isinstance(method, str):
        return check_method(method)
    name = method.lower().replace("-", "_")
    name = "svi_full_rank" if name == "svi" else name
    if name not in (routes := named_routes()):
        raise ValueError(
            f"There is no route {quoted(method)}.{suggestion(name, routes)} "
            f"The routes are {', '.join(routes)}."
        )
    return routes[name]


def generator(key: Any, stream: int) -> np.random.Generator:
    return np.random.default_rng(np.asarray(seeds(key, ()).fold(stream).words))


def quietly(fit: Callable[[], Any]) -> Any:
    """Fit and read out the means and sds, with no warning: a comparison reports the statuses."""
    with warnings.catch_warnings(action="ignore", category=StatusWarning):
        post = fit()
    post.gathered(lambda marginal: marginal.mean + marginal.sd)
    return post


def timed(fit: Callable[[], Any], warm: bool = True) -> tuple[Any, float, float]:
    """The result, its seconds, and what compiling took on top.

    A run that compiles is made again, and so is the first unless it is `warm`.
    """
    events: list[str] = []

    def note(event: str, duration_secs: float, **details: Any) -> None:
        events.append(event)

    def once() -> tuple[Any, float]:
        start = time.perf_counter()
        return quietly(fit), time.perf_counter() - start

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        post, first = once()
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    seconds = first if warm and COMPILING not in events else min(first, once()[1])
    return post, seconds, first - seconds
