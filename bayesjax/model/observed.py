"""One problem's data as the log density sees it: rows, or for the Gaussian family a factor."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.model.families import Family
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.status import Status, verdict
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows, constant_columns, screen


@struct
class Observed:
    """The log likelihood is sum(power * kernel(rows)) - hidden * log sigma + log_constant.

    Rows that are left out are blank, with power 0.
    """

    rows: Rows
    power: Array
    hidden: Array  # rows that a factor stands for, beyond its own
    log_constant: Array
    constant: Array  # as in `Factor`
    typical_weight: Array  # the geometric mean, which a factor records
    n: Array
    status: Array

    @property
    def weights(self) -> Array:
        return self.power * self.rows.weights


def observe(data: Factor | Rows, family: Family, dtype: Any) -> Observed:
    if isinstance(data, Factor):
        valid = data.valid & jnp.isfinite(jnp.sum(data.x**2) + jnp.sum(data.y**2))
        return Observed(
            rows=Rows(jnp.where(valid, data.x, 0), jnp.where(valid, data.y, 0)).filled(dtype),
            power=jnp.ones_like(data.y),
            hidden=data.count - len(data.y),
            log_constant=(data.log_weight - data.count * math.log(2 * math.pi)) / 2,
            constant=data.constant,
            typical_weight=jnp.exp(data.log_weight / jnp.where(data.count > 0, data.count, 1)),
            n=data.n,
            status=verdict({Status.INVALID_DATA: ~valid}),
        )
    rows, used, valid = screen(data.filled(dtype))
    rows = family.rounded(rows)
    supported = family.in_support(rows) | ~used
    used &= rows.trials != 0
    sound, n = used & supported, used.sum(dtype=jnp.int32)
    log_weight = jnp.log(jnp.where(used, rows.weights, 1)).sum()
    rows = replace(rows, y=jnp.where(sound, rows.y, 0), trials=jnp.where(sound, rows.trials, 1))
    power = jnp.where(sound, rows.weights if family.discrete else 1, 0).astype(dtype)
    rows = replace(rows, weights=jnp.where(sound & (not family.discrete), rows.weights, 1))
    checks = {
        Status.INVALID_DATA: ~(valid & jnp.isfinite(jnp.sum(rows.X**2) + jnp.sum(rows.y**2))),
        Status.OUT_OF_SUPPORT: ~supported.all(),
    }
    return Observed(
        rows=rows,
        power=power,
        hidden=jnp.zeros((), dtype),
        log_constant=jnp.sum(power * family.constant(rows)),
        constant=jax.lax.stop_gradient(constant_columns(rows.X, used)),
        typical_weight=jnp.exp(log_weight / jnp.maximum(n, 1)),
        n=n,
        status=verdict(checks),
    )
