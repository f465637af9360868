"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al., arXiv 1903.08008).

A parameter that never varies, or that is NaN, gets NaN: never a large sample size.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from bayesjax.engine import kernels
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.tiles import kernel_tiles, run_tiles
from bayesjax.numerics.arrays import Array, Shape, has_jax, namespace
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.status import Status, verdict

MAX_RHAT = 1.01
MIN_ESS = 400
# Sorting and transforming the draws takes about this many copies of them.
COPIES = 16


def chain_status(found: Values) -> Array:
    """`rhat` and the sample sizes are `(..., parameters)`, and `divergences` is `(...)`."""
    xp = namespace(found)
    checks = {
        Status.DIVERGED: found.divergences > 0,
        Status.NOT_CONVERGED: (found.rhat > MAX_RHAT).any(-1) | xp.isnan(found.rhat).all(-1),
        Status.LOW_ESS: (xp.fmin(found.ess_bulk, found.ess_tail) < MIN_ESS).any(-1),
    }
    return verdict(checks)


def _scores(count: int) -> np.ndarray:
    """The Normal score of a run of ties at sorted positions i to j - 1, indexed by i + j."""
    return ndtri(np.clip(((np.arange(2 * count + 1) + 1) / 2 - 3 / 8) / (count + 1 / 4), 0, 1))


def _normalise(x: Array) -> Array:
    order, position = jnp.argsort(x.ravel()), jnp.arange(x.size)
    ordered = x.ravel()[order]
    changes = ordered[1:] != ordered[:-1]
    first = jax.lax.cummax(jnp.where(jnp.append(True, changes), position, 0))
    last = jax.lax.cummin(jnp.where(jnp.append(changes, True), position + 1, x.size), reverse=True)
    scores = jnp.asarray(_scores(x.size), x.dtype)[first + last]
    return jnp.zeros_like(scores).at[order].set(scores).reshape(x.shape)


def _rhat(x: Array) -> Array:
    n = x.shape[1]
    return jnp.sqrt(x.mean(1).var(ddof=1) / x.var(1, ddof=1).mean() + (n - 1) / n)


def _ess(x: Array) -> Array:
    """Geyer's initial monotone sequence."""
    n = x.shape[1]
    spectrum = jnp.fft.rfft(x - x.mean(1, keepdims=True), 2 * n)
    covariance = jnp.fft.irfft(jnp.mean(jnp.abs(spectrum) ** 2, axis=0), 2 * n)[:n] / n
    within, total = covariance[0] * n / (n - 1), covariance[0] + x.mean(1).var(ddof=1)
    rho = (1 - (within - covariance) / total).at[0].set(1)
    limit = max((n - 3) // 2, 0)
    even = rho[: 2 * limit + 2 : 2]
    pairs = even + rho[1 : 2 * limit + 2 : 2]
    last = jnp.argmax((pairs <= 0).at[limit].set(True))
    summed = jnp.sum(jax.lax.cummin(pairs), where=jnp.arange(limit + 1) < last)
    tau = 2 * summed - 1 + jnp.where((even[last] > 0) | (pairs[last] >= 0), even[last], 0)
    return jnp.where(total > 0, x.size / jnp.maximum(tau, 1 / math.log10(x.size)), jnp.nan)


def _split(x: Array) -> Array:
    half = x.shape[1] // 2
    return jnp.concatenate([x[:, :half], x[:, -half:]])


def _measure_parameter(x: Array) -> Array:
    halves = _split(x)
    bulk = _normalise(halves)
    low, middle, high = jnp.quantile(x, jnp.array([0.05, 0.5, 0.95], x.dtype))
    rhat = jnp.fmax(_rhat(bulk), _rhat(_normalise(jnp.abs(halves - middle))))
    tail = jnp.fmin(*(_ess((halves <= edge).astype(x.dtype)) for edge in (low, high)))
    varies = jnp.isfinite(x).all() & (x.max() > x.min())
    return jnp.where(varies, jnp.stack([rhat, _ess(bulk), tail]), jnp.nan)


def _measure_problem(chains: Array) -> Array:
    return jax.vmap(_measure_parameter, in_axes=2, out_axes=1)(chains)


def measure(chains: Array, batch: Shape) -> tuple[Array, Array, Array]:
    """R-hat, bulk ESS and tail ESS of `(..., chain, draw, parameter)` draws, of even length."""
    num_chains, num_draws, size = chains.shape[-3:]
    if has_jax(chains) or not (kernels.on_cpu() and kernels.worthwhile(chains.size)):
        found = map_problems(
            _measure_problem,
            batch,
            chains,
            dtype=chains.dtype,
            tile=1,
            work=COPIES * num_chains * num_draws * size,
        )
        return found[..., 0, :], found[..., 1, :], found[..., 2, :]

    from bayesjax.results.chains import measure_sorted

    length = num_chains * num_draws
    flat, scores = chains.reshape(-1, length, size), _scores(length)
    found = np.empty((len(flat), size, 3))

    def work(part: slice) -> None:
        series = np.ascontiguousarray(flat[part].mT, np.float64).reshape(-1, length)
        out = found[part].reshape(-1, 3)
        measure_sorted(series, np.argsort(series), 2 * num_chains, scores, out)

    run_tiles(work, kernel_tiles(len(flat), COPIES * flat[0].nbytes))
    found = found.astype(chains.dtype).reshape(*batch, size, 3)
    return found[..., 0], found[..., 1], found[..., 2]
