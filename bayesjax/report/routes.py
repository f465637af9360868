"""The routes that a comparison runs, by name, and how they are timed."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any

from bayesjax.fitting.choices import check_method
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
DEFAULT = (
    "exact",
    "importance",
    "nuts",
    "hmc",
    "laplace",
    "svi_mean_field",
    "svi_full_rank",
    "svgd",
)
LONG_NUTS = NUTS(num_draws=2500, num_warmup=500, target_accept=0.9, adapt_metric=True)


def named_routes() -> dict[str, Route]:
    """Every route at its defaults, and the variants. SVI goes by the name of its guide."""
    kinds = Route.known().items()
    plain = {n: kind() for n, kind in kinds if all(f.default is not MISSING for f in fields(kind))}  # type: ignore[arg-type]
    return {name: route for name, route in plain.items() if name != "svi"} | VARIANTS


def route_name(method: Route) -> str:
    """Its name in `named_routes`, or else its kind with the settings that are not the defaults."""
    for name, known in named_routes().items():
        if method == known:
            return name
    values = ((field, getattr(method, field.name)) for field in fields(method))  # type: ignore[arg-type]
    changed = (
        f"{field.name}={value if isinstance(value, int | float | str) else '...'}"
        for field, value in values
        if value != field.default
    )
    return f"{method.name}({', '.join(changed)})"


def choose_routes(methods: Any, has_exact: bool) -> dict[str, Route]:
    """From None, one route, a list of routes or names, or a dict of them by label."""
    if methods is None:
        methods = [name for name in DEFAULT if has_exact or name != "exact"]
    if isinstance(methods, Mapping):
        routes = {str(label): as_route(method) for label, method in methods.items()}
    else:
        several = isinstance(methods, Sequence) and not isinstance(methods, str)
        chosen = list(dict.fromkeys(map(as_route, methods if several else [methods])))
        routes = {route_name(method): method for method in chosen}
        if len(routes) < len(chosen):
            raise ValueError("two methods would have the same name; pass a dict of them by label")
    if not routes:
        raise ValueError("methods is empty; name at least one route, or leave it out")
    return routes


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


@dataclass(frozen=True)
class Timed:
    post: Any
    seconds: float
    compile_seconds: float


def quietly(fit: Callable[[], Any]) -> Any:
    """Fit and read out the means and sds, with no warning: a comparison reports the statuses."""
    with warnings.catch_warnings(action="ignore", category=StatusWarning):
        post = fit()
    post.gathered(lambda marginal: marginal.mean + marginal.sd)
    return post


def timed(fit: Callable[[], Any], repeats: int = 1) -> Timed:
    """The best of `repeats` runs after a first one, whose extra time is put down to compiling."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        post = quietly(fit)
        times.append(time.perf_counter() - start)
    return Timed(post, min(times), times[0] - min(times))
