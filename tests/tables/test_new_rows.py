"""The small things that people pass to `predict`, and mistaken keywords."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import bayesjax as bj

FRAME = pd.DataFrame({"x": [4], "g": ["a"]}, index=["last"])
ROWS = {
    "dict": {"x": 4, "g": "a"},
    "NumPy scalars": {"x": np.array(4.0), "g": np.str_("a")},
    "JAX scalar": {"x": jnp.array(4.0), "g": "a"},
    "list and scalar": {"x": [4], "g": "a"},
    "records": [{"x": 4, "g": "a"}],
    "row": FRAME.iloc[0],
    "named tuple": next(FRAME.itertuples()),
    "structured array": FRAME.to_records(),
    "record": FRAME.to_records()[0],
}
COLUMNS = {
    "pandas": FRAME.x,
    "index": FRAME.set_index("x").index,
    "polars": pl.Series("x", [4]),
}


@pytest.mark.parametrize("name", [*ROWS, *COLUMNS])
def test_one_row_or_one_column(line, name):
    fit = bj.fit_table("y ~ x", line.assign(g="a"), by="g")
    found = fit.predict(ROWS[name]) if name in ROWS else fit["a"].predict(COLUMNS[name])
    assert_allclose(found["mean"], [9 / 7 + 4 * 31 / 35])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.Series([4]), "has no name"),
        (pa.chunked_array([[4]]), "dict of columns"),
        (np.array([4]), "dict of columns"),
        ({"x": [1, 2], "z": [1]}, "as long as the others"),
        (pd.Series({"z": 4}), "no column 'x'"),
    ],
)
def test_what_has_no_names_is_refused(line, data, message):
    with pytest.raises((bj.InputError, TypeError), match=message):
        bj.fit_table("y ~ x", line).predict(data)


def test_an_unknown_keyword_is_set_against_the_call_s_own(line):
    fit = bj.fit_table("y ~ x", line)
    for call, meant in [
        (lambda: bj.fit_table("y ~ x", line, weight="x"), "weights"),
        (lambda: bj.fit_table("y ~ x", line, encodng="x"), "encoding"),
        (lambda: bj.compare_models(["y ~ x", "y ~ 1"], line, priors=None), "prior"),
        (lambda: fit.predict(line, levels=0.9), "level"),
        (lambda: fit.update(line, forse=True), "force"),
    ]:
        with pytest.raises(TypeError, match=f"Did you mean '{meant}'"):
            call()
