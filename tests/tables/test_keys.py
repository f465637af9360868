"""A key is one group, whatever type each table holds it in."""

import datetime as dt
import itertools
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesjax as bj
from bayesjax.reading.options import ReadOptions
from bayesjax.tables.rows import first_rows, later_rows
from bayesjax.tables.spec import TableSpec

MOMENT = pd.Timestamp("2024-06-01 00:30", tz="Europe/Paris")
DAY = pd.Timestamp("2024-06-13")
ID = uuid.UUID(int=2**127 + 5)
# Bytes stand for a CSV file's text.
SAME = {
    "long": [10000000001, 10000000001.0, Decimal("10000000001.00"), np.uint64(10000000001)],
    "long text": [10000000001.0, b"10000000001"],
    "text of a float": [10000000001, b"10000000001.0"],
    "seven": [7, np.int8(7), np.float32(7), Decimal("7.00"), Decimal("7.0"), b"7.00"],
    "fraction": [0.1, np.float32(0.1), Decimal("0.10"), b"0.10"],
    "small": [1e-7, b"1e-07"],
    "unsigned": [2**64 - 1, b"18446744073709551615"],
    "zoned": [
        MOMENT,
        MOMENT.tz_convert("UTC").as_unit("ms"),
        b"2024-06-01 00:30:00+02:00",
        b"2024-06-01T00:30:00.000000+0200",
        b"2024-05-31T22:30:00Z",
    ],
    "day": [DAY, DAY.date(), b"2024-06-13", b"2024-06-13T00:00:00.000"],
    "truth": [True, b"True"],
    "duration": [pd.Timedelta(days=1), b"1 days"],
    "time": [dt.time(10, 30), b"10:30:00"],
    "uuid": [ID, str(ID), str(ID).encode()],
    "period": [pd.Period("2024Q1"), b"2024Q1"],
}


@pytest.fixture
def table(line, tmp_path):
    names = (tmp_path / f"{number}.csv" for number in itertools.count())

    def make(key):
        if not isinstance(key, bytes):
            return line.assign(g=pd.Series([key] * 6), h="a")
        line.assign(g=key.decode(), h="a").to_csv(file := next(names), index=False)
        return file

    return make


@pytest.mark.parametrize("name", SAME)
def test_keys_and_levels_match_either_way_round(table, name):
    for first, second in itertools.permutations(map(table, SAME[name]), 2):
        forms = [("y ~ x", ["g"]), ("y ~ x", ["h", "g"]), ("y ~ 0 + C(g)", [])]
        # Levels are kept as text, which another file's text must match as it was typed.
        as_typed = isinstance(second, Path) and name not in ("zoned", "day", "truth")
        for formula, by in forms[:2] if as_typed else forms:
            spec, old = first_rows(TableSpec.of(formula, by, None), first, ReadOptions())
            new = later_rows(spec, old.groups.keys, second, ReadOptions(), response=True)
            assert (len(old.groups.union(new.groups)[0]), new.X.tolist()) == (1, old.X.tolist())


@pytest.mark.parametrize("name", SAME)
def test_a_saved_fit_is_updated_and_looked_up(table, name, tmp_path):
    key, other = SAME[name][0], SAME[name][-1]
    bj.fit_table("y ~ x", table(key), by="g").save(tmp_path / "fit.bjx")
    fit = bj.load(tmp_path / "fit.bjx").update(table(other))
    assert (len(fit), fit[key].n, fit.summary().n.tolist()) == (1, 12, [12] * 3)


@pytest.mark.parametrize("key", [ID, pd.Period("2024Q1"), pd.Interval(0, 1), 2**64 - 1])
def test_a_frame_and_its_parquet_file_have_the_same_keys(table, key, tmp_path):
    table(key).to_parquet(tmp_path / "a.parquet")
    fit = bj.fit_table("y ~ x", tmp_path / "a.parquet", by="g").update(table(key))
    assert (len(fit), fit[key].n) == (1, 12)


def test_a_float32_key_finds_its_widened_self(table):
    narrow = np.float32(0.1)
    assert len(bj.fit_table("y ~ x", table(float(narrow)), by="g").update(table(narrow))) == 1


def test_uuids_in_polars_and_arrow(line, table):
    fit = bj.fit_table("y ~ x", pl.DataFrame({**line.to_dict("list"), "g": [ID] * 6}), by="g")
    assert fit.update(pa.table(table(ID)))[ID].n == 12


@pytest.mark.parametrize(
    ("first", "second", "keys"),
    [
        (np.int8(7), 1000, [7, 1000]),
        (7, 7.5, [7, 7.5]),
        (7, 8.0, [7, 8]),
        (7, b"8", [7, 8]),
        (7, b"a", ["7", "a"]),
        (-1, 2**64 - 1, ["-1", str(2**64 - 1)]),
        (DAY.date(), DAY + pd.Timedelta(hours=1), [DAY, DAY + pd.Timedelta(hours=1)]),
        (DAY, b"13/06/2024", [DAY]),
    ],
)
def test_the_keys_type_holds_them_all(table, first, second, keys):
    assert list(bj.fit_table("y ~ x", table(first), by="g").update(table(second))) == keys


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (2**53 + 1, float(2**53 + 1), "too few digits"),
        (b"9007199254740993", float(2**53 + 1), "too few digits"),
        (np.float32(2**24 + 1), 2**24 + 1, "too few digits"),
        (7, b"007", "leading zeros"),
        (b"007", 7, "leading zeros"),
        (b"13/06/2024", DAY, "dates as text"),
    ],
)
def test_keys_that_may_or_may_not_be_the_same_are_refused(table, first, second, message):
    with pytest.raises(bj.InputError, match=f"'g'.*{message}"):
        bj.fit_table("y ~ x", table(first), by="g").update(table(second))


@pytest.mark.parametrize(("similar", "keys"), [("merge", [7]), ("keep", ["007", "7"])])
def test_similar_settles_leading_zeros(table, similar, keys):
    fit = bj.fit_table("y ~ x", table(7), by="g")
    assert list(fit.update(table(b"007"), similar=similar)) == keys


@pytest.mark.parametrize("wrap", [dict, pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("formula", "by"), [("y ~ x", "g"), ("y ~ x + g", None), ("y ~ x + I(g == 'North')", None)]
)
def test_a_later_frame_s_look_alike_is_not_taken_for_a_new_name(line, formula, by, wrap):
    fit = bj.fit_table(
        formula, pd.concat([line.assign(g="North"), (line + 1).assign(g="South")]), by
    )
    new = {"g": ["South", "north "], "x": [1.0, 1], "y": [2.0, 3]}
    for call in (fit.predict, fit.score, fit.update):
        with pytest.raises(bj.InputError, match="row 2: 'north ' differs from 'North'"):
            call(wrap(new))
    right = fit.predict(new | {"g": ["South", "North"]})["mean"].tolist()
    assert pa.table(fit.predict(wrap(new), similar="merge"))["mean"].to_pylist() == right


def test_a_frame_s_own_look_alikes_stay_apart(line):
    rows = {name: line.assign(g=name) for name in ("AA", "Aa", "bb", "BB", "aa")}
    fit = bj.fit_table("y ~ x", pd.concat([rows["AA"], rows["Aa"]]), by="g")
    fit = fit.update(pd.concat([rows["Aa"], rows["bb"], rows["BB"]]))
    assert set(fit.update(rows["aa"], similar="keep")) == set(rows)
