"""The units in which a population is learnt.

The units come from all the rows together. Columns are centred on the intercept and scaled to unit
sd, and the response is the residual of one common regression, over its sd. So neither a
predictor's origin nor any unit changes the answer.
"""

from typing import Any

import numpy as np

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import replace, struct
from bayesjax.priors.population import Population
from bayesjax.reduce.factor import Factor


@struct
class Units:
    """coef = origin + size * axes @ standard coefficients, and sigma = size * standard sigma."""

    origin: np.ndarray
    axes: np.ndarray
    size: Any

    @staticmethod
    def of(factor: Factor, link_scale: bool = False) -> "Units":
        """From a flat batch of valid factors. On a link's scale, the response's unit is 1."""
        k, count = factor.x.shape[-1], max(float(factor.count.sum()), 1.0)
        R: Array = np.linalg.qr(
            np.concatenate([factor.x, factor.y[..., None]], -1).reshape(-1, k + 1), "r"
        )
        x, y = R[:, :k], R[:, k]
        levels = factor.constant[factor.n > 0]
        constant = (levels == levels[:1]).all(0) & (levels != 0).all(0)
        axes = np.eye(k)
        if constant.any() and len(levels):
            first = int(constant.argmax())
            axes[first] = -(x[:, first] @ x) / (x[:, first] @ x[:, first])
            axes[first, first] = 1
        lengths, whole = np.linalg.norm(x @ axes, axis=0), np.linalg.norm(x, axis=0)
        lengths = np.where(lengths > 1e-14 * whole, lengths, np.where(whole > 0, whole, count**0.5))
        axes *= count**0.5 / lengths
        common = np.linalg.lstsq(x @ axes, y, rcond=1e-10)[0]
        size = np.linalg.norm(y - x @ axes @ common)
        size = size if size > 1e-12 * np.linalg.norm(y) else np.linalg.norm(y) or count**0.5
        return Units(axes @ common, axes, 1.0 if link_scale else float(size / count**0.5))

    def standardised(self, factor: Factor) -> Array:
        """The triangles of a flat batch."""
        y = (factor.y - factor.x @ self.origin) / self.size
        return np.linalg.qr(np.concatenate([factor.x @ self.axes, y[..., None]], -1), "r")

    def restore(self, standard: Population) -> Population:
        scales = None if standard.scales is None else self.size * standard.scales
        upper: Array = np.linalg.qr((self.size * self.axes @ standard.roots)[..., ::-1, :].mT, "r")
        roots = upper.mT[..., ::-1, ::-1]  # triangular again, by an RQ decomposition
        roots = roots * np.sign(np.diagonal(roots, axis1=-2, axis2=-1))[..., None, :]
        means = self.origin + self.size * standard.means @ self.axes.T
        return replace(standard, means=means, roots=roots, scales=scales)
