"""Distribution functions that JAX lacks or that lose digits at large degrees of freedom.

They are elementwise. NumPy input goes to SciPy; JAX input stays traceable and differentiable.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special as jsp
import numpy as np
import scipy.special

from bayesjax.numerics.arrays import Array, has_jax, namespace

MAX_ROOT_STEPS = 100
# Halvings that narrow a bracket to float64's precision.
BISECTIONS = 56
# Beyond this a t distribution is Normal to rounding. Known noise has infinite df.
NORMAL_DF = 2.0**64
# From here on, five terms of Stirling's series are within 3e-13.
STIRLING_SHIFT = 8


def library(*values: Any) -> Any:
    return jsp if has_jax(*values) else scipy.special


def safe_sqrt(square: Array) -> Array:
    """With a value and a gradient of zero, not NaN, at zero and below."""
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)


def lengths(A: Array) -> Array:
    """Row norms, with a gradient of zero, not NaN, at a row of zeros."""
    return safe_sqrt(jnp.sum(A**2, axis=-1))


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + e^x), with a derivative that costs one exponential and no logarithm."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda dx, _, x: dx * jax.nn.sigmoid(x))


def bisect(
    fn: Callable[[Array], Array], target: Array, low: Array, high: Array, steps: int = BISECTIONS
) -> Array:
    """`invert` for a NumPy function, which has no derivative."""
    for _ in range(steps):
        middle = (low + high) / 2
        below = fn(middle) < target
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return high


def log_half_step(a: Array) -> Array:
    """log Gamma(a + 1/2) - log Gamma(a) - log(a) / 2, by its series where the terms cancel."""
    xp, gammaln = namespace(a), library(a).gammaln
    switch = 25 if xp.asarray(a).dtype == np.float64 else 4
    small, r = xp.where(a < switch, a, switch), 1 / xp.where(a < switch, switch, a)
    series = r * (-1 / 8 + r**2 * (1 / 192 + r**2 * (-1 / 640 + r**2 * 17 / 14336)))
    return xp.where(a < switch, gammaln(small + 0.5) - gammaln(small) - xp.log(small) / 2, series)


def _stirling_remainder(inverse: Array) -> Array:
    """At 1 / `inverse`."""
    r = inverse**2
    return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r * (1 / 1188))))) * inverse


def log_rising(phi: Array, y: Array) -> Array:
    """log Gamma(phi + y) - log Gamma(phi) - y log phi, by Stirling's series where they cancel."""
    is_small = phi < 10
    small, large = jnp.where(is_small, phi, 10), jnp.where(is_small, 10, phi)
    series = (large + y - 0.5) * jnp.log1p(y / large) - y
    series += _stirling_remainder(1 / (large + y)) - _stirling_remainder(1 / large)
    return jnp.where(
        is_small, jsp.gammaln(small + y) - jsp.gammaln(small) - y * jnp.log(small), series
    )


@jax.custom_jvp
def _stirling_excess(x: Array) -> Array:
    """log Gamma(x), less (x - 1/2) log(x + s) - x - s + log(2 pi) / 2 for s = `STIRLING_SHIFT`."""
    inverse = 1 / (x + STIRLING_SHIFT)
    product = math.prod((x + i) * inverse for i in range(STIRLING_SHIFT))
    return _stirling_remainder(inverse) - jnp.log(product)


@_stirling_excess.defjvp
def _stirling_excess_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Written out, since going back through the product makes a pass for each of its factors."""
    (x,), inverse = primals, 1 / (primals[0] + STIRLING_SHIFT)
    series = jax.jvp(_stirling_remainder, (inverse,), (-(inverse**2),))[1]
    slope = series + STIRLING_SHIFT * inverse - sum(1 / (x + i) for i in range(STIRLING_SHIFT))
    return _stirling_excess(x), slope * tangents[0]


def log_ways(phi: Array, y: Array) -> Array:
    """log Gamma(phi + y) - log Gamma(phi) - y log(y + s) + y, for s = `STIRLING_SHIFT`.

    It takes three logarithms and no branch, and its terms grow only as the lesser of phi and y.
    """
    own, other = phi + STIRLING_SHIFT, y + STIRLING_SHIFT
    series = (phi - 0.5) * jnp.log1p(y * (1 / own)) + y * jnp.log1p(phi * (1 / other))
    return series + _stirling_excess(phi + y) - _stirling_excess(phi)


def log_gamma_scale(a: Array) -> Array:
    """a log a - a - log Gamma(a), without their cancelling."""
    series = jnp.log(a / (2 * math.pi)) / 2 - (a - 0.5) * jnp.log1p(STIRLING_SHIFT / a)
    return series + STIRLING_SHIFT - _stirling_excess(a)


def log_beta(a: Array, b: Array) -> Array:
    """JAX's own keeps only 7 digits."""
    if not has_jax(a, b):
        return scipy.special.betaln(a, b)

    def part(own: Array, other: Array) -> Array:
        return _stirling_excess(own) - (own - 0.5) * jnp.log1p(other / (own + STIRLING_SHIFT))

    both = _stirling_excess(a + b) + jnp.log((a + b + STIRLING_SHIFT) / (2 * math.pi)) / 2
    return part(a, b) + part(b, a) - both - STIRLING_SHIFT


