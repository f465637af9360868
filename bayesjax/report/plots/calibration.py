"""A calibration's ranks, against what uniform ones would show."""

from typing import Any

import numpy as np
from scipy.stats import binom

from bayesjax.report.calibration import BINS, Calibration
from bayesjax.report.plots import style
from bayesjax.report.plots.style import BLUE, GREY, plain

MAX_TERMS = 12


def plot_calibration(calibration: Calibration, *, ax: Any = None) -> np.ndarray:
    """A histogram of each term's ranks, for the 12 that are least uniform, over a 99% band.

    A U shape means that the route is too narrow, a hump too wide, and a slope biased.
    """
    chosen = np.sort(np.argsort(calibration.p_values, kind="stable")[:MAX_TERMS])
    panels, edges = style.panels(ax, len(chosen), 2.0), np.linspace(0, 1, BINS + 1)
    band = binom(len(calibration.ranks), 1 / BINS).interval(0.99)
    for panel, j in zip(panels, chosen, strict=True):
        panel.axhspan(*band, color=GREY, alpha=0.25, lw=0)
        panel.stairs(calibration.counts[j], edges, baseline=None, color=BLUE, lw=1.5)
        panel.set(xlim=(0, 1), ylim=(0, None))
        title = f"{plain(calibration.terms[j])}, p = {calibration.p_values[j]:.2g}"
        style.label(panel, "rank of the true value", "simulations", title)
    return panels
