"""Bayesian regression for many problems at once.

The names in `__init__.pyi` load on first use, so importing costs nothing and changes no setting.
"""

from importlib import import_module
from typing import Any

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    # ArviZ 1.x leaves NumPyro to load lazily. Importing a submodule first would load that twice,
    # which breaks it.
    if name in __all__:
        import_module("numpyro")
    return _load(name)
