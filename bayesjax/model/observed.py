"""One problem's data as the log density sees it: rows, or for the Gaussian family a factor."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.families.base import Family
from bayesjax.numerics.arrays import Array, Scalar
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.numerics.status import Status, verdict
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows, constant_columns, screen


@struct
class Observed:
    """The log likelihood is sum(power * log_prob(rows)) + log_constant.

    Rows that are left out are blank, with power 0.
    """

    rows: Rows
    power: Array
    weights: Array  # of either kind
    log_constant: Array
    constant: Array  # as in `Factor`
    typical_weight: Array  # the geometric mean, which a factor records
    n: Array
    status: Array
    unweighted: bool = static(default=False)  # whether every power is known to be 0 or 1

    def standing_for(
        self, X: Float[Array, "r k"], y: Float[Array, "r"], count: Scalar
    ) -> "Observed":
        """With a few Gaussian rows in place of `count`. A row of zeros makes up the number."""
        rows = Rows(jnp.pad(X, ((0, 1), (0, 0))), jnp.pad(y, (0, 1))).filled(y.dtype)
        power, weights = jnp.append(rows.weights[1:], count - len(y)), rows.weights.at[-1].set(0)
        return replace(self, rows=rows, power=power, weights=weights)


def observe(data: Factor | Rows, family: Family, dtype: Any) -> Observed:
    if isinstance(data, Factor):
        valid = data.valid & jnp.isfinite(jnp.sum(data.x**2) + jnp.sum(data.y**2))
        return Observed(
            *(Rows(None, None), None, None),
            log_constant=(data.log_weight - data.count * math.log(2 * math.pi)) / 2,
            constant=data.constant,
            typical_weight=jnp.exp(data.log_weight / jnp.where(data.count > 0, data.count, 1)),
            n=data.n,
            status=verdict({Status.INVALID_DATA: ~valid}),
        ).standing_for(jnp.where(valid, data.x, 0), jnp.where(valid, data.y, 0), data.count)
    rows, used, valid = screen(data.filled(dtype))
    rows = family.rounded(rows)
    supported = family.each_row(family.in_support, rows) | ~used
    used &= rows.trials != 0
    sound, n = used & supported, used.sum(dtype=jnp.int32)
    log_weight = jnp.log(jnp.where(used, rows.weights, 1)).sum()
    weights, y = jnp.where(sound, rows.weights, 0), jnp.where(sound, rows.y, family.blank)
    power = sound.astype(dtype) if family.precisions else weights
    precisions = jnp.where(sound & family.precisions, weights, 1)
    rows = replace(rows, y=y, weights=precisions, trials=jnp.where(sound, rows.trials, 1))
    checks = {
        Status.INVALID_DATA: ~(valid & jnp.isfinite(jnp.sum(rows.X**2) + jnp.sum(rows.y**2))),
        Status.OUT_OF_SUPPORT: ~supported.all(),
    }
    return Observed(
        rows=rows,
        power=power,
        weights=weights,
        log_constant=jnp.sum(power * family.each_row(family.log_constant, rows)),
        constant=constant_columns(rows.X, used),
        typical_weight=jnp.exp(log_weight / jnp.maximum(n, 1)),
        n=n,
        status=verdict(checks),
        unweighted=data.weights is None,
    )


def linearised(data: Observed, family: Family) -> tuple[Float[Array, "n"], Float[Array, "n"]]:
    """Each row's response on the scale of eta, with its offset, and that response's weight."""
    response, precision = family.each_row(family.linearised, data.rows)
    return response, data.weights * precision


def estimates_noise(family: Family) -> bool:
    """Whether the linearised response has a noise that only the rows can tell."""
    return not family.discrete and (bool(family.blocks) or len(family.predictors) > 1)


def column_means(data: Observed) -> Array:
    """Weighted, and exact for a constant column."""
    total = data.weights.sum()
    means = data.weights @ data.rows.X / jnp.where(total > 0, total, 1)
    return jnp.where(jnp.isfinite(data.constant), data.constant, means)
