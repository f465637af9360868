"""A result as JSON that points to its arrays, and back."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesjax.numerics.arrays import compact
from bayesjax.numerics.blocks import Block, Values
from bayesjax.numerics.deferred import dist
from bayesjax.numerics.least_squares import Solution
from bayesjax.numerics.plugins import Plugin
from bayesjax.numerics.pytree import build
from bayesjax.storage import distributions
from bayesjax.storage.schema import CLASSES, SCHEMA, Record, saved_as

saved_as("block")(Block)
saved_as("solution")(Solution)


class LoadError(ValueError):
    """The file is not a saved fit, is damaged, or needs a later release or a class of yours."""


class Unsaved:
    """Stands where the caller's own code was: a formula's function, or an optimiser."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(
            "The fit calls a function of your own, and a saved fit holds no code. "
            "In Python, pass a formula's again by bj.load(path, functions={...}), and a NumPyro "
            "model by bj.load(path, model=...)."
        )

    def __repr__(self) -> str:
        return "<not saved>"


UNSAVED = Unsaved()


def _record(value: Any) -> Record | None:
    for kind, (cls, attributes) in CLASSES.items():
        if type(value) is cls:
            return Record(kind, {field: getattr(value, own) for field, own in attributes.items()})
    if not isinstance(value, Plugin):
        return None
    settings = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}  # type: ignore[arg-type]
    return Record(value.role, {"name": value.name, "settings": settings})


def encode(value: Any, store: Callable[[Any, str], str], path: str = "") -> Any:
    """`store` keeps a NumPy or Arrow array that lies at a path, and returns its name."""

    def each(named: Any) -> dict[str, Any]:
        return {name: encode(part, store, f"{path}/{name}") for name, part in named.items()}

    kind = type(value)
    if isinstance(value, np.generic):  # may be a setting, which must stay hashable
        return {"scalar": store(np.asarray(value), path)}
    if isinstance(value, np.ndarray | jax.Array):
        array = np.asarray(value)
        return {"array": store(compact(array, array.ndim), path), "shape": list(array.shape)}
    if kind is float and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if kind in (dict, Values):
        return {"dict" if kind is dict else "values": each(value)}
    if kind in (list, tuple, frozenset):
        items = list(each(dict(enumerate(sorted(value) if kind is frozenset else value))).values())
        return items if kind is list else {"tuple" if kind is tuple else "set": items}
    if kind.__module__.startswith("pyarrow"):
        return {"column": store(value, path)}
    if isinstance(value, dist.Distribution):
        arguments, shape = each(distributions.arguments_of(value)), list(value.batch_shape)
        return {"distribution": kind.__name__, "arguments": arguments, "shape": shape}
    if record := _record(value):
        return {"record": record.kind, "fields": each(record.fields)}
    if callable(value) or kind.__module__.startswith("optax"):
        return {"code": None}
    raise TypeError(f"a {kind.__name__} cannot be saved")


def built(record: Record) -> Any:
    """The object for a record whose parts are built."""
    kind, fields = record.kind, record.fields
    if sorted(fields) != sorted(SCHEMA[kind].split()):
        raise ValueError(f"its {kind} has the fields {list(fields)}")
    if kind not in Plugin.roles:
        cls, attributes = CLASSES[kind]
        return build(cls, **{attributes[field]: value for field, value in fields.items()})
    own: Any = Plugin.roles[kind].named(fields["name"])
    defaults = {f.name: f.default for f in dataclasses.fields(own)} if own else {}
    settings = defaults | fields["settings"]
    if (
        own is None
        or len(settings) > len(defaults)
        or any(v is dataclasses.MISSING for v in settings.values())
    ):
        raise LoadError(
            f"The fit uses the {kind} {fields['name']!r}, which is not defined here as it was. "
            "Import its class in Python before loading, or upgrade bayesjax."
        )
    return build(own, **settings)


def decode(node: Any, fetch: Callable[[str], Any], make: Callable[[Record], Any]) -> Any:
    """Stored data. `make` is given each record, the inner ones first."""

    def each(named: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(part, fetch, make) for name, part in named.items()}

    match node:
        case list():
            return [decode(part, fetch, make) for part in node]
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
            return tuple(decode(items, fetch, make))
        case {"set": items}:
            return frozenset(decode(items, fetch, make))
        case {"distribution": name, "arguments": arguments, "shape": shape}:
            return distributions.rebuild(name, each(arguments), shape)
        case {"values": named}:
            return Values(each(named))
        case {"record": kind, "fields": fields}:
            return make(Record(kind, each(fields)))
        case {"code": None}:
            return UNSAVED
        case dict():
            raise ValueError("it holds a record of an unknown kind")
    return node
