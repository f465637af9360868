"""Refusing arguments with which a NumPyro model would index an array out of bounds."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.mapping import map_problems
from bayesjax.fitting.arguments import Arguments, Dense
from bayesjax.model.indexing import depends_on_bad_index, first_bad_index
from bayesjax.numerics.arrays import Array, has_jax, is_traced, on_host
from bayesjax.numerics.blocks import Blocks

SHOWN = 5  # of the bad values


def check_indices(
    fn: Callable[..., Any],
    given: Arguments,
    dense: Dense,
    values: Any,
    subject: Any,
    sites: Blocks,
    dtype: Any,
) -> Array | None:
    """Raise if any problem's `fn(data, values, subject, shared)` rests on a bad index.

    `values` has a first axis over the problems, and `subject` is common to them. Traced arguments
    cannot raise, so then this gives which problems are at fault.
    """
    own, common = (dense.data, values), (subject, given.shared)
    bad = map_problems(depends_on_bad_index(fn), dense.at.shape, *own, shared=common, dtype=dtype)
    if is_traced(bad):
        return bad
    if dense.piece is not None:  # a problem with no rows is padded with another's
        bad &= dense.piece.real[:, 0]
    if not len(at := np.flatnonzero(bad)):
        return None
    data, first = jax.tree.map(lambda a: np.asarray(a[at[0]]), own)

    def one(arrays: dict) -> Any:
        mine, shared = ({name: arrays[name] for name in each} for each in (data, given.shared))
        return fn(mine, jax.tree.map(jnp.asarray, first), subject, shared)

    with nullcontext() if has_jax(own, common) else on_host():
        index, names = first_bad_index(one, data | jax.tree.map(np.asarray, given.shared))
    length = index.shape[index.axis]
    found = ", ".join(map(str, index.values[:SHOWN])) + ", ..." * (len(index.values) > SHOWN)
    source = f", from {' and '.join(map(repr, names))}," if names else ""
    alike = [repr(site.name) for site in sites if site.shape == index.shape]
    like = f", such as the site {' or '.join(alike)}" if alike else ""
    raise ValueError(
        f"In {given.describe(int(dense.at[at[0]]))}, the index {found}{source} is out of bounds "
        f"for axis {index.axis} of an array of shape {index.shape}{like}. JAX would use another "
        f"entry or none, with no error. Number the levels from 0 to {length - 1}, as "
        "pandas.factorize does, or make the array longer."
    )
