"""Successes from proportions, which are seldom stored with all their digits."""

import numpy as np

# A proportion has been through float32, or was printed with at least this many decimals.
_FLOAT32_ROUNDING = 1e-7
_DECIMALS = range(2, 8)


def successes(proportion: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Their product, made whole wherever a whole count would have been written as that share."""
    slack = np.full(len(proportion), _FLOAT32_ROUNDING)
    with np.errstate(all="ignore"):
        for decimals in reversed(_DECIMALS):
            printed = np.abs(proportion - proportion.round(decimals)) < 1e-12
            slack[printed] = 0.5 * 10.0**-decimals + _FLOAT32_ROUNDING
        product = proportion * trials
        return np.where(
            np.abs(product - product.round()) <= slack * trials, product.round(), product
        )
