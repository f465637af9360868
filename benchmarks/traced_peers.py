"""What a researcher writes by hand in JAX, for one problem."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.special import gammaln

DF, SCALE = 3.0, 1.0  # of the conjugate prior's noise


def means_and_sds(X: Array, y: Array) -> tuple[Array, Array]:
    n, k = X.shape
    inverse = solve_triangular(jnp.linalg.cholesky(X.T @ X), jnp.eye(k, dtype=X.dtype), lower=True)
    z = inverse @ (y @ X)
    return z @ inverse, jnp.sqrt(jnp.sum(inverse**2, axis=0) * (y @ y - z @ z) / (n - k - 2))


def _evidence(n: int, log_det_ratio: Array, rss: Array) -> Array:
    ss = DF * SCALE**2
    constant = gammaln((DF + n) / 2) - gammaln(DF / 2) - n / 2 * jnp.log(jnp.pi * ss)
    return constant - log_det_ratio - (DF + n) / 2 * jnp.log1p(rss / ss)


def evidence_by_columns(log_precision: Array, X: Array, y: Array) -> Array:
    L = jnp.linalg.cholesky(X.T @ X + jnp.diag(jnp.exp(log_precision)))
    z = solve_triangular(L, y @ X, lower=True)
    ratio = jnp.log(jnp.diagonal(L)).sum() - log_precision.sum() / 2
    return _evidence(len(y), ratio, y @ y - z @ z)


def evidence_by_rows(log_precision: Array, X: Array, Y: Array) -> Array:
    """For several responses, `(responses, n)`, which share one n x n factorisation."""
    n = len(X)
    L = jnp.linalg.cholesky(X * jnp.exp(-log_precision)[None] @ X.T + jnp.eye(n, dtype=X.dtype))
    z = solve_triangular(L, Y.T, lower=True)
    return _evidence(n, jnp.log(jnp.diagonal(L)).sum(), jnp.sum(z**2, axis=0))


def draw(key: Array, state: tuple[Array, ...], known: bool) -> Array:
    """From the precision, X'y, y'y and the count, with a new Cholesky factor."""
    precision, moment, squares, n = state
    L = jnp.linalg.cholesky(precision)
    z = solve_triangular(L, moment, lower=True)
    noise_key, key = jax.random.split(key)
    sigma = 1.0
    if not known:
        chi = jax.random.chisquare(noise_key, DF + n, dtype=z.dtype)
        sigma = jnp.sqrt((DF * SCALE**2 + squares - z @ z) / chi)
    return solve_triangular(L.T, z + sigma * jax.random.normal(key, z.shape, z.dtype))


def observe(state: tuple[Array, ...], x: Array, y: Array) -> tuple[Array, ...]:
    return state[0] + jnp.outer(x, x), state[1] + x * y, state[2] + y * y, state[3] + 1


def mean(state: tuple[Array, ...]) -> Array:
    return cho_solve((jnp.linalg.cholesky(state[0]), True), state[1])
