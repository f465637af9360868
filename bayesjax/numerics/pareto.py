"""Importance ratios' upper tail, as a generalised Pareto (Vehtari et al., arXiv 1507.02646)."""

import math

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array

MAX_PARETO_K = 0.7  # beyond which more draws hardly help


def _fitted(log_ratios: Array) -> tuple[Array, Array, Array]:
    """By Zhang and Stephens's estimate.

    Give the places of the tail and the threshold, falling; the shape; and the scale over the top.
    """
    count = math.ceil(min(len(log_ratios) / 5, 3 * len(log_ratios) ** 0.5))
    # XLA sorts the whole array if anything slices or reverses what top_k gives.
    top = jax.lax.top_k(log_ratios.astype(jnp.float32), count + 1)[1]
    ratios = jnp.exp(log_ratios[top] - log_ratios.max())[::-1]
    excess = jnp.maximum(ratios[1:] - ratios[0], jnp.finfo(ratios.dtype).tiny ** 0.5)
    size = 30 + int(count**0.5)
    grid = 1 - jnp.sqrt(size / (jnp.arange(size, dtype=excess.dtype) + 0.5))
    rates = grid / (3 * excess[int(count / 4 + 0.5) - 1]) + 1 / excess[-1]
    shapes = jnp.log1p(-jnp.outer(rates, excess)) @ jnp.full_like(excess, 1 / count)
    profile = count * (jnp.log(-rates / shapes) - shapes - 1)
    rate = jax.nn.softmax(jnp.nan_to_num(profile, nan=-jnp.inf)) @ rates
    shape = jnp.log1p(-rate * excess).mean()
    return top, (count * shape + 5) / (count + 10), -shape / rate


def pareto_k(log_ratios: Array) -> Array:
    return _fitted(log_ratios)[1]


def smoothed(log_ratios: Array) -> tuple[Array, Array]:
    """Normalised log weights, with the tail at the fit's own quantiles; and `pareto_k`."""
    log_ratios -= log_ratios.max()
    top, shape, scale = _fitted(log_ratios)
    tail, levels = (
        log_ratios[top],
        (jnp.arange(len(top) - 1, dtype=shape.dtype) + 0.5) / (len(top) - 1),
    )
    fitted = jnp.log(jnp.exp(tail[-1]) + scale * jnp.expm1(-shape * jnp.log(levels)) / shape)
    tail = tail.at[:-1].set(jnp.where(jnp.isfinite(fitted), jnp.minimum(fitted, 0), tail[:-1]))
    return jax.nn.log_softmax(log_ratios.at[top].set(tail)), shape
