"""For a batch: each coefficient's chance of lying below zero, where that is far into a tail."""

import math

import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.tiles import loop_tile, slices
from bayesjax.model.far_tails import score_above_zero
from bayesjax.model.target import Start
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.status import is_usable


def is_far(knots: Array) -> np.ndarray:
    """Whether zero lies beyond a coefficient's outermost quantiles."""
    return np.asarray((knots[..., 0] > 0) | (knots[..., -1] < 0))


def zero_scores(start: Start, far: np.ndarray) -> np.ndarray:
    """The Normal score of P(coefficient <= 0), by one more search for each that is `far`.

    It is NaN for the rest, and for the parameters after the coefficients.
    """
    target, batch, tile = start.target, start.status.shape, loop_tile(start.target.cost, short=True)
    sound = np.asarray(start.at_mode & is_usable(start.status))
    if start.rivals is not None:
        sound = sound & ~np.asarray(start.rivals.exist)
    problems, index = np.nonzero((far & sound[..., None]).reshape(math.prod(batch), far.shape[-1]))
    scores = np.full((math.prod(batch), target.size), np.nan, target.dtype)
    for part in slices(len(index), max(len(scores), tile)):
        own = flat_take(target, batch, problems[part]), index[part].astype(np.int32)
        found = map_problems(score_above_zero, own[1].shape, *own, dtype=target.dtype, tile=tile)
        scores[problems[part], index[part]] = -found
    return scores.reshape(*batch, target.size)
