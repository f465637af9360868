"""Run by `test_devices` in a process that has four devices. It saves its results in a folder."""

import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import bayesjax as bj
from bayesjax.engine import devices
from tests.support import dense
from tests.support.data import regressions

DATA = regressions(batch=(7,), n=400)


def fit(method, X, y, weights):
    return bj.fit(X, y, dense.prior("conjugate"), method=method, weights=weights)


def under_a_caller_s_choice_of_devices():
    X, y, weights = (a[:4] for a in DATA)
    expected = fit(bj.Exact(), X, y, weights)
    assert_allclose(
        expected.predict(X[:, :2]).mean, (X[:, :2] @ expected.coef.mean[..., None])[..., 0]
    )
    assert_allclose(expected.sample(0, 500).coef.mean(1), expected.coef.mean, atol=0.05)
    mesh = jax.make_mesh((2, 2), ("a", "b"))
    with jax.set_mesh(mesh):
        assert_allclose(fit(bj.Exact(), X[:3], y[:3], weights[:3]).coef.sd, expected.coef.sd[:3])
        lower = jax.jit(lambda *data: fit(bj.Exact(), *data).coef.interval()[0])
        sharded = jax.device_put([a.astype(np.float32) for a in (X, y, weights)], P("a"))
        assert_allclose(lower(*sharded), expected.coef.interval()[0], atol=1e-4)
    with jax.default_device(last := jax.devices()[-1]):
        assert devices.in_use() == [last]
        assert_allclose(fit(bj.Exact(), X[:2], y[:2], weights[:2]).coef.sd, expected.coef.sd[:2])


def main(folder, names):
    assert jax.local_device_count() == 4
    for method in (getattr(bj, name)() for name in names):
        fit(method, *DATA).save(folder / f"{type(method).__name__}.bjx")
    # Short chains fail their checks, so these are also retried.
    short = bj.MCMC(num_draws=100, max_attempts=2)
    for kind, method in ((AxisType.Explicit, bj.Exact()), (AxisType.Auto, short)):
        mesh = jax.make_mesh((4,), ("mine",), (kind,), devices=jax.devices()[::-1])
        sharding = NamedSharding(mesh, P("mine"))
        post = fit(method, *jax.device_put([a[:4].astype(np.float32) for a in DATA], sharding))
        assert post.coef.mean.sharding.is_equivalent_to(sharding, 2)
        post.save(folder / f"sharded-{type(method).__name__}.bjx")
    under_a_caller_s_choice_of_devices()
    devices.on_accelerator = lambda: True
    fit(short, *DATA).save(folder / "resident.bjx")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
