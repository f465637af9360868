"""The Beta and beta-binomial distributions, elementwise, for NumPy or JAX input."""

import jax
import jax.numpy as jnp
import jax.scipy.special as jsp
import numpy as np
import scipy.special

from bayesjax.numerics.arrays import Array, has_jax, namespace
from bayesjax.numerics.special import bisect, invert, library, log_beta


def log_pmf(successes: Array, trials: Array, a: Array, b: Array) -> Array:
    """log of C(n, s) B(a + s, b + n - s) / B(a, b)."""
    failures = trials - successes
    log_choose = -namespace(trials).log1p(trials) - log_beta(successes + 1, failures + 1)
    return log_choose + log_beta(a + successes, b + failures) - log_beta(a, b)


def mixture_cdf(x: Array, a: Array, b: Array) -> Array:
    """P(value <= x) under equally likely Betas, which lie along the last axis of `a` and `b`."""
    xp = namespace(x, a, b)
    return (
        library(x, a, b).betainc(*xp.broadcast_arrays(a, b, xp.clip(x, 0, 1)[..., None])).mean(-1)
    )


def mixture_quantile(q: Array, a: Array, b: Array) -> Array:
    """The inverse of `mixture_cdf`, for one probability."""
    if has_jax(q, a, b):
        return _traced_quantile(q, jnp.asarray(a), jnp.asarray(b))
    each = scipy.special.betaincinv(a, b, q).astype(a.dtype)
    if a.shape[-1] == 1 or q in (0, 1):
        return each[..., 0]
    limits = np.finfo(a.dtype)
    ends = np.clip([each.min(-1), each.max(-1)], limits.tiny, 1 - limits.eps)
    low, high = scipy.special.logit(ends)
    expit = scipy.special.expit
    return expit(bisect(lambda logit: mixture_cdf(expit(logit), a, b), q, low, high))


@jax.jit
def _traced_quantile(q: Array, a: Array, b: Array) -> Array:
    # Solved in the logit of whichever of x and 1 - x is the smaller, which keeps its digits.
    inside = (q > 0) & (q < 1)
    p = jnp.where(inside, q, 0.5).astype(a.dtype)
    flip = mixture_cdf(jnp.full(a.shape[:-1], 0.5, a.dtype), a, b) < p
    first, second = jnp.where(flip[..., None], b, a), jnp.where(flip[..., None], a, b)
    low = jnp.full(flip.shape, np.log(jnp.finfo(a.dtype).tiny), a.dtype)

    def cdf(logit: Array) -> Array:
        return mixture_cdf(jsp.expit(logit), first, second)

    target = jnp.where(flip, 1 - p, p)
    logit = invert(cdf, target, low, jnp.zeros_like(low))
    found = jnp.where(inside, jsp.expit(jnp.where(flip, -logit, logit)), q).astype(a.dtype)
    return jnp.where(jnp.isnan(a[..., 0]), jnp.nan, found)
