"""Importance ratios' upper tail, as a generalised Pareto (Vehtari et al., arXiv 1507.02646)."""

import math

import jax
import jax.numpy as jnp

from bayesjax.numerics.arrays import Array

MAX_PARETO_K = 0.7  # beyond which more draws hardly help


def _fitted(log_ratios: Array) -> tuple[Array, Array, Array]:
    """By Zhang and Stephens's estimate.

    Give the places of the threshold and the tail, rising; the shape; and the scale, for a top of 1.
    """
    count = math.ceil(min(len(log_ratios) / 5, 3 * len(log_ratios) ** 0.5))
    # XLA sorts the whole array unless it can see that only its top is used.
    top = jax.lax.optimization_barrier(jax.lax.top_k(log_ratios.astype(jnp.float32), count + 1))[1][
        ::-1
    ]
    ratios = jnp.exp(log_ratios[top] - log_ratios[top[-1]])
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
    levels = (jnp.arange(len(top) - 1, dtype=shape.dtype) + 0.5) / (len(top) - 1)
    tail = jnp.exp(log_ratios[top[0]]) + scale * jnp.expm1(-shape * jnp.log1p(-levels)) / shape
    tail = jnp.where(jnp.isfinite(tail), jnp.minimum(jnp.log(tail), 0), log_ratios[top[1:]])
    return jax.nn.log_softmax(log_ratios.at[top[1:]].set(tail)), shape
