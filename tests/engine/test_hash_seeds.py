"""What one process leaves on disk means the same to another, whose sets have another order."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

from bayesjax.engine import cache
from bayesjax.engine.field_order import restore_fields, sort_fields


def seeds_of_each_order():
    script = "print(*{'loc', 'scale'})"
    orders = {
        subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": seed}): seed
        for seed in map(str, range(12))
    }
    return orders.values()


def test_programs_checkpoints_and_saved_fits_serve_a_process_with_another_seed(tmp_path):
    def run(seed, slope, name):
        env = {"PYTHONHASHSEED": seed, cache.VARIABLE: str(tmp_path / name)}
        command = [sys.executable, Path(__file__).with_name("another_process.py"), slope]
        return json.loads(
            subprocess.check_output([*command, tmp_path / name], env=os.environ | env)
        )

    one, other = seeds_of_each_order()
    first, warm, cold = run(one, "0", "used"), run(other, "40", "used"), run(other, "40", "new")
    assert first["order"] != warm["order"]
    assert max(first["stages"]) < max(warm["stages"])
    assert 0 < warm["compiled"] < cold["compiled"]
    assert warm["answers"] == cold["answers"]
    # Under Normal(20, 1) this slope would be 22 +- 1.
    assert_allclose(np.array(warm["answers"]["logistic"])[:, 0, 1], [28.0, 9.6], atol=0.5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.Normal(1.0, 20.0),
        lambda: dist.LogNormal(1.0, 2.0),
        lambda: dist.TruncatedNormal(1.0, 2.0, low=0.0, high=3.0),
        lambda: dist.FoldedDistribution(dist.StudentT(4.0, 1.0, 2.0)),
        lambda: dist.Gamma(2.0, 3.0).mask(True),
    ],
)
def test_a_distribution_is_named_only_with_its_fields_sorted(make, tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    given = make()
    leaves, tree = jax.tree.flatten(sort_fields({"prior": given}))
    assert cache.entry(tree) and not cache.entry(jax.tree.structure(given))
    again = restore_fields(jax.tree.unflatten(tree, leaves))["prior"]
    assert type(again) is type(given) and again.log_prob(0.7) == given.log_prob(0.7)
