"""Four simulated devices give the one-device result, and exchange no problem's data."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import bayesjax as bj
from tests.engine.four_devices import DATA, fit
from tests.support.data import quietly

COLLECTIVE = re.compile(r"= (\S+) (?:all-gather|all-reduce|all-to-all|collective-permute)\S*\(")


def assert_near(post, expected, error):
    assert_allclose((post.coef.mean - expected.coef.mean) / expected.coef.sd, 0, atol=error)
    assert_allclose(post.coef.sd, expected.coef.sd, rtol=error)


@pytest.mark.parametrize("names", ["Exact Auto", "Laplace MCMC NUTS SVI SVGD"])
@pytest.mark.slow("Laplace")
def test_every_route_on_four_devices(names, tmp_path):
    flags = (
        f"--xla_force_host_platform_device_count=4 --xla_dump_to={tmp_path} --xla_dump_hlo_as_text"
    )
    environment = {
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "0",  # so that every program is dumped
        "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flags}",
    }
    command = [sys.executable, "-m", "tests.engine.four_devices", tmp_path, *names.split()]
    subprocess.run(command, env=os.environ | environment, cwd=Path(__file__).parents[2], check=True)

    for method in (getattr(bj, name)() for name in names.split()):
        post = bj.load(tmp_path / f"{type(method).__name__}.bjx")
        assert post.ok.all()
        assert_near(post, fit(method, *DATA), 0.15 if method.needs_key else 1e-9)
    exact = fit(bj.Exact(), *DATA)
    assert_near(bj.load(tmp_path / "sharded-Exact.bjx"), exact[:4], 1e-3)
    for name, expected in {"sharded-MCMC": exact[:4], "resident": exact}.items():
        post = bj.load(tmp_path / f"{name}.bjx")
        assert np.any(post.diagnostics.attempts == 2)
        assert_near(post, expected, 0.3)  # 4 errors of 200 effective draws

    programs = [file.read_text() for file in tmp_path.glob("*after_optimizations.txt")]
    assert sum("num_partitions=4" in program for program in programs) > 2 * len(names.split())
    assert {shape for program in programs for shape in COLLECTIVE.findall(program)} <= {"pred[]"}


def test_a_fit_and_its_gradient_inside_a_caller_s_shard_map():
    X, y = DATA[0][:2, :30].astype(np.float32), DATA[1][:2, :30] > 0

    def evidence(width, X, y):
        prior = bj.Independent(dist.Normal(0, width))
        return bj.fit(X, y, prior, "bernoulli", bj.Laplace()).log_evidence

    mesh = jax.make_mesh((1,), ("a",), (jax.sharding.AxisType.Auto,))
    mapped = jax.shard_map(evidence, mesh=mesh, in_specs=(P(), P("a"), P("a")), out_specs=P("a"))
    value, slope = jax.jit(jax.value_and_grad(lambda width: mapped(width, X, y).sum()))(1.0)
    below, at, above = (quietly(evidence, width, X, y).sum() for width in (0.999, 1.0, 1.001))
    assert_allclose([value, slope], [at, (above - below) / 0.002], rtol=1e-3)
