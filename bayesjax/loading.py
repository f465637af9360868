"""`load`, which must find the class of every kind of result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from bayesjax.fitting import classical, proportions  # noqa: F401  (they define the array results)
from bayesjax.numerics import pytree
from bayesjax.storage import archive
from bayesjax.storage.atomic import PathLike
from bayesjax.storage.origin import derived
from bayesjax.storage.schema import CLASSES, SCHEMA

# Where a kind's class is, if `tables.result` does not import it.
_HOMES = {
    "model_fit": "tables.models.result",
    "model_posterior": "tables.models.posterior",
    "model_facts": "tables.models.posterior",
}


def _find_class(kind: str) -> None:
    if kind not in CLASSES and SCHEMA.get(kind) != SCHEMA["family"]:
        import_module(f"bayesjax.{_HOMES.get(kind, 'tables.result')}")


def _with_model(result: Any, model: Callable[..., Any], path: PathLike) -> Any:
    post = getattr(result, "posterior", result)
    if not hasattr(post, "facts"):
        raise ValueError(f"{path} has no place for a model; only a fit by fit_model has")
    own = pytree.replace(post, facts=replace(post.facts, model=model))
    return own if post is result else replace(result, posterior=own)


def load(
    path: PathLike,
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    model: Callable[..., Any] | None = None,
) -> Any:
    """Open what a result's `save` wrote. Its arrays come back as NumPy's, and no code is run.

    `functions` are the caller's own that a table's formula uses, and `model` is the one that
    `fit_model` was given. A file that is damaged, or from a later release, raises `LoadError`.

    >>> bj.fit([[1, 0], [1, 1], [1, 2]], [1, 2, 4]).save("line.bjx")
    >>> load("line.bjx").coef.mean.round(4)
    array([0.8333, 1.5   ])
    """
    result = archive.load(path, _find_class)
    result = result if model is None else derived(_with_model(result, model, path), result)
    if not functions:
        return result
    if not hasattr(result, "spec"):
        raise ValueError(f"{path} is not the fit of a table, so it takes no functions")
    own = {name: functions.get(name, held) for name, held in result.spec.functions.items()}
    return derived(replace(result, spec=replace(result.spec, functions=own)), result)
