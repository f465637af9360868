"""What importing and using the package does to a process, and what its types promise."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jaxtyping import TypeCheckError

import bayesjax as bj
from bayesjax.numerics.householder import increments

HEAVY = {
    *("pandas", "polars", "pyarrow", "narwhals", "duckdb", "formulaic"),
    *("matplotlib", "xarray", "arviz", "dask", "distributed", "typer", "statsmodels", "blackjax"),
}

SMALL_FIT = """
import json, os, sys
import jax, numpy as np

def settings():
    return repr((sorted(jax.config.values.items()), sorted(os.environ.items()), np.geterr()))

jax.numpy.zeros(1)
before = settings()
import bayesjax as bj
post = bj.fit([[1, 0], [1, 1], [1, 2], [1, 3]], [1, 3, 2, 5])
post.coef.interval(), post.sample(0, 2)
print(json.dumps({
    "same_settings": settings() == before,
    "dtypes": [str(post.coef.mean.dtype), str(jax.numpy.zeros(1).dtype)],
    "modules": sorted({name.partition(".")[0] for name in sys.modules}),
}))
"""


@pytest.fixture(scope="module")
def after_a_small_fit():
    return json.loads(subprocess.check_output([sys.executable, "-c", SMALL_FIT]))


def test_float64_needs_no_setting_and_changes_none(after_a_small_fit):
    assert after_a_small_fit["dtypes"] == ["float64", "float32"]
    assert after_a_small_fit["same_settings"]


def test_the_array_layer_loads_no_table_plot_or_cluster_library(after_a_small_fit):
    assert HEAVY.intersection(after_a_small_fit["modules"]) == set()


def test_a_small_fit_does_not_pay_for_numba(after_a_small_fit):
    assert "numba" not in after_a_small_fit["modules"]


def test_types_reach_users(tmp_path):
    lines = ["post = bj.fit([[1.0]], [1.0])", "post.coef.mean", "post.coeff", "bj.fitt"]
    lines += ["bj.MCMC(num_draw=1)", "bj.MCMC(num_draws=10)", "bj.fit_table('y ~ x', {}).sumary"]
    (tmp_path / "user.py").write_text("\n".join(["import bayesjax as bj", *lines]))
    # Other libraries' types are not read, which takes most of a minute.
    settings = "[mypy]\nfollow_imports = skip\n[mypy-bayesjax.*]\nfollow_imports = silent\n"
    (tmp_path / "mypy.ini").write_text(settings)
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "user.py"]
    env = os.environ | {"MYPYPATH": str(Path(bj.__file__).parents[1])}
    report = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert re.findall(r"user.py:(\d+): error", report) == ["4", "5", "6", "8"], report


def test_axes_in_annotations_are_enforced():
    with pytest.raises(TypeCheckError):
        increments(np.zeros((3, 3)), np.zeros((5, 4)))


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="fitt"):
        _ = bj.fitt


@pytest.mark.parametrize("name", bj.__all__)
def test_every_public_name_loads_and_is_documented(name):
    # A dataclass without a docstring is given its signature as one.
    assert not (getattr(bj, name).__doc__ or f"{name}(").startswith(f"{name}(")
