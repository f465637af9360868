"""A warning points to a value that gave a status, and to its row."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesjax as bj
from bayesjax.families.base import as_family
from bayesjax.families.faults import first_faults
from bayesjax.reduce.rows import Rows
from tests.support.data import D_X, D_Y

RNG = np.random.default_rng(0)
SHARES = pd.DataFrame(
    {"g": np.tile(["a", "b"], 30), "x": RNG.normal(size=60), "y": RNG.uniform(0.2, 0.8, 60)}
)


def pointing_to(text):
    return pytest.warns(bj.StatusWarning, match=re.escape(f"For example, {text}."))


@pytest.mark.parametrize(
    ("family", "good", "bad", "shown"),
    [
        ("beta", 0.5, 1.0, "1"),
        ("gamma", 2, 0.0, "0"),
        ("poisson", 2 + 1e-9, 2.5, "2.5"),
        ("negative_binomial", 2, -1.0, "-1"),
        ("bernoulli", 1, 2.0, "2"),
        ("binomial", 3, 4.0, "4 out of 3"),
        (bj.Ordinal([1, 2]), 2, 99.0, "99"),
    ],
)
def test_each_family_finds_the_first_counted_response_that_it_cannot_give(family, good, bad, shown):
    y, weights = np.array([np.nan, bad, good, bad, bad]), np.array([1.0, 0, 1, 1, 1])
    rows = Rows(np.ones((5, 1)), y, weights, trials=np.full(5, 3.0) if "of" in shown else None)
    found = first_faults(rows, as_family(family), np.float64)
    assert found == {bj.Status.OUT_OF_SUPPORT: (3, f"the response is {shown}")}


@pytest.mark.filterwarnings("ignore::bayesjax.DataWarning")
def test_a_table_s_row_is_counted_in_its_own_file(tmp_path, monkeypatch):
    table = SHARES.copy()
    table.loc[[3, 41], "y"] = np.nan, 1
    table[:30].to_parquet(tmp_path / "a.parquet")
    table[30:].to_parquet(tmp_path / "b.parquet")
    monkeypatch.setattr("bayesjax.reading.source.CHUNK_CELLS", 90)
    places = {"42": table, f"12 of {tmp_path / 'b.parquet'}": tmp_path}
    for place, data in (places | {"12 of partition 1": dd.from_pandas(table, 2)}).items():
        with pointing_to(f"the response is 1 on row {place} (g='b')"):
            bj.fit_table("y ~ x", data, by="g", family="beta", method=bj.Laplace())


def test_invalid_values_in_a_table():
    table = SHARES.assign(
        w=np.where(SHARES.index == 4, -2, 1), z=SHARES.y.replace(SHARES.y[7], np.inf)
    )
    with pointing_to("the weight is -2 on row 5 (g='a')"):
        bj.fit_table("y ~ x", SHARES.assign(w=1), by="g", weights="w").update(table)
    with pointing_to("z is inf on row 8"):
        bj.compare_models(["y ~ x", "y ~ z"], table)
    with pointing_to("the response is inf on row 8 (response='z')"):
        bj.fit_table("cbind(y, z) ~ x", table)


def test_invalid_values_in_arrays():
    y = np.stack([D_Y, np.where(D_Y == 5, -np.inf, D_Y)])
    with pointing_to("the response is -inf at index [1, 3]"):
        bj.fit(D_X, y)
    with pointing_to("column 1 of X is inf at index [2]"):
        bj.fit(D_X, D_Y).update(np.where(D_X == 2, np.inf, D_X), D_Y)
    with pointing_to("5 out of 3"):
        bj.beta_binomial([1, 5], 3)
