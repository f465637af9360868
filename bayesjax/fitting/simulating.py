"""Parameters drawn from a prior, and responses drawn from those."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.engine.keys import Seed, seeds
from bayesjax.engine.machine import require_memory
from bayesjax.engine.mapping import map_problems
from bayesjax.families.base import Family
from bayesjax.fitting.choices import choose
from bayesjax.model.observed import Observed, column_means, observe
from bayesjax.model.regression import blocks_of
from bayesjax.model.scales import density_of
from bayesjax.numerics.arrays import Array, is_traced, working_dtype
from bayesjax.numerics.blocks import Draws
from bayesjax.numerics.pytree import replace
from bayesjax.priors.base import Prior
from bayesjax.reduce.rows import Rows, check_rows, screen
from bayesjax.results.batch import Count


def prior_predictive(
    X: Any,
    prior: Any = None,
    family: Any = "gaussian",
    num_draws: int = 1000,
    key: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
) -> Draws:
    """Independent draws of each block from the prior, and of `y` given them. No chain is run.

    They are `(..., num_draws, *block)`, and `y` is `(..., num_draws, n)`, with NaN in a row that a
    fit would leave out. The prior must be proper, and may take its units from `X` but not from `y`.

    >>> prior = bj.Conjugate(mean=[1, 2], precision=1, df=5, scale=1)
    >>> prior_predictive([[1, 0], [1, 1], [1, 2]], prior, num_draws=10).y.shape
    (10, 3)
    """
    rows, own = check_rows(X, None, weights=weights, offset=offset, trials=trials)
    family, prior, _ = choose(family, prior, None, rows.uses)
    if not family.is_settled:
        raise ValueError(
            f"with no responses the {family.name} family needs its settings, as in "
            "bj.Ordinal(levels=[1, 2, 3]) or bj.Heteroscedastic(sigma_columns=1)"
        )
    prior.require_drawable()
    prior, prior_batch = prior.bind(rows.k)
    batch = broadcast_batches({"the data": own, "the prior": prior_batch})
    dtype, work = working_dtype(None, rows, prior.inputs()), num_draws * sum(rows.X.shape[-2:])
    require_memory(8 * int(np.prod(batch)) * work, "the draws", "ask for fewer")
    given = lift(rows, own, batch), lift(prior, prior_batch, batch), seeds(key, batch)
    shared = family, Count(num_draws), np.zeros((), dtype)
    found, fixed = map_problems(
        _simulated, batch, *given, shared=shared, dtype=dtype, work=4 * work
    )
    if not is_traced(fixed) and not np.all(fixed):
        raise ValueError(
            f"for the {family.name} family this prior takes its units from the responses, so it "
            "cannot make them; state it in full, as by bj.Independent"
        )
    return found


def at_each_draw(fn: Any, family: Family, prior: Any, rows: Rows, draws: Draws) -> Array:
    """`(draws, n)`: `fn(y, at)`, for one problem's observed rows. `rows.y` has the draws first."""
    if prior.knows_noise:
        rows = replace(rows, weights=rows.weights / prior.sigma**2)

    def one(y: Array, draw: Draws) -> Array:
        etas = [rows.X @ (draw.coef * mask) for mask in family.masks(rows.k)]
        own = {block.name: draw[block.name] for block in family.blocks}
        return family.each_row(fn, replace(rows, y=y), [etas[0] + rows.offset, *etas[1:]], **own)

    return jax.vmap(one)(rows.y, draws)


def _parameters(data: Observed, prior: Prior, family: Family, seed: Seed, count: int) -> tuple:
    """With whether the prior stayed the same under two made-up sets of responses."""
    seen: list[tuple] = []

    def density() -> Any:
        for step in (0.1, 0.3):
            y = family.blank + step * jnp.linspace(0.5, 1, len(data.power), dtype=data.power.dtype)
            seen.append(density_of(prior, replace(data, rows=replace(data.rows, y=y)), family))
        return seen[0][0]

    draws = prior.draws(density, blocks_of(family, prior, data.rows.k)[1:], seed, count)
    if not seen:
        return draws, jnp.array(True)
    (first, centres), (second, _) = seen
    if centres and family.has_intercept:  # its default prior is about the mean of eta
        offset = data.weights @ data.rows.offset / data.weights.sum()
        draws[family.blocks[0].name] += (draws.coef @ column_means(data) + offset)[:, None]
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return draws, jnp.array([jnp.array_equal(a, b, equal_nan=True) for a, b in pairs]).all()


def _simulated(
    rows: Rows, prior: Prior, seed: Seed, family: Family, count: Count, like: Array
) -> tuple[Draws, Array]:
    rows = replace(rows, y=jnp.full(len(rows.X), family.blank, like.dtype))
    data, shape = observe(rows, family, like.dtype), (count.value, len(rows.X))
    draws, fixed = _parameters(data, prior, family, seed, count.value)
    keyed = replace(data.rows, y=jax.random.split(seed.fold(3).key(), shape))
    y = at_each_draw(family.sample, family, prior, keyed, draws).astype(like.dtype)
    draws["y"] = jnp.where(screen(rows.filled(like.dtype))[1][None], y, jnp.nan)
    return jax.tree.map(lambda a: jnp.where(fixed & (data.status == 0), a, jnp.nan), draws), fixed
