"""Bayes' rule over a finite set of hypotheses."""

from typing import Any

import numpy as np

from bayesjax.engine.axes import broadcast_batches
from bayesjax.numerics.arrays import Array, as_numbers, is_traced, namespace, working_dtype


def bayes_rule(prior: Any, log_likelihood: Any) -> Array:
    """P(H_j | D) = P(D | H_j) P(H_j) / sum_i P(D | H_i) P(H_i), worked out in logs.

    The hypotheses lie along the last axis, and must exclude each other and cover every
    possibility. Leading axes broadcast. `prior` may be any weights in proportion to the
    probabilities. The result is NaN where no hypothesis allows the data, or a likelihood is NaN.

    >>> bayes_rule([0.01, 0.99], np.log([0.9, 0.05])).round(3)
    array([0.154, 0.846])
    """
    prior, log_likelihood = as_numbers(prior, "prior"), as_numbers(log_likelihood, "log_likelihood")
    if prior.ndim == 0 or prior.shape[-1:] != log_likelihood.shape[-1:] or prior.shape[-1] == 0:
        raise ValueError(
            f"prior {prior.shape} and log_likelihood {log_likelihood.shape} must each have a last "
            "axis with one entry for every hypothesis"
        )
    broadcast_batches({"prior": prior.shape[:-1], "log_likelihood": log_likelihood.shape[:-1]})
    if not is_traced(prior):
        weights = np.asarray(prior)
        if not (np.all(np.isfinite(weights) & (weights >= 0)) and weights.any(-1).all()):
            raise ValueError(f"prior must be finite, not negative and not all 0, not {weights}")
    xp, dtype = namespace(prior, log_likelihood), working_dtype(None, prior, log_likelihood)
    prior, log_likelihood = xp.broadcast_arrays(prior.astype(dtype), log_likelihood.astype(dtype))
    with np.errstate(invalid="ignore"):
        # Shifted before the prior goes in, whose digits a huge log likelihood would swallow.
        allowed = xp.where(prior == 0, -xp.inf, log_likelihood)
        joint = xp.where(prior < 0, xp.nan, prior) * xp.exp(
            allowed - allowed.max(-1, keepdims=True)
        )
        return joint / joint.sum(-1, keepdims=True)
