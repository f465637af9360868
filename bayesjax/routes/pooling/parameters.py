"""A population as a vector of unconstrained numbers, their prior, and the units they are in.

The units come from all the rows together. Columns are centred on the intercept and scaled to unit
sd, and the response is the residual of one common regression, over its sd. So neither a
predictor's origin nor any unit changes the answer.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import replace, settings
from bayesjax.priors.population import Population
from bayesjax.reduce.factor import Factor

MEAN_SCALE = 10.0  # of a Student-t with 3 degrees of freedom
SD_SCALE = 1.0  # of a half Student-t with 3 degrees of freedom
# Gaussian stand-ins understate a spread that the groups barely show, and intervals then cover 91%.
# So with them, the prior on each sd is multiplied by this power of it.
STAND_IN_SD_POWER = 0.3
LKJ_SHAPE = 2.0
LOG_DF_PRIOR = (2.3, 1.0)  # Normal
LOG_SCALE_SD = 2.5  # Normal, about the groups' median residual sd
# With pooled coefficients, a group without rows needs a noise whose tail can be integrated.
MIN_DF = 0.5


@settings
class Parameterisation:
    """Which parts are learnt: k coefficients (or 0), and the noise."""

    k: int
    noise: bool

    def start(self) -> np.ndarray:
        k = self.k
        coefficients = [0.0] * k + [-1.0] * k + [0.0] * (k * (k - 1) // 2)
        return np.array(coefficients + [LOG_DF_PRIOR[0], 0.0] * self.noise)

    def unpack(self, point: Array, typical_sigma: Array) -> tuple[Population, Array]:
        """One draw, with no axis of draws, and the log prior density of `point`."""
        k, log_prior = self.k, jnp.zeros((), point.dtype)
        mean = root = df = scale = None
        if k:
            mean, log_sd, slant = point[:k], point[k : 2 * k], point[2 * k : k * (k + 3) // 2]
            rows = jnp.eye(k, dtype=point.dtype).at[np.triu_indices(k, 1)].set(jnp.sinh(slant))
            squares = jnp.sum(rows**2, axis=1)
            root = (jnp.exp(log_sd) / jnp.sqrt(squares))[:, None] * rows
            log_prior += jnp.sum(log_sd - 2 * jnp.log1p(jnp.exp(2 * log_sd) / SD_SCALE**2 / 3))
            log_prior += 0 if self.noise else STAND_IN_SD_POWER * log_sd.sum()
            log_prior -= 2 * jnp.log1p((mean / MEAN_SCALE) ** 2 / 3).sum()
            # The LKJ density, through rows of unit length and then sinh.
            log_prior += jnp.log(jnp.cosh(slant)).sum()
            log_prior -= (k + 2 * LKJ_SHAPE - 1) / 2 * jnp.log(squares).sum()
        if self.noise:
            df = jnp.exp(point[-2]) + (MIN_DF if k else 0)
            scale = typical_sigma * jnp.exp(point[-1])
            log_prior -= ((point[-2] - LOG_DF_PRIOR[0]) / LOG_DF_PRIOR[1]) ** 2 / 2
            log_prior -= (point[-1] / LOG_SCALE_SD) ** 2 / 2
        return Population(mean, root, df, scale), log_prior


@dataclass(frozen=True)
class Units:
    """coef = origin + size * axes @ standard coefficients, and sigma = size * standard sigma."""

    origin: np.ndarray
    axes: np.ndarray
    size: float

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

    def standardise(self, factor: Factor) -> Factor:
        """The result is no longer triangular, which pooling does not need."""
        y = (factor.y - factor.x @ self.origin) / self.size
        return replace(factor, x=factor.x @ self.axes, y=y)

    def restore(self, standard: Population) -> Population:
        fields: dict[str, Any] = {}
        if standard.dfs is not None:
            fields["scales"] = self.size * standard.scales
        if standard.means is not None:
            fields["means"] = self.origin + self.size * standard.means @ self.axes.T
            # Triangular again, by an RQ decomposition.
            upper: Array = np.linalg.qr((self.size * self.axes @ standard.roots)[:, ::-1].mT, "r")
            roots = upper.mT[:, ::-1, ::-1]
            fields["roots"] = roots * np.sign(np.diagonal(roots, axis1=1, axis2=2))[:, None]
        return replace(standard, **fields)
