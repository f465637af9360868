"""Threaded CPU versions of the hottest loops, compiled by Numba on first use and cached on disk.

Each has a JAX twin that is its reference and that serves accelerators, traced calls and small
inputs. Importing this package does not import Numba.
"""

from bayesjax.engine import kernels


def worthwhile(elements: int) -> bool:
    return kernels.on_cpu() and kernels.worthwhile(elements)
