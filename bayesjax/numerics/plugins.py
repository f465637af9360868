"""Kinds of thing that a new file, or a user, can add to: families, priors and routes."""

import pkgutil
import re
from abc import ABC
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Self, dataclass_transform

from bayesjax.numerics.pytree import static


@cache
def _import_all(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        import_module(module.name)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Plugin(ABC):
    """A subclass is a frozen dataclass and a pytree, and is known by its `name`.

    That is the class's own in snake case, unless it sets another.
    """

    name: ClassVar[str]
    role: ClassVar[str]  # "family", "prior" or "route"
    roles: ClassVar[dict[str, type["Plugin"]]] = {}
    _make: ClassVar[Any]
    _known: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, make: Callable[..., Any] | None = None, listed: bool = True) -> None:
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        cls.name = vars(cls).get("name", snake)
        if make is not None:
            cls.role, cls._make, cls._known, cls.roles[snake] = snake, staticmethod(make), {}, cls
            return
        cls._make(cls)
        taken = None if _is_ours(cls) else cls.known().get(cls.name)
        if taken is not None and _is_ours(taken):
            raise ValueError(f"{cls.name!r} is a built-in {cls.role}; set another with name = ...")
        if listed:
            cls._known[cls.name] = cls

    @classmethod
    def named(cls, name: str) -> type[Self] | None:
        """As `known().get(name)`, with no import if it is loaded already."""
        return cls._known.get(name) or cls.known().get(name)

    @classmethod
    def known(cls) -> dict[str, type[Self]]:
        """Those in the base class's folder, and any others that have been defined."""
        _import_all(cls.roles[cls.role].__module__.rpartition(".")[0])
        return dict(sorted(cls._known.items()))


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("bayesjax.")


class Code:
    """A user's function among a route's settings.

    It equals only itself, so a new route traces it again, and sees any global that has changed.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn: Callable[..., Any] = fn.fn if isinstance(fn, Code) else fn

    def __call__(self, *args: Any) -> Any:
        return self.fn(*args)

    def __repr__(self) -> str:
        named = getattr(self.fn, "func", self.fn)  # through a `partial`
        return getattr(named, "__name__", type(named).__name__)
