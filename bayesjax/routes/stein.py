"""Stein variational gradient descent as pure functions, for any log density.

    phi(x) = mean_j [k(x_j, x) grad log p(x_j) + grad_{x_j} k(x_j, x)]
    k(x, x') = exp(-|x - x'|^2 / h) + linear_weight (1 + (x - mean)'(x' - mean))

The textbook kernel, with h = median^2 / log m and no linear part, shrinks the particles' variance
as the dimension grows. The default takes h = median^2, and its linear part holds a Normal's first
two moments exactly (Liu and Wang, arXiv 1810.11693). "imq" is the inverse multiquadric,
(1 + |x - x'|^2 / h)^-1/2, whose slow decay lets far particles still feel each other.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from bayesjax.numerics.arrays import Array

Kernel = str | Callable[[Array, Array], Array]  # a name, or a function of two points
LINEAR_WEIGHT = {"default": 1.0, "textbook": 0.0, "imq": 0.0}
# XLA sorts slowly, so the median is taken over at most this many evenly chosen pairs.
MEDIAN_PAIRS = 256

P = ParamSpec("P")
T = TypeVar("T")


def full_precision(fn: Callable[P, T]) -> Callable[P, T]:
    """Some accelerators multiply float32 matrices with 10 bits unless told otherwise."""

    @wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **kwargs)

    return call


def check_kernel(kernel: Kernel) -> None:
    if not callable(kernel) and kernel not in LINEAR_WEIGHT:
        raise ValueError(
            f"kernel must be one of {list(LINEAR_WEIGHT)} or a function of two points, "
            f"not {kernel!r}"
        )


def _profile(kernel: str, u: Array) -> tuple[Array, Array, Array]:
    """The radial part at u = |x - x'|^2 / h, and its first two derivatives."""
    if kernel != "imq":
        return (value := jnp.exp(-u)), -value, value
    value = jax.lax.rsqrt(1 + u)
    return value, -0.5 * value**3, 0.75 * value**5


def _distances(particles: Array, kernel: str) -> tuple[Array, Array, Array]:
    """The centred particles, their squared distances, and the bandwidth h."""
    check_kernel(kernel)
    if particles.ndim != 2 or len(particles) < 2:
        raise ValueError(f"particles must have shape (m, d) with m >= 2, not {particles.shape}")
    x = particles - particles.mean(0, keepdims=True)
    norms = jnp.sum(x**2, axis=1)
    squares = jnp.maximum(norms[:, None] + norms[None] - 2 * x @ x.T, 0)
    first, second = np.triu_indices(len(x), 1)
    chosen = np.unique(np.linspace(0, len(first) - 1, MEDIAN_PAIRS).round().astype(int))
    median = jnp.median(jnp.sum((x[first[chosen]] - x[second[chosen]]) ** 2, axis=1))
    h = jnp.where(median > 0, median, 1) / (math.log(len(x)) if kernel == "textbook" else 1)
    return x, squares, h


def _by_derivatives(particles: Array, kernel: Callable[..., Array]) -> tuple[Array, Array]:
    against = jax.vmap(jax.value_and_grad(kernel), (0, None))
    matrix, slopes = jax.vmap(lambda x: against(particles, x))(particles)
    # A kernel of the distance itself has no derivative where a particle meets itself.
    itself = jnp.eye(len(particles), dtype=bool)[..., None]
    return matrix, jnp.where(itself & ~jnp.isfinite(slopes), 0, slopes).sum(1)


@full_precision
def svgd_kernel(particles: Array, kernel: Kernel = "default") -> tuple[Array, Array]:
    """The `(m, m)` kernel matrix, and the `(m, d)` repulsion, sum_j grad_{x_j} k(x_j, x_i)."""
    if callable(kernel):
        return _by_derivatives(jnp.asarray(particles), kernel)
    x, squares, h = _distances(jnp.asarray(particles), kernel)
    (radial, slope, _), linear = _profile(kernel, squares * (1 / h)), LINEAR_WEIGHT[kernel]
    repulsion = 2 / h * (slope @ x - slope.sum(1, keepdims=True) * x) + linear * len(x) * x
    return radial + linear * (1 + x @ x.T), repulsion


@full_precision
def svgd_direction(
    particles: Float[Array, "m d"], scores: Float[Array, "m d"], kernel: Kernel = "default"
) -> Float[Array, "m d"]:
    """phi at each particle, from the log density's gradients there."""
    matrix, repulsion = svgd_kernel(particles, kernel)
    return (matrix @ scores + repulsion) / len(particles)


def scores_of(log_density: Callable[[Array], Array], particles: Array) -> Array:
    return jax.vmap(jax.grad(log_density))(particles)


@full_precision
def svgd_step(
    log_density: Callable[[Array], Array],
    particles: Array,
    optimizer: optax.GradientTransformation,
    state: Any,
    kernel: Kernel = "default",
) -> tuple[Array, Any]:
    """Move `(m, d)` particles once. `state` starts as `optimizer.init(particles)`.

    Particles that coincide stay together. One whose gradient is not finite adds no pull.

    >>> particles, adam = jnp.linspace(-1.0, 1.0, 20)[:, None], optax.adam(0.1)
    >>> state = adam.init(particles)
    >>> particles, state = svgd_step(lambda x: -jnp.sum((x - 3) ** 2), particles, adam, state)
    >>> bool(particles.mean() > 0)
    True
    """
    scores = scores_of(log_density, particles)
    direction = svgd_direction(particles, jnp.where(jnp.isfinite(scores), scores, 0), kernel)
    updates, state = optimizer.update(-direction, state, particles)
    return optax.apply_updates(particles, updates), state


@full_precision
def stein_discrepancy(
    particles: Array, scores: Array, kernel: str = "default", bandwidth: float | None = None
) -> Array:
    """The kernel Stein discrepancy, as a V-statistic, under a named kernel's radial part.

    `bandwidth` is h, and by default the kernel's own.
    """
    x, squares, h = _distances(jnp.asarray(particles), kernel)
    h = h if bandwidth is None else bandwidth
    (radial, slope, bend), cross = _profile(kernel, squares * (1 / h)), scores @ x.T
    own = jnp.diagonal(cross)
    along = own[:, None] + own[None] - cross - cross.T  # (s_i - s_j)'(x_i - x_j)
    terms = slope * (along + x.shape[1]) + 2 / h * bend * squares
    return jnp.sqrt(jnp.maximum(jnp.mean(radial * (scores @ scores.T) - 2 / h * terms), 0))
