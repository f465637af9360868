"""The routes that a comparison runs, by name, and how they are timed."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from bayesjax.fitting.choices import check_method
from bayesjax.numerics.status import StatusWarning
from bayesjax.reading.errors import quoted, suggestion
from bayesjax.report.named import gather
from bayesjax.routes.base import Method
from bayesjax.routes.exact import Exact
from bayesjax.routes.hmc import HMC
from bayesjax.routes.laplace import Laplace
from bayesjax.routes.mcmc import MCMC
from bayesjax.routes.nuts import NUTS
from bayesjax.routes.svgd import SVGD
from bayesjax.routes.svi import SVI

ROUTES: dict[str, Method] = {
    "exact": Exact(),
    "mcmc": MCMC(),
    "nuts": NUTS(),
    "hmc": HMC(),
    "laplace": Laplace(),
    "svi_mean_field": SVI(guide="mean_field"),
    "svi_low_rank": SVI(guide="low_rank"),
    "svi_full_rank": SVI(guide="full_rank"),
    "svgd": SVGD(),
    "svgd_textbook": SVGD(kernel="textbook"),
}
DEFAULT = ("exact", "nuts", "hmc", "laplace", "svi_mean_field", "svi_full_rank", "svgd")
LONG_NUTS = NUTS(num_draws=2500, num_warmup=500, target_accept=0.9, adapt_metric=True)


def route_name(method: Method) -> str:
    """Its name in `ROUTES`, or else its kind with the settings that are not the defaults."""
    for name, known in ROUTES.items():
        if method == known:
            return name
    values = ((field, getattr(method, field.name)) for field in fields(method))  # type: ignore[arg-type]
    changed = (
        f"{field.name}={value if isinstance(value, int | float | str) else '...'}"
        for field, value in values
        if value != field.default
    )
    return f"{type(method).__name__.lower()}({', '.join(changed)})"


def choose_routes(methods: Any, has_exact: bool) -> dict[str, Method]:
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


def as_route(method: Any) -> Method:
    if not isinstance(method, str):
        return check_method(method)
    name = method.lower().replace("-", "_")
    name = "svi_full_rank" if name == "svi" else name
    if name not in ROUTES:
        raise ValueError(
            f"There is no route {quoted(method)}.{suggestion(name, ROUTES)} "
            f"The routes are {', '.join(ROUTES)}."
        )
    return ROUTES[name]


@dataclass(frozen=True)
class Timed:
    post: Any
    seconds: float
    compile_seconds: float


def quietly(fit: Callable[[], Any]) -> Any:
    """Fit and read out the means and sds, with no warning: a comparison reports the statuses."""
    with warnings.catch_warnings(action="ignore", category=StatusWarning):
        post = fit()
    gather(post, lambda marginal: marginal.mean + marginal.sd)
    return post


def timed(fit: Callable[[], Any], repeats: int = 1) -> Timed:
    """The best of `repeats` runs after a first one, whose extra time is put down to compiling."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        post = quietly(fit)
        times.append(time.perf_counter() - start)
    return Timed(post, min(times), times[0] - min(times))
