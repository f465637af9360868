"""Libraries that take long to import, and that a fit may never need."""

from importlib import import_module
from typing import Any


class Deferred:
    """Stands for a module, which it imports on first use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # as when a tool inspects the importing module
            raise AttributeError(attribute)
        # ArviZ 1.x leaves NumPyro to load lazily. Importing a submodule first would load that
        # twice, which breaks it.
        import_module(self._name.partition(".")[0])
        return getattr(import_module(self._name), attribute)


dist: Any = Deferred("numpyro.distributions")
hmc: Any = Deferred("numpyro.infer.hmc")
optimize: Any = Deferred("scipy.optimize")
scipy_linalg: Any = Deferred("scipy.linalg")
