"""Run by `test_devices` in a process that has four devices. It saves its results in a folder."""

import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import bayesjax as bj
from bayesjax.engine import devices
from tests.support import dense
from tests.support.data import regressions

DATA = regressions(batch=(7,), n=400)


def fit(method, X, y, weights):
    return bj.fit(X, y, dense.prior("conjugate"), method=method, weights=weights)


def main(folder, names):
    assert jax.local_device_count() == 4
    for method in (getattr(bj, name)() for name in names):
        fit(method, *DATA).save(folder / f"{type(method).__name__}.bjx")
    # Short chains fail their checks, so these are also retried.
    short = bj.MCMC(num_draws=100, max_attempts=2)
    for kind, method in ((AxisType.Explicit, bj.Exact()), (AxisType.Auto, short)):
        mesh = jax.make_mesh((4,), ("mine",), (kind,), devices=jax.devices()[::-1])
        sharding = NamedSharding(mesh, PartitionSpec("mine"))
        post = fit(method, *jax.device_put([a[:4].astype(np.float32) for a in DATA], sharding))
        assert post.coef.mean.sharding.is_equivalent_to(sharding, 2)
        post.save(folder / f"sharded-{type(method).__name__}.bjx")
    devices.on_accelerator = lambda: True
    fit(short, *DATA).save(folder / "resident.bjx")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
