"""Least squares as users of other libraries write it, giving the Jeffreys means and sds."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from bayesjax.engine.machine import cores
from bayesjax.engine.tiles import slices
from benchmarks.timing import Answer

TILE_BYTES = 2**22  # that a thread takes at once, so that a second pass finds them in cache


def normal_equations(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Answer:
    if weights is not None:
        root = np.sqrt(weights)
        X, y = X * root[..., None], y * root
    n, k = X.shape[-2:]
    inverse = np.linalg.inv(X.mT @ X)
    moment = X.mT @ y[..., None]
    mean = (inverse @ moment)[..., 0]
    rss = np.vecdot(y, y) - np.vecdot(mean, moment[..., 0])
    return mean, np.sqrt(np.linalg.diagonal(inverse) * rss[:, None] / (n - k - 2))


def batched_qr(X: np.ndarray, y: np.ndarray) -> Answer:
    R = np.linalg.qr(np.concatenate([X, y[..., None]], axis=-1), mode="r")
    return _from_factor(R, X.shape[-2])


def scipy_qr(X: np.ndarray, y: np.ndarray) -> Answer:
    """LAPACK in place on a column-major copy of each problem, never forming Q."""
    n, k = X.shape[-2:]
    rows = np.empty((n, k + 1), order="F")
    factors = []
    for design, response in zip(X, y, strict=True):
        for start in range(0, n, 4096):  # a transposing copy is far quicker in blocks
            rows[start : start + 4096, :k] = design[start : start + 4096]
        rows[:, k] = response
        factors.append(scipy.linalg.qr(rows, overwrite_a=True, mode="raw", check_finite=False)[1])
    return _from_factor(np.stack(factors), n)


def one_qr(X: np.ndarray, y: np.ndarray) -> Answer:
    """One design (n, k) for all the responses (problems, n)."""
    n, k = X.shape
    Q, R = np.linalg.qr(X)
    inverse = np.linalg.inv(R)
    projected = y @ Q
    rss = np.vecdot(y, y) - np.vecdot(projected, projected)
    unit_sd = np.linalg.norm(inverse, axis=1)
    return projected @ inverse.T, np.sqrt(rss / (n - k - 2))[:, None] * unit_sd


def statsmodels_loop(X: np.ndarray, y: np.ndarray) -> Answer:
    from statsmodels.api import OLS

    fits = [OLS(y[i], X[i], hasconst=True).fit() for i in range(len(X))]
    df = X.shape[-2] - X.shape[-1]
    stderr = np.array([fit.bse for fit in fits])
    return np.array([fit.params for fit in fits]), stderr * np.sqrt(df / (df - 2))


def vmapped_lstsq(X: np.ndarray, y: np.ndarray) -> Answer:
    with jax.enable_x64(True):
        # Two batched LAPACK calls in one program can wait for each other's threads for ever.
        design = jnp.asarray(X)
        mean, rss = jax.block_until_ready(_lstsq(design, y))
        return np.asarray(mean), np.asarray(_sds(design, rss))


def one_read(X: np.ndarray, y: np.ndarray) -> float:
    """The floor for any method: a threaded pass over the input."""
    return float(np.vdot(X, X) + np.vdot(y, y))


def on_threads(solve: Callable[..., Answer], X: np.ndarray, *columns: np.ndarray) -> Answer:
    """NumPy runs a stack of small matrices on one core, so share tiles of it among all cores."""
    tiles = slices(len(X), max(TILE_BYTES // X[0].nbytes, 1))
    with ThreadPoolExecutor(cores()) as pool:
        parts = pool.map(lambda tile: solve(*(a[tile] for a in (X, *columns))), tiles)
        means, sds = zip(*parts, strict=True)
    return np.concatenate(means), np.concatenate(sds)


def _from_factor(R: np.ndarray, n: int) -> Answer:
    k = R.shape[-1] - 1
    inverse = np.linalg.inv(R[:, :k, :k])
    mean = (inverse @ R[:, :k, k:])[..., 0]
    return mean, np.linalg.norm(inverse, axis=-1) * abs(R[:, k, k:]) / np.sqrt(n - k - 2)


@jax.jit
@jax.vmap
def _lstsq(X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.linalg.lstsq(X, y)[:2]


@jax.jit
@jax.vmap
def _sds(X: jax.Array, rss: jax.Array) -> jax.Array:
    n, k = X.shape
    return jnp.sqrt(jnp.diag(jnp.linalg.inv(X.T @ X)) * rss[0] / (n - k - 2))
