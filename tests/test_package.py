"""What importing and using the package does to a process, and which way its imports point."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import bayesjax as bj

PACKAGE = Path(bj.__file__).parent
LAYERS = [
    "cli",
    "report",
    "tables",
    "fitting",
    "methods",
    "posterior",
    "model",
    "reduce",
    "engine",
    "storage",
    "numerics",
]
EXPORTER = "from bayesjax.report.export import to_arviz"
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


def imported_modules(path):
    """The absolute name of everything a file imports, inside functions too."""
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        # The one way up: a result's `to_arviz` method loads the exporter when it is called.
        if isinstance(node, ast.ImportFrom) and node.col_offset and ast.unparse(node) == EXPORTER:
            continue
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*base, *module, alias.name] for alias in node.names)


def test_imports_point_downwards():
    upwards = []
    for path in PACKAGE.glob("*/**/*.py"):
        layer = path.relative_to(PACKAGE).parts[0]
        above = LAYERS[: LAYERS.index(layer)]
        upwards += [
            f"{path.relative_to(PACKAGE)} imports {'.'.join(name)}"
            for name in imported_modules(path)
            if name[0] == "bayesjax" and name[1:2] and name[1] in above
        ]
    assert upwards == []


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="fitt"):
        _ = bj.fitt


@pytest.mark.parametrize("name", bj.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(bj, name).__doc__
