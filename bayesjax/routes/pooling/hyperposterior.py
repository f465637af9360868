"""Draws of a prior's parameters from their posterior, given the groups' summed evidence.

Quasi-Newton steps find the mode. With many groups the posterior is close to Normal there. With
few it is skewed, above all in a spread near zero, so the Normal draws go on through HMC.
"""

from collections.abc import Callable

import numpy as np

from bayesjax.engine.progress import report

# evaluate(points (S, p)) -> log density (S,), gradient (S, p), the groups' scores (S, G, p)
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

LABEL = "Learning the prior"
MAX_STEPS = 300
MAX_MOVE = 2.0  # in any one parameter; all are scaled so that their priors have an sd of about 1
MIN_GAIN = 1e-4  # twice the rise still expected in the log density
# Above this gain the scores' outer product is a better curvature than any built up step by step.
FAR_GAIN = 30.0
# A search that stops with more gain left than this is over a standard error from the mode.
SETTLED_GAIN = 1.0
MAX_SCORE = 1e100  # whose square can still be summed
RELATIVE_RIDGE = 1e-10  # above the rounding of a sum over the groups
MAX_HMC_GROUPS = 300
MAX_DIFFERENCED_GROUPS = 10_000
CHAINS, WARMUP, KEPT, LEAPFROGS = 32, 6, 4, 4


def num_draws(groups: int) -> int:
    """The more groups, the less the prior's uncertainty matters and the more each draw costs."""
    return CHAINS * KEPT if groups <= MAX_HMC_GROUPS else 16 if groups <= 10_000 else 4


def _information(scores: np.ndarray) -> np.ndarray:
    """Positive definite even if one group's score is so large that it rounds the others' away."""
    scores = np.where(np.abs(scores) < MAX_SCORE, scores, 0)
    centred = scores - scores.mean(0)
    outer = centred.T @ centred
    return outer + np.diag(1 + RELATIVE_RIDGE * np.diagonal(outer))


def climb(evaluate: Evaluate, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mode, with the gradient and the groups' scores there."""
    point = start
    value, gradient, scores = (a[0] for a in evaluate(point[None]))
    curvature = _information(scores)
    for number in range(MAX_STEPS):
        try:
            step = np.linalg.solve(curvature, gradient)
        except np.linalg.LinAlgError:  # the caller sees from the gradient that this is no mode
            break
        gain = step @ gradient
        if not gain > MIN_GAIN:
            break
        step *= min(MAX_MOVE / np.abs(step).max(), 1)
        for _ in range(8):
            trial = [a[0] for a in evaluate((point + step)[None])]
            if trial[0] > value:
                break
            step /= 4
        else:
            break
        change = gradient - trial[1]
        point, (value, gradient, scores) = point + step, trial
        if gain > FAR_GAIN and number < 8:
            curvature = _information(scores)
        if change @ step > 0:
            pushed = curvature @ step
            curvature += np.outer(change, change) / (change @ step)
            curvature -= np.outer(pushed, pushed) / (pushed @ step)
        report(LABEL, number, number + 10)
    return point, gradient, scores


def _spread(
    evaluate: Evaluate, mode: np.ndarray, gradient: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """A square root of the inverse curvature, symmetric so that rounding cannot turn its axes."""
    curvature = _information(scores)
    if len(scores) <= MAX_DIFFERENCED_GROUPS:
        steps = np.linalg.inv(np.linalg.cholesky(curvature)) / 20
        differenced = np.linalg.solve(steps, gradient - evaluate(mode + steps)[1])
        if np.isfinite(differenced).all():
            curvature = (differenced + differenced.T) / 2
    values, vectors = np.linalg.eigh(curvature)
    return vectors / np.sqrt(np.maximum(np.abs(values), 0.01)) @ vectors.T


def _hmc(
    evaluate: Evaluate, points: np.ndarray, root: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    value, gradient, _ = evaluate(points)
    kept, step_size = [], 0.45
    for number in range(WARMUP + KEPT):
        step = step_size * random.uniform(0.5, 1.3, (len(points), 1))
        start = random.standard_normal(points.shape)
        moved, momentum, pull = points, start, gradient
        with np.errstate(all="ignore"):
            for _ in range(LEAPFROGS):
                momentum = momentum + step / 2 * pull @ root
                moved = moved + step * momentum @ root
                new_value, pull, _ = evaluate(moved)
                momentum = momentum + step / 2 * pull @ root
            rise = new_value - value - np.sum(momentum**2 - start**2, axis=1) / 2
            accept = (np.log(random.random(len(points))) < rise) | ~np.isfinite(value)
        accept &= np.isfinite(new_value) & np.isfinite(pull).all(1)
        value = np.where(accept, new_value, value)
        points, gradient = (
            np.where(accept[:, None], *p) for p in ((moved, points), (pull, gradient))
        )
        if number < WARMUP:
            step_size *= 0.7 if accept.mean() < 0.6 else 1
        else:
            kept.append(points)
        report(LABEL, number + 1, WARMUP + KEPT)
    return np.concatenate(kept)


def draw_parameters(evaluate: Evaluate, start: np.ndarray) -> tuple[np.ndarray, bool]:
    """`(draws, p)`, and whether the mode was reached. Equal evidence gives equal draws."""
    mode, gradient, scores = climb(evaluate, start)
    root, random = _spread(evaluate, mode, gradient, scores), np.random.default_rng(0)
    few = len(scores) <= MAX_HMC_GROUPS
    half = random.standard_normal(((CHAINS if few else num_draws(len(scores))) // 2, len(mode)))
    normal = np.concatenate([half, -half]) / np.sqrt(np.mean(half**2, axis=0))
    report(LABEL, 1, 1)
    settled = bool(np.sum((gradient @ root) ** 2) < SETTLED_GAIN)
    if few:
        return _hmc(evaluate, mode + 0.7 * normal @ root, root, random), settled
    return mode + normal @ root, settled
