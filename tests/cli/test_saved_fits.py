"""`--save`, `predict` and `update`."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bayesjax as bj


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_month_by_month_equals_one_fit_and_a_new_process_predicts_the_same(
    reference, run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    flights = pd.read_csv(reference / "real" / "flights_2013q1.csv")
    for month, rows in flights.groupby("month"):
        rows.to_csv(f"{month}.csv", index=False)
    formula = "arr_delay ~ dep_delay + distance + origin"
    assert run("fit", "1.csv", "-f", formula, "--by", "tailnum", "--save", "fit.bjx").exit_code == 0
    assert run("update", "fit.bjx", "2.csv").exit_code == 0
    assert run("update", "fit.bjx", "3.csv", "--out", "all.parquet").exit_code == 0
    whole = bj.fit_table(formula, flights, by="tailnum")
    assert_frame_equal(pd.read_parquet("all.parquet"), whole.summary(), rtol=1e-9, atol=1e-9)

    whole.save("whole.bjx")
    words = ["predict", "whole.bjx", "3.csv", "--out", "new.parquet"]
    subprocess.run([sys.executable, "-m", "bayesjax", *words], check=True)
    assert_frame_equal(pd.read_parquet("new.parquet"), whole.predict("3.csv"), check_exact=True)


@pytest.mark.parametrize(
    ("row", "message"),
    [("a,1,inf", "g='a'"), ("a,1,soon", "not a number")],
)
def test_a_refused_update_leaves_the_fit_as_it_was(table, run, row, message):
    table("a", extra="a,1,4\na,2,2\n")
    run("fit", "data.csv", "-f", "y ~ C(x)", "--by", "g", "--save", "fit.bjx")
    before = Path("fit.bjx").read_bytes()
    Path("new.csv").write_text(f"g,x,y\nb,1,2\nb,2,3\n{row}\n")
    result = run("update", "fit.bjx", "new.csv")
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert Path("fit.bjx").read_bytes() == before


def test_save_as_and_the_exit_codes_of_predict(table, run):
    run(*table("a"), "--save", "old.bjx")
    table("b")
    assert run("predict", "old.bjx", "data.csv").exit_code == 1
    assert run("update", "old.bjx", "data.csv", "--save", "new.bjx").exit_code == 0
    assert (list(bj.load("old.bjx")), list(bj.load("new.bjx"))) == (["a"], ["a", "b"])
    table("a", "c")
    result = run("predict", "new.bjx", "data.csv")
    assert (result.exit_code, "6 ok, 6 unknown_group" in result.stderr) == (0, True)
    assert run("predict", "new.bjx", "data.csv", "--strict").exit_code == 1
    assert "not a saved fit" in run("predict", "data.csv", "data.csv").stderr


def test_results_never_join_the_files_that_a_glob_reads(table, run):
    table("a")
    result = run("fit", "*.csv", "-f", "y ~ x", "--out", "results.csv")
    assert (result.exit_code, Path("results.csv").exists()) == (2, False)


def test_a_fit_remembers_what_means_missing(table, run):
    run(*table("a", extra="a,6,-999\n"), "--missing", "-999", "--save", "fit.bjx")
    Path("new.csv").write_text("g,x,y\na,-999,1\na,7,-999.0\n")
    assert "Added 0 rows" in run("update", "fit.bjx", "new.csv").stderr
    assert bj.load("fit.bjx")["a"].coef.mean == pytest.approx([9 / 7, 31 / 35])
    assert "1 missing_input" in run("predict", "fit.bjx", "new.csv").stderr
