"""Integrating over one hyperparameter theta, by Gauss-Hermite nodes in its Normal score.

A cheap estimate q of its posterior is found on a grid: the likelihood at one mode of z, less half
the log determinant of the curvature (Cox and Reid, 1987).
The nodes are q's quantiles, and each is weighed by its true evidence over q. That ratio is nearly
constant, so a few nodes do, and a polynomial through them corrects the whole grid.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from bayesjax.model.ep import sweeps
from bayesjax.model.ep.latent import Latent, given_theta
from bayesjax.model.mode import find_mode
from bayesjax.numerics.arrays import Array, Scalar, column_sums
from bayesjax.numerics.pytree import struct

SCORES, WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
# The likelihood is found at so many points, and interpolated to the middles of so many cells.
POINTS, CELLS = 17, 96
FIRST_SD, MAX_ROUNDS = 1.5, 8
SETTLED = (
    0.6  # a grid will do if it is centred to this many sds, and its width is right to this log
)
MAX_AT_ENDS = 1e-4  # which so far out would move the sd by about 1%
NEAR_MODE = 0.05  # in the log


def _in_sds(t: np.ndarray) -> np.ndarray:
    """From (-1, 1) to 12 sds each way, most closely in the middle."""
    return 2 * np.sinh(2.5 * t)


_POINTS, _EDGES = np.linspace(-1, 1, POINTS), np.linspace(-1, 1, CELLS + 1)
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2


@cache
def _interpolation() -> np.ndarray:
    """`(CELLS, POINTS)`: by the polynomial through the six points nearest to each middle."""
    found = np.zeros((CELLS, POINTS))
    for row, t in zip(found, _MIDDLES, strict=True):
        near = np.argsort(abs(_POINTS - t))[:6]
        row[near] = np.linalg.inv(np.vander(_POINTS[near] - t))[-1]
    return found


@struct
class Grid:
    centre: Scalar
    sd: Scalar
    log_mass: Array  # of each cell under q
    mode: Array  # of z at the centre

    def at(self, t: np.ndarray) -> Array:
        return self.centre + self.sd * _in_sds(t).astype(self.sd.dtype)

    @property
    def middles(self) -> Array:
        return self.at(_MIDDLES)

    def moments(self) -> tuple[Scalar, Scalar]:
        """Of theta, with each cell's mass spread evenly over it."""
        mass, widths = jnp.exp(self.log_mass), jnp.diff(self.at(_EDGES))
        mean = mass @ self.middles
        return mean, jnp.sqrt(mass @ ((self.middles - mean) ** 2 + widths**2 / 12))

    def _edge_scores(self) -> Array:
        below = jnp.cumsum(jnp.exp(self.log_mass))[:-1]
        return ndtri(jnp.clip(below, 1e-6, 1 - 1e-6))

    def quantiles(self, scores: np.ndarray) -> Array:
        own, edges = self._edge_scores(), self.at(_EDGES[1:-1])
        passed = (scores.astype(own.dtype)[:, None] - own[None, :-1]) / (jnp.diff(own)[None] + 1e-9)
        return edges[0] + jnp.clip(passed, 0, 1) @ jnp.diff(edges)

    def log_density(self, theta: Array) -> Array:
        heights = self.log_mass - jnp.log(jnp.diff(self.at(_EDGES)))
        return jnp.interp(theta, self.middles, jnp.maximum(heights, -100))

    def times(self, log_ratios: Array) -> "Grid":
        """With its mass multiplied by a smooth function, whose log is given at the nodes."""
        scores = jnp.pad(self._edge_scores(), 1, "edge")
        scores = jnp.clip((scores[1:] + scores[:-1]) / 2, float(SCORES[0]), float(SCORES[-1]))
        terms = np.linalg.inv(np.vander(SCORES)).astype(scores.dtype) @ (log_ratios - log_ratios[0])
        log_mass = jax.nn.log_softmax(self.log_mass + jnp.polyval(terms, scores))
        return Grid(self.centre, self.sd, log_mass, self.mode)

    @property
    def beyond(self) -> Scalar:
        """The mass at the grid's ends or at a prior's bound, as a share of what is allowed."""
        outside = jnp.pad(self.log_mass == -jnp.inf, 1, constant_values=True)
        return jnp.sum(jnp.exp(self.log_mass), where=outside[:-2] | outside[2:]) / MAX_AT_ENDS


def _estimated(model: Latent, centre: Scalar, sd: Scalar, start: Array) -> Grid:
    grid, held = Grid(centre, sd, None, None), model.given(centre)
    mode = find_mode(given_theta(held), start, NEAR_MODE)
    eta, tiny = mode.point @ model.columns, jnp.finfo(sd.dtype).tiny ** 0.5

    def by_row(theta: Scalar) -> tuple[Array, Array]:
        own = model.given(theta)
        return own.log_likelihoods(eta), jnp.maximum(sweeps.taylor_sites(own, eta)[0], tiny)

    values, curvatures = jax.vmap(by_row)(grid.at(_POINTS))
    usual = curvatures[POINTS // 2]
    leverages = usual * column_sums(mode.inverse @ model.columns * model.columns)
    # The rows' part of the curvature is taken to change by one factor, in some directions in
    # each of which it has this share of the whole.
    own = jnp.eye(len(start), dtype=sd.dtype) - mode.inverse @ model.precision
    share = jnp.clip(jnp.sum(own * own.T) / (leverages.sum() + tiny), 1e-3, 1)
    factors = jnp.exp(jnp.log(curvatures / usual[None]) @ leverages / (leverages.sum() + tiny))
    log_dets = leverages.sum() / share * jnp.log(1 - share + share * factors)
    total = jnp.sum(values - values[None, POINTS // 2], axis=1) - log_dets / 2
    # It falls exponentially on one side or both, which arcsinh makes straight.
    total = jnp.arcsinh(jnp.clip(jnp.nan_to_num(total, nan=-jnp.inf), -1e12, 1e12) / 4)
    log_mass = 4 * jnp.sinh(_interpolation().astype(sd.dtype) @ total)
    log_mass += jax.vmap(lambda theta: model.given(theta).theta_log_prior())(grid.middles)
    log_mass += jnp.log(jnp.diff(grid.at(_EDGES)))
    return Grid(centre, sd, jax.nn.log_softmax(log_mass), mode.point)


def fitted_grid(model: Latent) -> Grid:
    """Moved and scaled, from the model's own theta, until it suits q. It has no derivative."""
    model = jax.lax.stop_gradient(model)

    def step(state: tuple) -> tuple:
        count, _, last, (centre, width) = state
        grid = _estimated(model, centre, width, last.mode)
        mean, sd = grid.moments()
        off = jnp.maximum(abs(mean - grid.centre) / sd, abs(jnp.log(sd / grid.sd)))
        return count + 1, off > SETTLED, grid, (mean, sd)

    first = model.theta[0], jnp.asarray(FIRST_SD, model.theta.dtype)
    blank = Grid(*first, jnp.zeros(CELLS, model.theta.dtype), jnp.zeros_like(model.pull))
    return jax.lax.while_loop(lambda s: (s[0] < MAX_ROUNDS) & s[1], step, (0, True, blank, first))[
        2
    ]
