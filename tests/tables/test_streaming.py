"""A table read in chunks gives what it gives in memory."""

import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesjax as bj
from bayesjax.formula.values import Values
from bayesjax.reading import source
from bayesjax.tables.streaming import spill
from tests.support.data import quietly

pytestmark = pytest.mark.filterwarnings("ignore::bayesjax.DataWarning")
FORMULA = "sales ~ kind + ns(price, 3) + poly(scale(units), 2) + center(day) + I(size == 'small')"


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(source, "CHUNK_CELLS", 200)


@pytest.fixture
def table(shops):
    """The first level, and the first group, come only at the end."""
    shops.loc[112:, "kind"] = "amber"
    shops.loc[118:, "shop"] = "central"
    shops.loc[[3, 70], "price"] = np.nan
    return shops


def test_rows_that_wait_on_disk_come_back_in_shares_as_they_were(table, monkeypatch):
    monkeypatch.setattr(spill, "SHARE_VALUES", 100)
    table = table.assign(w=np.linspace(1, 2, 120), y=table.units // 2000)
    table.loc[5, "shop"] = None
    table.to_parquet("one.parquet")
    seen = []

    def recording(data, **model):
        seen.append(
            {
                int(g): jax.tree.map(lambda a, i=i: a[i], rows)
                for at, rows in data.dense()
                for i, g in enumerate(at)
            }
        )
        seen.append((len(list(data.dense())), model["family"]))
        raise KeyboardInterrupt

    monkeypatch.setattr("bayesjax.tables.fit.fit_groups", recording)
    for data in ("one.parquet", table):
        with pytest.raises(KeyboardInterrupt):
            bj.fit_table("y ~ price + kind", data, by="shop", family="ordinal", weights="w")
    jax.tree.map(np.testing.assert_array_equal, seen[0], seen[2])
    assert seen[1][0] > seen[3][0]
    assert seen[1][1] == seen[3][1] == bj.Ordinal([0, 1, 2])


def in_thirds(table, write):
    for number in range(3):
        write(table[40 * number : 40 * number + 40].iloc[:, :: (-1) ** number], number)


def assert_same(fit, whole):
    assert_frame_equal(fit.summary(), whole.summary(), rtol=1e-9, atol=1e-9)
    assert fit.rows == whole.rows


@pytest.mark.parametrize("form", ["one.csv.gz", "one.parquet", "*.csv", "*.parquet", "folder"])
@pytest.mark.slow("portable", "kernel-one", "lapack", "kernel")
def test_every_form_equals_the_fit_in_memory(table, form, reducer):
    if form == "one.csv.gz":
        table.to_csv(form, index=False)
    elif form == "one.parquet":
        table.to_parquet(form, row_group_size=50)
    elif form == "folder":
        table.to_parquet(form, partition_cols=["size"])
    elif form == "*.csv":
        in_thirds(table, lambda part, number: part.to_csv(f"{number}.csv", index=False))
    else:
        in_thirds(table, lambda part, number: part.to_parquet(f"{number}.parquet"))
    fit, whole = (quietly(bj.fit_table, FORMULA, data, by="shop") for data in (form, table))
    assert_same(fit, whole)
    assert "kind[T.blue]" in fit.terms
    assert_allclose(np.sort(fit.predict(form)["mean"]), np.sort(whole.predict(table)["mean"]))
    assert_same(quietly(fit.update, form, force=True), quietly(whole.update, table))


def test_no_more_than_a_chunk_is_ever_an_array(table, monkeypatch):
    from bayesjax.tables.streaming import reduction

    lengths, read = [], reduction.later_rows
    monkeypatch.setattr(
        reduction, "later_rows", lambda *a, **k: lengths.append(a[2].rows) or read(*a, **k)
    )
    table.to_parquet("one.parquet")
    quietly(bj.fit_table, "sales ~ price + units", "one.parquet", by="shop")
    assert (max(lengths), sum(lengths)) == (50, len(table))


def test_another_family_and_several_responses(table):
    table.to_parquet("one.parquet")
    for formula, options in {
        "I(sales > 800) ~ price": {"family": "bernoulli", "method": bj.Laplace()},
        "cbind(sales, units) ~ kind": {},
    }.items():
        assert_same(
            *(quietly(bj.fit_table, formula, d, "shop", **options) for d in ("one.parquet", table))
        )


def test_a_declared_order_of_levels_is_kept(table):
    table["kind"] = pd.Categorical(table.kind, ["red", "amber", "green", "blue"], ordered=True)
    table.to_parquet("one.parquet", row_group_size=30)
    assert_same(*(bj.fit_table("sales ~ kind + price", data) for data in ("one.parquet", table)))


def test_a_folder_s_keys_stay_as_typed(line):
    pd.concat([line.assign(store="007"), line.assign(store="7")]).to_parquet(
        "d", partition_cols=["store"]
    )
    assert list(bj.fit_table("y ~ x", "d", by="store")) == ["007", "7"]
    for one in ("d/store=007", "d/store=007/*.parquet"):
        assert list(bj.fit_table("y ~ .", one, by="store")) == ["007"]


def test_an_error_names_the_file_and_its_row(table):
    table = table.astype({"price": object})
    table.loc[115, "price"] = "free"
    in_thirds(table, lambda part, number: part.to_csv(f"{number}.csv", index=False))
    with pytest.raises(bj.InputError, match=r"'price', row 36 of 2\.csv: 'free'"):
        bj.fit_table("sales ~ price", "*.csv")
    table[:9].drop(columns="price").to_csv("2.csv")
    with pytest.raises(bj.InputError, match="no column 'price'"):
        bj.fit_table("sales ~ price", "*.csv")
    with pytest.raises(bj.InputError, match="no file that matches"):
        bj.fit_table("sales ~ price", "*.tsv")


@pytest.mark.parametrize("column", ["shop", "kind"])
def test_look_alikes_in_different_chunks(table, column):
    table.assign(
        **{column: table[column].where(table.index >= 40, table[column].str.upper())}
    ).pipe(in_thirds, lambda part, number: part.to_csv(f"{number}.csv", index=False))
    with pytest.raises(bj.InputError, match="--similar"):
        bj.fit_table("sales ~ kind", "*.csv", by="shop")
    merged = quietly(bj.fit_table, "sales ~ kind", "*.csv", by="shop", similar="merge")
    assert_same(merged, quietly(bj.fit_table, "sales ~ kind", table, by="shop"))


def test_a_total_that_cannot_be_checked_is_refused(table):
    table.loc[120] = ["Total", "", "", pd.NaT, 1, 1, table.sales.sum()]
    table.to_csv("one.csv", index=False)
    with pytest.raises(bj.InputError, match="looks like a total"):
        bj.fit_table("sales ~ price", "one.csv")


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_over_blocks_are_numpy_s(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_cauchy(500).round(seed) * 10.0 ** rng.integers(-200, 200)
    blocks = [np.sort(part) for part in np.split(x, [0, 7, 300])]
    q = np.linspace(0, 1, 8)
    found = Values(lambda fn: list(map(fn, blocks))).quantiles(q)
    assert_allclose(found, np.quantile(x, q), rtol=1e-14)


def test_a_function_of_the_whole_column_is_refused_in_chunks_too(table):
    table.to_parquet("one.parquet")
    with pytest.raises(bj.InputError, match="part of the rows"):
        bj.fit_table("sales ~ z(units)", "one.parquet", functions={"z": lambda x: x - x.mean()})


def test_text_that_is_split_by_rows_comes_in_chunks(table):
    table.to_csv("one.txt", sep=" ", index=False)
    assert_same(*(quietly(bj.fit_table, FORMULA, data, by="shop") for data in ("one.txt", table)))


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)", "cbind(y, z) ~ x"])
def test_rows_that_are_left_out_never_reach_a_route(formula, monkeypatch):
    monkeypatch.setattr("bayesjax.reading.source.CHUNK_CELLS", 6000)
    row = np.arange(4000)
    y = np.where(row % 100 == 0, row, np.nan)
    table = pd.DataFrame(
        {"x": row / 4000, "g": row % 3, "y": y, "z": np.roll(y, 200), "w": row % 200 == 0}
    )
    table.to_parquet("sparse.parquet", row_group_size=1000)

    def stop(self, problems):
        raise KeyboardInterrupt(np.where(problems.data.used(), problems.data.y, np.nan)[0])

    monkeypatch.setattr(bj.Auto, "fit", stop)
    calls = [
        partial(bj.fit_table, formula, data, weights="w") for data in (table, "sparse.parquet")
    ]
    for call in (*calls, partial(bj.fit, table[["x"]], y[None], weights=table.w)):
        with warnings.catch_warnings(action="ignore"), pytest.raises(KeyboardInterrupt) as stopped:
            call(family="poisson")
        (given,) = stopped.value.args
        np.testing.assert_array_equal(given, [*row[::200], *[np.nan] * 12])
