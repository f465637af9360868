"""Where an ordinal response's levels come from, and in what order."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesjax as bj
from tests.support.data import quietly

RNG = np.random.default_rng(0)
X = RNG.normal(size=400)
GRADE = 4 - np.digitize(1.3 * X + RNG.logistic(size=400), [-1, 0, 1])  # 1 is the best
TABLE = pd.DataFrame({"x": X, "y": pd.Categorical(GRADE, [4, 3, 2, 1], ordered=True)})
TEXTS = TABLE.assign(y=TABLE.y.cat.rename_categories(str))
ANSWERS = pd.DataFrame({"g": np.repeat(["A", "B"], 200), "x": X, "y": np.minimum(GRADE, 3)})


def fit(data, family="ordinal", **options):
    return quietly(bj.fit_table, "y ~ x", data, family=family, method=bj.Laplace(), **options)


@pytest.fixture(scope="module")
def theirs():
    return OrderedModel(TABLE.y, TABLE[["x"]], distr="logit").fit(method="bfgs", disp=False)


def test_a_declared_order_holds_in_every_container(theirs, tmp_path):
    TEXTS.to_parquet(tmp_path / "a.parquet")
    enum = pl.from_pandas(TEXTS).cast({"y": pl.Enum(["4", "3", "2", "1"])})
    bare = pa.table(TABLE).replace_schema_metadata()
    tables = [TABLE, dict(TABLE), TABLE.set_index("y"), pa.table(TABLE), bare, enum]
    tables += [bare.to_pandas(types_mapper=pd.ArrowDtype), dd.from_pandas(TABLE, 3)]
    tables += [enum.to_dict(), {"x": X, "y": bare["y"]}]
    posteriors = [fit(each).posterior for each in (*tables, tmp_path / "a.parquet")]
    for y in (TABLE.y, TABLE.y.array, enum["y"], bare["y"], [TABLE.y], TABLE[["y"]].T):
        posteriors.append(quietly(bj.fit, X[None, :, None], y, None, "ordinal", bj.Laplace()))
    assert_allclose([post.coef.mean.item() for post in posteriors], theirs.params.x, atol=0.02)


@pytest.mark.parametrize("response", ["(y)", "I(y)"])
def test_an_expression_that_would_lose_the_order_is_refused(response):
    with pytest.raises(bj.InputError, match="order of its own"):
        bj.fit_table(f"{response} ~ x", TABLE, family="ordinal")


def test_predictions_keep_the_levels_own_numbers(theirs, tmp_path):
    fit(TABLE).save(tmp_path / "fit.bjx")
    found = bj.load(tmp_path / "fit.bjx").predict({"x": [-5.0, 0.3, 5]})
    assert_allclose(found["mean"], theirs.predict([[-5], [0.3], [5]]) @ [4, 3, 2, 1], atol=0.02)
    assert (found.lower.tolist(), found.upper.tolist()) == ([4, 1, 1], [4, 4, 1])


@pytest.mark.parametrize("table", [pa.table(TABLE), pa.table(TABLE).replace_schema_metadata()])
def test_an_order_that_parquet_lost_is_asked_for(theirs, table, tmp_path):
    pq.write_table(table, path := tmp_path / "a.parquet")
    with pytest.raises(bj.InputError, match=r"'y' was an ordered categorical.*levels="):
        fit(path)
    assert_allclose(fit(path, bj.Ordinal([4, 3, 2, 1])).posterior.coef.mean, theirs.params.x, 0.02)


@pytest.mark.parametrize("stray", [[99], [-9, -9], [5, 5], [4], [0]])
def test_one_group_s_stray_value_is_no_level_for_the_others(stray, tmp_path, monkeypatch):
    table = ANSWERS.copy()
    table.loc[400 - len(stray) :, "y"] = stray
    table.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    monkeypatch.setattr("bayesjax.reading.source.CHUNK_CELLS", 300)
    for data in (table, tmp_path / "a.parquet", dd.from_pandas(table, 3)):
        with pytest.raises(bj.InputError, match=rf"response {stray[0]} .*g='B'.*levels="):
            fit(data, by="g")
    with pytest.raises(ValueError, match=rf"response {stray[0]} .*problem 1.*levels="):
        bj.fit(X.reshape(2, 200, 1), table.y.to_numpy().reshape(2, 200), family="ordinal")


@pytest.mark.parametrize(
    "answers", [[[1, 2, 3, 3], [2, 3, 4, 4], [1, 1, 2, 2]], [[0, 50], [50, 100], [0, 100]]]
)
def test_a_group_may_lack_some_of_a_scale(answers):
    family = bj.Ordinal().settled(np.array(answers), None)
    family.check_learnt([(np.arange(3), np.array(answers, float))], str)
    assert family == bj.Ordinal(np.unique(answers))
