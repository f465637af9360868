"""Learn the Beta that a batch's proportions come from.

Its parameters are the logit m of its mean and its spread t on the logit scale, t^2 = 1/a + 1/b,
whose priors suit rare events as well as common ones.
"""

import numpy as np
from scipy.special import digamma, expit, logit

from bayesjax.model.pooling_checks import proportion_status
from bayesjax.numerics.arrays import Array, is_traced
from bayesjax.numerics.beta import log_pmf
from bayesjax.numerics.pytree import settings
from bayesjax.routes.pooling.hyperposterior import draw_parameters
from bayesjax.storage.schema import saved_as

# m ~ Normal(0, 3), and t ~ LogNormal(log 0.4, 1.25), which has 95% between 0.03 and 4.6.
LOGIT_SD, SPREAD_MEDIAN, LOG_SPREAD_SD = 3.0, 0.4, 1.25


def _shapes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """a and b, from parameters that are standard Normal under the prior."""
    m, spread = LOGIT_SD * points[:, 0], SPREAD_MEDIAN * np.exp(LOG_SPREAD_SD * points[:, 1])
    return 1 / (expit(-m) * spread**2), 1 / (expit(m) * spread**2)


@saved_as("learnt_beta")
@settings
class LearntBeta:
    """Marks a posterior whose prior is pooled, and learns it again after an update."""

    def __call__(self, successes: Array, trials: Array) -> tuple[np.ndarray, np.ndarray, Array]:
        return _learn(successes, trials)


def _learn(successes: Array, trials: Array) -> tuple[np.ndarray, np.ndarray, Array]:
    """Draws of a and b, given the summed evidence of screened counts, and each count's status."""
    if is_traced(successes, trials):
        raise ValueError("Pooled learns from the whole batch, so call it outside jit and vmap")
    successes, trials = (np.asarray(a, np.float64) for a in (successes, trials))
    s, n = successes[trials > 0], trials[trials > 0]
    if len(n) < 2:
        raise ValueError(
            f"Pooled needs 2 or more problems with valid trials, not {len(n)}; give a and b"
        )

    def evaluate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        a, b = (shape[:, None] for shape in _shapes(points))
        shared = digamma(a + b) - digamma(a + b + n)
        by_log_a = a * (digamma(a + s) - digamma(a) + shared)
        by_log_b = b * (digamma(b + n - s) - digamma(b) + shared)
        by_logit = (a * by_log_a - b * by_log_b) / (a + b)
        scores = np.stack([LOGIT_SD * by_logit, -2 * LOG_SPREAD_SD * (by_log_a + by_log_b)], -1)
        value = log_pmf(s, n, a, b).sum(1) - np.sum(points**2, axis=1) / 2
        return value, scores.sum(1) - points, scores

    start = np.array([logit((s.sum() + 0.5) / (n.sum() + 1)) / LOGIT_SD, 0])
    points, settled = draw_parameters(evaluate, start)
    a, b = _shapes(points)
    mean = (np.median(a) + successes) / (np.median(a) + np.median(b) + trials)
    return a, b, proportion_status(successes, trials, mean, settled)
