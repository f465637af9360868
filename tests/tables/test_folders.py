"""Several files as one table, each counted once."""

import gzip
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import bayesjax as bj


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def assert_same(data, frame, formula="sales ~ price + kind", by="shop"):
    found, expected = (bj.fit_table(formula, each, by=by).summary() for each in (data, frame))
    assert_frame_equal(pd.DataFrame(pa.table(found).to_pydict()), expected, check_dtype=False)


def write(frame, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith("parquet"):
        frame.to_parquet(name)
    else:
        frame.to_csv(name, index=False)


@pytest.mark.parametrize("keys", [["shop"], ["number", "kind"], ["date"], ["truth"]])
def test_a_folder_from_polars(shops, keys):
    shops["shop"] = shops.shop.replace("east", "far east/2")
    shops = shops.assign(number=shops.units % 2, date=shops.day[0].date(), truth=shops.price > 9)
    pl.from_pandas(shops).write_parquet("d", partition_by=keys)
    assert_same("d", shops)


def test_types_that_differ_between_files(shops):
    write(shops[:60].assign(note=1, units=shops.units.astype("int16")), "d/a.parquet")
    write(shops[60:].astype({"kind": "category", "units": float}).assign(note="a"), "d/b.parquet")
    assert_same("d", shops, "sales ~ units + kind")
    with pytest.raises(bj.InputError, match="'note' has different types"):
        bj.fit_table("sales ~ note", "d")


@pytest.mark.parametrize("levels", [["red", "unused", "green", "blue"], [1, 2, 3]])
def test_a_categorical_and_its_own_parquet_file(shops, levels):
    values = shops.kind if "red" in levels else shops.units % 3 + 1
    shops["kind"] = pd.Categorical(values, levels)
    shops.to_parquet("a.parquet", row_group_size=50)
    write(shops[:60], "d/a.parquet")
    write(shops[60:], "d/b.parquet")
    for data in ("a.parquet", "d", pa.table(shops)):
        assert_same(data, shops)


@pytest.mark.parametrize("path", ["d/t", "d", "d/t/k=1", "d/t/*/*.parquet"])
@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_is_refused(line, path, log):
    write(line, "d/t/k=1/a.parquet")
    write(line, f"d/t/{log}")
    with pytest.raises(bj.InputError, match="since removed"):
        bj.fit_table("y ~ x", path)


@pytest.mark.parametrize("path", ["d", "d/*/*/*.csv.gz", "d/**/*.gz"])
def test_folders_of_text_files_add_their_keys(shops, path):
    shops["shop"] = shops.shop.replace("east", "far east")
    for (shop, kind), rows in shops.groupby(["shop", "kind"]):
        name = f"d/shop={shop.replace(' ', '%20')}/kind={kind}/0.csv.gz"
        write(rows.drop(columns=["shop", "kind"]), name)
    assert_same(path, shops)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_same_rows_under_other_keys_are_other_rows(line, suffix):
    for key in ("1", "2", "__HIVE_DEFAULT_PARTITION__"):
        write(line, f"d/g={key}/0.{suffix}")
    with pytest.warns(bj.DataWarning, match="Left out 6 of 18"):
        fit = bj.fit_table("y ~ x", "d", by="g")
    with pytest.warns(bj.DataWarning, match="already has"):
        assert fit.update("d/g=2").posterior.n.tolist() == [6, 6]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_is_counted_once_under_any_name(line, suffix):
    write(line, f"d/a.{suffix}")
    shutil.copy(f"d/a.{suffix}", f"d/copy.{suffix}")
    with pytest.warns(bj.DataWarning, match=r"(?s)1 file whose contents.*copy.*force=True"):
        bj.fit_table("y ~ x", "d").save("fit.bjx")
    fit = bj.load("fit.bjx")
    write(line + 1, f"d/new.{suffix}")
    with pytest.warns(bj.DataWarning, match="already has"):
        counts = [fit.update(path).rows.read for path in (f"d/copy.{suffix}", "d", "d/*")]
        assert fit.update("d").update(line).update("d").rows.read == 18
    assert counts == [6, 12, 12]
    assert fit.update("d", force=True).rows.read == 24
    assert bj.fit_table("y ~ x", "d", force=True).rows.read == 18


def test_compression_and_line_ends_do_not_make_new_contents(line):
    write(line, "a.csv")
    Path("b.gz").write_bytes(gzip.compress(Path("a.csv").read_bytes().replace(b"\n", b"\r\n")))
    with pytest.warns(bj.DataWarning, match="already has"):
        assert bj.fit_table("y ~ x", "a.csv").update("b.gz").rows.read == 6


@pytest.mark.parametrize("before", [3, 150])
def test_a_text_file_that_has_grown_adds_its_new_rows(line, before):
    rows = pd.concat([line + shift for shift in range(30)])
    Path("a.csv").write_text("Title\n" + rows[:before].to_csv(index=False).rstrip())
    fit = bj.fit_table("y ~ x", "a.csv")
    for stop in (160, 180):
        Path("a.csv").write_text("Title\n" + rows[:stop].to_csv(index=False))
        with pytest.warns(bj.DataWarning, match="Left out the first"):
            fit = fit.update("a.csv")
    assert_frame_equal(fit.summary(), bj.fit_table("y ~ x", rows).summary())


def test_each_sheet_has_its_own_contents(line):
    with pd.ExcelWriter("a.xlsx") as book:
        line.to_excel(book, sheet_name="one")
        (line + 1).to_excel(book, sheet_name="two")
    fit = bj.fit_table("y ~ x", "a.xlsx", sheet="one").update("a.xlsx", sheet="two")
    with pytest.warns(bj.DataWarning, match="already has"):
        assert fit.update("a.xlsx").rows.read == 12


@pytest.mark.parametrize("writer", ["pandas", "duckdb"])
@pytest.mark.parametrize("values", [[0.5, 1.0, -2.5, 1e-5, 1e20], [True, False]])
def test_a_folder_partitioned_on_floats_or_booleans(shops, writer, values):
    table = shops.assign(dose=np.resize(values, len(shops)))
    if writer == "pandas":
        table.to_parquet("d", partition_cols=["dose"])
    else:
        duckdb.from_df(table).write_parquet("d", partition_by=["dose"])
    assert_same("d", table, "sales ~ price + dose")
    assert_same("d", table, "sales ~ price", by="dose")


@pytest.mark.parametrize("names", [["1.9", "1.10"], ["007", "1.5"], ["1e5", "2e3"]])
def test_folders_whose_names_only_look_like_numbers(line, names):
    for name in names:
        write(line, f"d/g={name}/0.parquet")
    assert set(bj.fit_table("y ~ x", "d", by="g")) == set(names)
