"""Nodes for a one-dimensional density that may be narrow, heavy-tailed, bounded or two-peaked.

A coarse scan brackets up to two modes and Newton's method finds them. Each side of each gets a
Gauss-Legendre panel, in a variable that spreads out with the distance from the mode.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import settings, static, struct
from bayesjax.numerics.special import invert

# How far the scan looks from its centre, and the panels from a mode, in log sigma.
REACH = 30.0
LADDER = 2.5 * 1.5 ** np.arange(14)
# A density that has fallen by less than this at the end of its reach cannot be normalised.
MIN_FALL = 8.0


@settings
class Resolution:
    scan: int
    nodes: int  # in each of the four panels
    fall: float  # in log density, beyond which the tails are cut off


FINE = Resolution(scan=96, nodes=32, fall=28.0)  # about 9 digits
COARSE = Resolution(scan=20, nodes=8, fall=13.0)  # about 4, for the many draws of a population


@struct
class Panels:
    edges: Array  # (5,)
    anchors: Array  # (4,)
    widths: Array
    open_ends: Array  # (2,): whether the density fails to fall away below, and above
    bounded: Array  # whether the last edge is the end of the support
    resolution: Resolution = static()

    def nodes(self, low: Array = -np.inf, high: Array = np.inf) -> tuple[Array, Array]:
        """Ascending nodes, and their weights, for the integral from `low` to `high`."""
        points, weights = np.polynomial.legendre.leggauss(self.resolution.nodes)
        edges = jnp.clip(self.edges, low, high)
        first, last = (
            jnp.arcsinh((e - self.anchors) / self.widths) for e in (edges[:-1], edges[1:])
        )
        t = first[:, None] + jnp.outer(last - first, jnp.asarray((points + 1) / 2, edges.dtype))
        size = jnp.outer((last - first) * self.widths, jnp.asarray(weights / 2, edges.dtype))
        x = self.anchors[:, None] + self.widths[:, None] * jnp.sinh(t)
        return x.ravel(), (size * jnp.cosh(t)).ravel()


def find_panels(
    log_density: Callable[[Array], Array], centre: Array, bounds: Array, resolution: Resolution
) -> Panels:
    """`log_density` is elementwise over a vector. `bounds` is its support, (low, high).

    The integral depends on where it ends only at a bound, so the panels stretch with that alone.
    """
    dtype, moving, bounds = centre.dtype, bounds, jax.lax.stop_gradient(bounds)
    moved = jnp.where(jnp.isfinite(bounds), moving - bounds, 0)
    margin = 8 * jnp.finfo(dtype).eps * (1 + jnp.abs(jnp.nan_to_num(bounds, posinf=0, neginf=0)))
    low, high = bounds[0] + margin[0], bounds[1] - margin[1]

    def value(x: Array) -> Array:
        return jnp.nan_to_num(log_density(x), nan=-jnp.inf, neginf=-jnp.inf)

    def slope(x: Array) -> Array:
        return jax.jvp(log_density, (x,), (jnp.ones_like(x),))[1]

    spread = np.sinh(np.linspace(-1, 1, resolution.scan) * np.arcsinh(2 * REACH)) / 2
    x = jnp.clip(jnp.clip(centre, low, high) + spread.astype(dtype), low, high)
    scan = jnp.pad(value(x), 1, constant_values=-jnp.inf)
    # Clipping repeats the end points, and a run of equal values is no peak of its own.
    peak = (scan[1:-1] >= scan[:-2]) & (scan[1:-1] > scan[2:]) | (scan[1:-1] == scan.max())
    heights = jnp.where(peak, scan[1:-1], -jnp.inf)
    best = x[jnp.argmax(heights)]
    others = jnp.where(x != best, heights, -jnp.inf)
    tops = jnp.stack([best, jnp.where(others.max() > -jnp.inf, x[jnp.argmax(others)], best)])
    below = jnp.max(jnp.where(x[None] < tops[:, None], x[None], x[0]), axis=1)
    above = jnp.min(jnp.where(x[None] > tops[:, None], x[None], x[-1]), axis=1)
    modes = invert(lambda v: -slope(v), jnp.zeros(2, dtype), below, above, smooth=False)

    heights = value(modes)
    top = heights.max()
    modes = jnp.where(heights > top - resolution.fall, modes, modes[jnp.argmax(heights)])
    modes = jnp.stack([modes.min(), modes.max()])
    rise, bend = jax.jvp(slope, (modes,), (jnp.ones_like(modes),))
    widths = jnp.maximum(rise**2 + jnp.maximum(-bend, 0), 1) ** -0.5
    outward = jnp.array([-1, 1], dtype)
    single = modes[1] - modes[0] < widths.min()
    inner = jnp.clip(modes + single * outward * 2 * widths, low, high)

    steps = jnp.minimum(jnp.outer(widths, jnp.asarray(LADDER, dtype)), REACH)
    rungs = jnp.clip(modes[:, None] + outward[:, None] * steps, low, high)
    falls = top - value(rungs.ravel()).reshape(rungs.shape)
    # The upper tail must also hold the second moment of exp(x).
    far = falls - jnp.array([[0], [2]], dtype) * steps > resolution.fall
    ends = rungs[jnp.arange(2), jnp.argmax(far.at[:, -1].set(True), axis=1)]
    at_bound = ends == jnp.stack([low, high])
    edges = jnp.stack([ends[0], inner[0], modes.mean(), inner[1], ends[1]])
    moved, along = at_bound * moved, jnp.nan_to_num((edges - ends[0]) / (ends[1] - ends[0]))
    return Panels(
        edges=edges + moved[0] * (1 - along) + moved[1] * along,
        anchors=jnp.repeat(modes, 2),
        widths=jnp.repeat(2.5 * widths, 2),
        open_ends=~(falls.max(1) > MIN_FALL) & ~at_bound,
        bounded=at_bound[1],
        resolution=resolution,
    )
