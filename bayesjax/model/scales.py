"""A prior's density for one problem, which may take its units from the rows."""

import jax.numpy as jnp
import numpy as np

from bayesjax.families.base import Family, Moments
from bayesjax.model.observed import Observed, estimates_noise, linearised
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, verdict
from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, Scales
from bayesjax.reduce.rows import intercept_mask, is_level


def _root_or(square: Array, usable: Array, fallback: Array) -> Array:
    return jnp.where(usable, jnp.sqrt(jnp.where(usable, square, 1)), fallback)


def _centred(data: Observed, family: Family, mask: np.ndarray, columns: Array) -> tuple:
    """One predictor's intercept and total weight, and the columns' means and variances.

    With no intercept nothing is centred, and the total is n times the weights' geometric mean.
    """
    is_intercept = intercept_mask(jnp.where(mask & (not family.has_intercept), data.constant, 0))
    found = is_intercept.any()
    level = jnp.sum(jnp.where(is_intercept, data.constant, 0)) + ~found
    # A factor's rows have no column of ones but the intercept's image, which serves as well.
    ones = jnp.sum(data.rows.X, axis=1, where=is_intercept[None]) / level + family.has_intercept
    total = jnp.where(
        found | family.has_intercept, data.weights @ ones**2, data.n * data.typical_weight
    )
    total = jnp.where(total > 0, total, 1)
    means = (data.weights * ones) @ columns / total
    return (
        is_intercept,
        total,
        means,
        data.weights @ (columns - jnp.outer(ones, means)) ** 2 / total,
    )


def _scales(data: Observed, family: Family) -> tuple[Scales, Moments]:
    rows, masks = data.rows, family.masks(data.rows.k)
    columns = jnp.column_stack([rows.X, linearised(data, family)[0] - rows.offset])
    each = [_centred(data, family, mask, columns) for mask in masks]
    total, mean, variance = each[0][1], each[0][2][-1], each[0][3][-1]
    varies = variance > (16 * jnp.finfo(total.dtype).eps * mean) ** 2
    sd = _root_or(variance, varies, 1)
    noise = sd * jnp.sqrt(total / jnp.maximum(data.n, 1).astype(total.dtype))
    moments = Moments(rows, data.weights, total, mean, sd, noise)

    typical, size = family.typical(moments), jnp.where(is_level(data.constant), data.constant, 1)
    mixing = centre = log_det = jnp.zeros((), total.dtype)
    intercepts = repeats = np.zeros(rows.k, bool)
    for name, mask, (is_intercept, _, means, variances) in zip(
        family.predictors, masks, each, strict=True
    ):
        (level, unit), fixed = typical[name], jnp.isfinite(data.constant) | ~(variances[:-1] > 0)
        spreads = _root_or(variances[:-1], ~fixed, jnp.abs(size)) / unit
        own = jnp.where(is_intercept[:, None], means[None, :-1] / unit, jnp.diag(spreads))
        mixing += jnp.where(np.outer(mask, mask), own, 0)
        centre += jnp.where(is_intercept, level / unit, 0)
        log_det += jnp.sum(jnp.log(spreads), where=mask)
        intercepts, repeats = intercepts | is_intercept, repeats | (mask & fixed & ~is_intercept)
    still = ~varies & estimates_noise(family)
    checks = {
        Status.NO_DATA: data.n == 0,
        Status.TOO_FEW_ROWS: still & (data.n == 1),
        Status.NO_MODE: still,
        Status.NOT_IDENTIFIED: repeats.any(),
    }
    return Scales(mixing, centre, log_det, verdict(checks), intercepts, data.n), moments


def density_of(prior: Prior, data: Observed, family: Family) -> tuple[Density, bool]:
    """With an entry for each block that it does not mix, and whether the family gave the first."""
    scales, moments = _scales(data, family)
    density, k = prior.density(scales), data.rows.k
    given = family.default_priors(moments) | density.blocks
    names = [block.name for block in (*family.blocks, *prior.blocks(k))] * (
        len(density.centre) == k
    )
    for name in set(names) - set(given):
        raise ValueError(f"neither the {family.name} family nor the prior has a prior for {name!r}")
    by_default = bool(names) and names[0] not in density.blocks
    return replace(density, blocks={name: given[name] for name in names}), by_default


def predictor_unit(data: Observed, family: Family) -> Array:
    """The unit of eta under `Weak`."""
    moments = _scales(data, family)[1]
    return jnp.asarray(family.typical(moments)["eta"][1], moments.sd.dtype)
