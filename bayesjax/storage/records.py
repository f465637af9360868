"""A result as JSON that points to its arrays, and back.

A record is stored under its class's name with its fields, and only the names listed here can be
built. So a change to any of these classes' fields is a change of format: see docs/saving.md.
"""

import dataclasses
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from bayesjax.numerics.arrays import compact
from bayesjax.numerics.pytree import build
from bayesjax.storage import distributions

_KINDS = {
    "engine.keys": "Seed",
    "fitting.classical": "LeastSquares",
    "routes.approximate": "Outcome",
    "routes.exact": "Exact",
    "routes.hmc": "HMC",
    "routes.laplace": "Laplace LaplaceDiagnostics",
    "routes.mcmc": "MCMC",
    "routes.nuts": "NUTS",
    "routes.pooling.proportions": "LearntBeta",
    "routes.svgd": "SVGD ParticleDiagnostics",
    "routes.svi": "SVI VariationalDiagnostics",
    "model.conjugate": "Conjugate Jeffreys PriorRows Zellner",
    "reduce.factor": "Factor",
    "reduce.merging": "Remainder",
    "reduce.solve": "Solved",
    "model.joint_normal": "JointNormal",
    "model.known_noise": "KnownNoise",
    "model.running": "Running",
    "model.families": "Gaussian KnownGaussian StudentT Bernoulli Binomial Poisson NegativeBinomial",
    "model.independent": "Independent",
    "numerics.least_squares": "Solution",
    "model.population": "Pooled Population",
    "model.regression": "Facts",
    "reduce.rows": "Rows",
    "model.weak": "Weak",
    "results.approximate": "NormalPosterior SamplePosterior",
    "results.approximations": "Normal Samples",
    "results.conjugate": "ConjugatePosterior",
    "results.convergence": "ChainDiagnostics",
    "results.marginals": "StudentMarginal",
    "results.program": "ModelPosterior",
    "results.proportion": "BetaMarginal BetaPosterior",
    "results.quadrature": "QuadratureDiagnostics QuadraturePosterior",
    "formula.design": "Design",
    "tables.groups": "Groups",
    "tables.layout": "Layout",
    "tables.result": "TableFit",
    "tables.rows": "RowCounts",
}
_HOMES = {name: f"bayesjax.{module}" for module, names in _KINDS.items() for name in names.split()}


class Unsaved:
    """Stands where the caller's own code was: a formula's function, or an optimiser."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(
            "The formula calls a function of your own, and a saved fit holds no code. "
            "In Python, pass it again: bj.load(path, functions={...})."
        )

    def __repr__(self) -> str:
        return "<not saved>"


UNSAVED = Unsaved()


def encode(value: Any, store: Callable[[Any], str]) -> Any:
    """`store` keeps a NumPy or Arrow array, and returns its name."""

    def each(named: dict[str, Any]) -> dict[str, Any]:
        return {name: encode(part, store) for name, part in named.items()}

    kind = type(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if isinstance(value, np.generic):  # may be a setting, which must stay hashable
            return {"scalar": store(np.asarray(value))}
        array = np.asarray(value)
        return {"array": store(compact(array, array.ndim)), "shape": list(array.shape)}
    if kind is float and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if kind is list:
        return [encode(part, store) for part in value]
    if kind is dict:
        return {"dict": each(value)}
    if kind in (tuple, frozenset):
        items = list(value) if kind is tuple else sorted(value)
        return {"tuple" if kind is tuple else "set": encode(items, store)}
    if kind.__module__.startswith("pyarrow"):
        return {"column": store(value)}
    if isinstance(value, dist.Distribution):
        arguments, shape = each(distributions.arguments_of(value)), list(value.batch_shape)
        return {"distribution": kind.__name__, "arguments": arguments, "shape": shape}
    if _HOMES.get(kind.__name__) == kind.__module__:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"record": kind.__name__, "fields": each(fields)}
    if callable(value) or kind.__module__.startswith("optax"):
        return {"code": None}
    raise TypeError(f"a {kind.__name__} cannot be saved")


def decode(node: Any, fetch: Callable[[str], Any]) -> Any:
    def each(named: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(part, fetch) for name, part in named.items()}

    match node:
        case list():
            return [decode(part, fetch) for part in node]
        case {"array": name, "shape": shape}:
            array = fetch(name)
            return array if list(array.shape) == shape else np.broadcast_to(array, shape)
        case {"scalar": name}:
            return fetch(name)[()]
        case {"column": name}:
            return fetch(name)
        case {"float": text}:
            return float(text)
        case {"dict": named}:
            return each(named)
        case {"tuple": items}:
            return tuple(decode(items, fetch))
        case {"set": items}:
            return frozenset(decode(items, fetch))
        case {"distribution": name, "arguments": arguments, "shape": shape}:
            return distributions.rebuild(name, each(arguments), shape)
        case {"record": name, "fields": fields} if name in _HOMES:
            kind = getattr(import_module(_HOMES[name]), name)
            # A class's `upgraded` turns the fields that format 1 stored into today's.
            found = getattr(kind, "upgraded", dict)(each(fields))
            if found.keys() != {field.name for field in dataclasses.fields(kind)}:
                raise ValueError(f"its {name} has the fields {list(fields)}")
            return build(kind, **found)
        case {"code": None}:
            return UNSAVED
        case dict():
            raise ValueError("it holds a record of an unknown kind")
    return node
