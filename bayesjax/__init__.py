"""Bayesian regression for many problems at once.

The names in `__init__.pyi` load on first use, so importing costs nothing and changes no setting.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
