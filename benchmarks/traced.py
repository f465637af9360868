"""The exact route inside a caller's `jit`, beside the same sums written by hand."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import bayesjax as bj
from benchmarks import problems
from benchmarks import traced_peers as peers
from benchmarks.options import Options
from benchmarks.problems import SHAPES
from benchmarks.timing import Row, best_time, timed

DTYPES = ("float32", "float64")
ARMS, STEPS = 10, 200


def _duel(
    name: str, ours: Callable, theirs: Callable, given: tuple, options: Options
) -> Iterator[Row]:
    """A row for each precision. The two must agree to the square root of its rounding."""
    for dtype in DTYPES:
        with jax.enable_x64(dtype == "float64"):
            data = jax.tree.map(partial(jnp.asarray, dtype=dtype), given)
            row: Row = {"name": f"{name}, {dtype}"}
            answers = []
            for prefix, function in (("", ours), ("peer_", theirs)):
                call = partial(_finished, jax.jit(function), data)
                answer, row[f"{prefix}first_call_seconds"] = timed(call)
                row[f"{prefix}seconds"] = best_time(call, 4 * options.repeats)
                answers.append(jax.tree.leaves(answer))
            gap = max(float(abs(a - b).max() / abs(b).max()) for a, b in zip(*answers, strict=True))
            speedup = row["peer_seconds"] / row["seconds"]
            yield row | {
                "speedup": speedup,
                "gap": gap,
                "passed": gap < np.finfo(dtype).eps.item() ** 0.5,
            }


def _finished(function: Callable, data: tuple) -> Any:
    return jax.block_until_ready(function(*data))


def _means_and_sds(X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    coef = bj.fit(X, y).coef
    return coef.mean, coef.sd


def means(options: Options) -> list[Row]:
    rows: list[Row] = []
    for (n, k), count in SHAPES.items():
        data = problems.linear(options.count(count), n, k)
        rows += _duel(f"n={n} k={k}", _means_and_sds, jax.vmap(peers.means_and_sds), data, options)
    return rows


def _evidence(log_precision: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
    prior = bj.Conjugate.diagonal(0, jnp.exp(log_precision), peers.DF, peers.SCALE)
    post = bj.fit(X[:, None] if y.ndim == 3 else X, y, prior)
    return jnp.where(post.ok, post.log_evidence, 0).sum()


def _slopes(
    name: str, peer: Callable, X: np.ndarray, y: np.ndarray, options: Options
) -> Iterator[Row]:
    def total(*given: jax.Array) -> jax.Array:
        return jax.vmap(peer, (None, 0, 0))(*given).sum()

    data = np.linspace(-1, 1, X.shape[-1]), X, y
    for position, by in enumerate(("the prior", "X")):
        ours, theirs = (jax.grad(function, position) for function in (_evidence, total))
        yield from _duel(f"{name}, by {by}", ours, theirs, data, options)


def gradients(options: Options) -> list[Row]:
    rows: list[Row] = []
    for (n, k), count in SHAPES.items():
        X, y = problems.linear(options.count(count // 4), n, k)
        rows += _slopes(f"n={n} k={k}", peers.evidence_by_columns, X, y, options)
    return rows


def wide(options: Options) -> list[Row]:
    rows: list[Row] = []
    for k in (64, 256):
        X = problems.linear(options.count(500), 20, k)[0]
        y = np.random.default_rng(1).normal(size=(len(X), 3, 20))
        rows += _slopes(f"n=20 k={k}", peers.evidence_by_rows, X, y, options)
    return rows


def _play(start: Any, draw: Callable, observe: Callable, arms: jax.Array, coef: jax.Array) -> Any:
    """Thompson sampling. Give the last state, and the rows that it took."""

    def step(state: Any, key: jax.Array) -> tuple[Any, tuple]:
        draw_key, noise_key = jax.random.split(key)
        best = jnp.einsum("bak,bk->ba", arms, draw(draw_key, state)).argmax(1)
        x = arms[jnp.arange(len(arms)), best]
        y = jnp.sum(x * coef, axis=1) + jax.random.normal(noise_key, best.shape, x.dtype)
        return observe(state, x, y), (x, y)

    return jax.lax.scan(step, start, jax.random.split(jax.random.key(0), STEPS))


def _error(mean: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """The two draw differently, so each checks its first run against one fit of that run's rows."""
    x, y = x[:, 0], y[:, 0]
    precision = jnp.eye(x.shape[1], dtype=x.dtype) + jnp.matmul(x.T, x, precision="highest")
    return (
        1 + abs(mean[0] - peers.mean((precision, jnp.matmul(y, x, precision="highest")))).max() / 10
    )


def _our_bandits(known: bool, arms: jax.Array, coef: jax.Array) -> jax.Array:
    model = {"prior": bj.Conjugate(0, 1, peers.DF, peers.SCALE)}
    if known:
        model = {"prior": bj.Independent(dist.Normal(0, 1)), "family": bj.Gaussian(sigma=1.0)}
    post, rows = _play(
        bj.fit(arms[:, :0], coef[:, :0], **model),
        lambda key, post: post.sample(key, 1).coef[:, 0],
        lambda post, x, y: post.update(x[:, None], y[:, None]),
        arms,
        coef,
    )
    return _error(post.coef.mean, *rows)


def _their_bandits(known: bool, arms: jax.Array, coef: jax.Array) -> jax.Array:
    runs, k = coef.shape
    start = jnp.tile(jnp.eye(k, dtype=coef.dtype), (runs, 1, 1)), 0 * coef, *[0 * coef[:, 0]] * 2

    def draw(key: jax.Array, state: tuple) -> jax.Array:
        return jax.vmap(partial(peers.draw, known=known))(jax.random.split(key, runs), state)

    state, rows = _play(start, draw, jax.vmap(peers.observe), arms, coef)
    return _error(jax.vmap(peers.mean)(state), *rows)


def thompson(options: Options) -> list[Row]:
    rows: list[Row] = []
    rng, runs = np.random.default_rng(0), options.count(500)
    for k in (5, 32):
        data = rng.normal(size=(runs, ARMS, k)) / k**0.5, rng.normal(size=(runs, k))
        for known in (False, True):
            ours, theirs = (partial(play, known) for play in (_our_bandits, _their_bandits))
            rows += _duel(
                f"k={k}, {'known' if known else 'unknown'} noise", ours, theirs, data, options
            )
    return rows