def t_log_pdf(x: Array, df: Array) -> Array:
    xp = namespace(x, df)
    df = xp.minimum(df, NORMAL_DF)
    return log_half_step(df / 2) - math.log(2 * math.pi) / 2 - (df + 1) / 2 * xp.log1p(x**2 / df)


def invert(
    fn: Callable[[Array], Array], target: Array, low: Array, high: Array, smooth: bool = True
) -> Array:
    """Solve fn(x) = target in [low, high] for an increasing, elementwise `fn`.

    Newton's method, bisecting when a step leaves the bracket. Each element stops by itself. If
    `smooth`, the root has its implicit derivatives, of every order.
    """
    zeros = jnp.zeros_like(target + low + high)  # in shape, and in how it lies over devices
    low, high = low + zeros, high + zeros
    tolerance = jnp.finfo(low.dtype).eps ** 0.6 * jax.lax.stop_gradient(high - low)

    def step(state: tuple) -> tuple:
        count, x, low, high, active = state
        value, slope = jax.lax.stop_gradient(jax.jvp(fn, (x,), (jnp.ones_like(x),)))
        error = value - jax.lax.stop_gradient(target)
        low, high = jnp.where(error < 0, x, low), jnp.where(error > 0, x, high)
        newton = x - error / slope
        new = jnp.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        moving = active & (jnp.abs(new - x) > tolerance)
        return count + 1, jnp.where(active, new, x), low, high, moving

    bracket = jax.lax.stop_gradient(((low + high) / 2, low, high))
    x = jax.lax.while_loop(
        lambda state: (state[0] < MAX_ROOT_STEPS) & state[-1].any(),
        step,
        (0, *bracket, tolerance > 0),
    )[1]
    return as_root(fn, target, x) if smooth else x


def as_root(fn: Callable[[Array], Array], target: Array, x: Array) -> Array:
    """`x`, which solves fn(x) = target, with the implicit function theorem's derivatives."""

    def solve_linear(change: Callable[[Array], Array], y: Array) -> Array:
        slope = change(jnp.ones_like(y))
        return y / jnp.where(slope > 0, slope, 1)

    return jax.lax.custom_root(lambda x: fn(x) - target, x, lambda _, x: x, solve_linear)


def _t_log_tail(u: Array, df: Array) -> Array:
    """log P(T > sqrt(df) sinh u) for u >= 0: cosh^-df integrated by a double-exponential rule.

    JAX's incomplete beta function has no derivative in df and loses digits as df grows.
    """

    def log_cosh(v: Array) -> Array:
        near = jnp.log1p(2 * jnp.sinh(jnp.minimum(v, 1) / 2) ** 2)
        return jnp.where(v < 1, near, v - math.log(2) + jnp.log1p(jnp.exp(-2 * v)))

    step = 0.125
    t = np.arange(-3.5, 4.01, step).reshape(-1, *(1,) * u.ndim)
    nodes = np.exp(t - np.exp(-t))
    weights = (step * nodes * (1 + np.exp(-t))).astype(u.dtype)
    width = jax.lax.stop_gradient(1 / (df * jnp.tanh(u) + jnp.minimum(jnp.sqrt(df), df)))
    start = log_cosh(u)
    fall = log_cosh(u[None] + width[None] * nodes.astype(u.dtype)) - start[None]
    area = width * jnp.sum(weights * jnp.exp(-df[None] * fall), axis=0)
    return log_half_step(df / 2) + jnp.log(area * jnp.sqrt(df / (2 * math.pi))) - df * start


