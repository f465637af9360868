"""Our approximate routes, by the names that `--routes` takes."""

import warnings
from typing import Any

import bayesjax as bj

ROUTES = {
    name.lower(): name
    for name in ("Auto", "Importance", "Laplace", "HMC", "NUTS", "MCMC", "SVI", "SVGD")
}


def fit(*data: Any, **model: Any) -> Any:
    """`bj.fit` without its warning: workloads report statuses."""
    with warnings.catch_warnings(action="ignore", category=bj.StatusWarning):
        return bj.fit(*data, **model)


def fit_by(route: str, *data: Any, **model: Any) -> Any:
    """By a route at its defaults."""
    if route not in ROUTES:
        raise ValueError(f"no route is called {route!r}; choose from {', '.join(ROUTES)}")
    return fit(*data, method=getattr(bj, ROUTES[route])(), **model)
