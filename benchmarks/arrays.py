"""The exact route on arrays: float64 NumPy in, means and sds out."""

from functools import partial

import numpy as np

import bayesjax as bj
from benchmarks import array_peers as peers
from benchmarks import problems
from benchmarks.options import Options
from benchmarks.timing import Answer, Entrant, Row, race


def means_and_sds(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Answer:
    post = bj.fit(X, y, weights=weights)
    return post.coef.mean, post.coef.sd


def many(options: Options) -> list[Row]:
    X, y = problems.linear(options.count(100_000), n=100, k=8)
    few = options.sample(10_000, len(X))
    sample = X[:few], y[:few]
    return _race(
        X,
        y,
        options,
        Entrant("numpy normal equations", partial(peers.normal_equations, X, y)),
        Entrant(
            "numpy normal equations, threads",
            partial(peers.on_threads, peers.normal_equations, X, y),
        ),
        Entrant(
            "statsmodels loop",
            partial(peers.statsmodels_loop, *sample),
            problems=few,
            needs="statsmodels",
        ),
        Entrant("jax vmap of lstsq", partial(peers.vmapped_lstsq, *sample), problems=few),
    )


def shapes(options: Options) -> list[Row]:
    rows = []
    for (n, k), count in problems.SHAPES.items():
        X, y = problems.linear(options.count(count), n, k)
        for data in ((X, y), (X, y, np.random.default_rng(1).uniform(0.5, 2, y.shape))):
            name = f"n={n} k={k}" + ", weighted" * (len(data) > 2)
            peer = Entrant(
                "numpy, threads", partial(peers.on_threads, peers.normal_equations, *data)
            )
            found = race(
                Entrant("bayesjax", partial(means_and_sds, *data)), [peer], len(y), options
            )
            rows += [row | {"name": f"{name}: {row['name']}"} for row in found]
    return rows


def correlated(options: Options) -> list[Row]:
    X, y = problems.linear(options.count(100_000), n=100, k=8, correlation=0.9, shift=1000.0)
    return _race(
        X,
        y,
        options,
        Entrant("numpy qr", partial(peers.batched_qr, X, y)),
        Entrant("numpy qr, threads", partial(peers.on_threads, peers.batched_qr, X, y)),
    )


def shared(options: Options) -> list[Row]:
    rng = np.random.default_rng(0)
    X = problems.design(rng, (100, 8))
    y = rng.standard_normal((options.count(1_000_000), 100))
    y += rng.normal(0.0, 0.5, (len(y), 8)) @ X.T
    return _race(X, y, options, Entrant("numpy qr and products", partial(peers.one_qr, X, y)))


def tall(options: Options) -> list[Row]:
    X, y = problems.linear(options.problems or 4, n=options.size(1_000_000, least=100), k=32)
    return _race(X, y, options, Entrant("scipy qr", partial(peers.scipy_qr, X, y)))


def _race(X: np.ndarray, y: np.ndarray, options: Options, *rivals: Entrant) -> list[Row]:
    ours = Entrant("bayesjax", partial(means_and_sds, X, y))
    floor = Entrant("one read", partial(peers.one_read, X, y), read=None)
    return race(ours, [*rivals, floor], len(y), options)