@jax.jit
def _t_cdf(x: Array, df: Array) -> Array:
    finite, df = jnp.isfinite(x), jnp.minimum(df, NORMAL_DF)
    u = jnp.arcsinh(jnp.where(finite, jnp.where(x < 0, -x, x), 0) / jnp.sqrt(df))
    tail = jnp.where(finite, jnp.exp(_t_log_tail(u, df)), 0)
    return jnp.where(x < 0, tail, 1 - tail)


def t_cdf(x: Array, df: Array) -> Array:
    return _t_cdf(*jnp.broadcast_arrays(x, df)) if has_jax(x, df) else scipy.special.stdtr(df, x)


@jax.jit
def _t_quantile(q: Array, df: Array) -> Array:
    inside, df = (q > 0) & (q < 1), jnp.minimum(df, NORMAL_DF)
    log_tail = jnp.log(jnp.where(inside, jnp.where(q < 0.5, q, 1 - q), 0.5))
    # The tail is below cosh(u)^-df, which bounds u.
    high = jnp.sqrt(-2 * log_tail / df) - log_tail / df
    u = invert(lambda u: -_t_log_tail(u, df), -log_tail, jnp.zeros_like(high), high)
    u -= jax.lax.stop_gradient(jnp.where(q == 0.5, u, 0))
    return jnp.where(q < 0.5, -1, 1) * jnp.where(inside, jnp.sqrt(df) * jnp.sinh(u), jnp.inf)


def _once_per_shape(fn: Callable[[Array, Array], Array], shape: Array, q: Array) -> Array:
    """SciPy's quantiles are slow, and a batch has few different degrees of freedom."""
    if np.size(q) > 1:
        return fn(shape, q)
    distinct, index = np.unique(shape, return_inverse=True)
    values = fn(distinct, np.reshape(q, ())).astype(distinct.dtype)
    return values[index].reshape(np.broadcast_shapes(np.shape(shape), np.shape(q)))


def t_quantile(q: Array, df: Array) -> Array:
    if has_jax(q, df):
        return _t_quantile(*jnp.broadcast_arrays(q, df))
    ends = np.where(q == 0, -np.inf, np.inf).astype(np.result_type(df))
    return np.where((q == 0) | (q == 1), ends, _once_per_shape(scipy.special.stdtrit, df, q))


@jax.jit(static_argnames="upper")
def _gamma_tail(x: Array, a: Array, upper: bool) -> Array:
    # Past this shape the Wilson-Hilferty cube root is closer than JAX's series.
    switch = 1e6 if a.dtype == np.float64 else 300.0
    exact = jsp.gammaincc if upper else jsp.gammainc
    series = exact(jnp.minimum(a, switch), jnp.where(a < switch, x, 1))
    z = 3 * jnp.sqrt(a) * (jnp.expm1(jnp.log(x / a) / 3) + 1 / (9 * a))
    return jnp.where(a < switch, series, jsp.ndtr(-z if upper else z))


def gamma_tail(x: Array, a: Array, upper: bool) -> Array:
    """P(G > x) if `upper`, else P(G <= x), for G ~ Gamma(a, 1)."""
    if has_jax(x, a):
        return _gamma_tail(*jnp.broadcast_arrays(x, a), upper=upper)
    return (scipy.special.gammaincc if upper else scipy.special.gammainc)(a, x)


@jax.jit
def _gamma_isf(q: Array, a: Array) -> Array:
    inside = (q > 0) & (q < 1)
    p = jnp.where(inside, q, 0.5)
    # Chernoff's bounds on each tail of log(G / a).
    below, above = -jnp.log1p(-p) / a, -jnp.log(p) / a
    low, high = -jnp.sqrt(2 * below) - below, jnp.sqrt(2 * above)
    log_ratio = invert(lambda v: -_gamma_tail(a * jnp.exp(v), a, upper=True), -p, low, high)
    return jnp.where(inside, a * jnp.exp(log_ratio), jnp.where(q == 0, jnp.inf, 0))


def gamma_isf(q: Array, a: Array) -> Array:
    """The x with P(G > x) = q."""
    if has_jax(q, a):
        return _gamma_isf(*jnp.broadcast_arrays(q, a))
    return _once_per_shape(scipy.special.gammainccinv, a, q)
