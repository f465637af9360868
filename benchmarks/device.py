"""Every route on whatever device JAX finds: both precisions, from the host and on the device."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import bayesjax as bj
from benchmarks import problems, sampler_peers
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.timing import Row, best_time, timed

# The makers' figures in GB/s, by part of the card's name. The first that matches counts.
BANDWIDTH = {"H200": 4800, "H100 NVL": 3900, "H100 PCIe": 2000, "H100": 3350}
LOGISTIC = {"family": "bernoulli", "prior": bj.Independent(dist.Normal(0.0, 2.5))}
ROUTES = {
    "auto": bj.Auto(),
    "mcmc": bj.MCMC(),
    "nuts": bj.NUTS(),
    "laplace": bj.Laplace(),
    "svi": bj.SVI(),
    "svgd": bj.SVGD(),
}
BLOCK = 50_000  # distinct problems, which are repeated to make a million


def _timing(name: str, call: Callable[[], Any], repeats: int) -> tuple[Any, Row]:
    result, first = timed(lambda: jax.block_until_ready(call()))
    seconds = best_time(lambda: jax.block_until_ready(call()), repeats)
    return result, {"name": name, "seconds": seconds, "first_call_seconds": first}


def _forms(X: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, Any, Any]]:
    for dtype in ("float32", "float64"):
        data = X.astype(dtype), y.astype(dtype)
        yield f"{dtype} from the host", *data
        with jax.enable_x64(dtype == "float64"):
            yield f"{dtype} on the device", *jax.block_until_ready(jax.device_put(data))


def _means(X: Any, y: Any, **model: Any) -> tuple[Any, Any, Any]:
    post = fit(X, y, dtype=X.dtype, **model)
    return post.coef.mean, post.coef.sd, post.ok


@jax.jit
@jax.vmap
def _qr(X: jax.Array, y: jax.Array) -> jax.Array:
    R = jnp.linalg.qr(jnp.column_stack([X, y]), mode="r")
    return jax.scipy.linalg.solve_triangular(R[:-1, :-1], R[:-1, -1])


def _torch(X: jax.Array, y: jax.Array) -> Callable[[], Any]:
    import torch

    where = "cuda" if torch.cuda.is_available() else "cpu"
    A, b = (torch.tensor(np.asarray(a), device=where) for a in (X, y[..., None]))
    return lambda: torch.linalg.lstsq(A, b).solution[..., 0].cpu().numpy()


def _exact(options: Options) -> Iterator[Row]:
    X, y = problems.linear(options.count(100_000), n=100, k=8)
    truth, sd, _ = _means(X, y)
    kind = jax.devices()[0].device_kind
    peak = next((speed for name, speed in BANDWIDTH.items() if name in kind), None)
    for form, A, b in _forms(X, y):
        calls = {"many": lambda A=A, b=b: _means(A, b)[0]}
        if isinstance(A, jax.Array):
            calls["vmap of qr"] = partial(_qr, A, b)
            calls |= {"torch lstsq": _torch(A, b)} if find_spec("torch") else {}
        for name, call in calls.items():
            mean, row = _timing(f"{name}, {form}", call, options.repeats)
            row["gb_per_second"] = (A.nbytes + b.nbytes) / row["seconds"] / 1e9
            row |= {"share_of_bandwidth": row["gb_per_second"] / peak} if peak else {}
            gap = float(np.max(abs(np.asarray(mean) - truth) / sd))
            yield row | {"gap_in_sds": gap, "passed": gap < 1e4 * float(np.finfo(A.dtype).eps)}


def _approximate(options: Options) -> Iterator[Row]:
    X, y = problems.logistic(options.count(1024), n=100, k=8, correlation=0.7)
    truth = None
    for form, A, b in _forms(X, y):
        for name, method in ROUTES.items():
            call = partial(_means, A, b, method=method, **LOGISTIC)
            result, row = _timing(f"logistic {name}, {form}", call, 1)
            mean, sd, ok = map(np.asarray, result)
            truth = (mean, sd) if truth is None else truth
            gap = float(np.max((abs(mean - truth[0]) / truth[1])[ok], initial=0))
            yield row | {"share_ok": float(ok.mean()), "gap_in_sds": gap, "passed": gap < 0.3}
    if options.wants("numpyro"):
        peer = sampler_peers.numpyro_vmap("logistic", X.astype("f4"), y.astype("f4"), 4)
        yield _timing("logistic vmap of numpyro nuts, float32", peer, 1)[1]


def _million(options: Options) -> Row:
    count = options.count(1_000_000)
    X, y = problems.logistic(min(count, BLOCK), n=100, k=8, correlation=0.7)
    X, y = (np.broadcast_to(a, (count // len(y), *a.shape)) for a in (X, y))
    call = partial(fit, method=bj.MCMC(keep=0), **LOGISTIC)
    call(X[0], y[0])
    post, seconds = timed(partial(call, X, y))
    row = {"name": "logistic mcmc, summaries only", "problems": post.ok.size, "seconds": seconds}
    return row | {"share_ok": float(post.ok.mean())}


def device(options: Options) -> list[Row]:
    return [*_exact(options), *_approximate(options), _million(options)]
