"""Files as people save them give the clean table's result, or a message that names the cause."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesjax as bj

FORMULA = "sales ~ price + units + day + kind"


@pytest.fixture
def check(shops, tmp_path):
    """Assert that a file, or text saved as one, gives the same summary as the frame."""

    def same(content, **options):
        if isinstance(content, str):
            content, text = tmp_path / "shops.csv", content
            content.write_bytes(text.encode(options.get("encoding", "utf-8")))
        summary = bj.fit_table(FORMULA, content, by="shop", **options).summary()
        assert_frame_equal(summary, bj.fit_table(FORMULA, shops, by="shop").summary(), rtol=1e-12)

    return same


def csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def with_cell(frame, column, value):
    frame = frame.astype({column: object})
    frame.loc[4, column] = value
    return csv(frame)


def as_r(frame, separator, **options):
    """With names for the rows, and no heading for them."""
    named = frame.set_axis((frame.index + 1).astype(str))
    return named.to_csv(sep=separator, index_label=False, lineterminator="\n", **options)


SAME = {
    "semicolons": lambda f: csv(f, sep=";"),
    "tabs": lambda f: csv(f, sep="\t"),
    "quoted": lambda f: csv(f, quoting=1),
    "byte order mark": lambda f: "\ufeff" + csv(f),
    "mixed line ends": lambda f: csv(f).replace("\n", "\r\n", 9).replace("\nsouth", "\rsouth"),
    "title": lambda f: "sales,,,,,,\n,,,,,,\n" + csv(f),
    "export details": lambda f: "sep=,\n# Exported: today\n\n" + csv(f),
    "name on two lines": lambda f: csv(f.assign(n=1).set_index("n").reset_index(names="a\nb")),
    "empty rows": lambda f: csv(f).replace("\neast", "\n\n  \n,,,,,,\neast"),
    "spaces": lambda f: csv(f).replace(",", " , "),
    "trailing separator": lambda f: csv(f).replace("\n", ",\n"),
    "capital header": lambda f: csv(f.rename(columns=str.upper)),
    "awkward remarks": lambda f: csv(f.assign(note='#1 "a", b;\nc\'s')),
    "typographic minus": lambda f: csv(f).replace(",-", ",\u2212"),
    "thousands": lambda f: csv(f.assign(sales=f.sales.map("{:,.2f}".format))),
    "whole thousands": lambda f: csv(f.assign(units=f.units.map("{:,}".format))),
    "decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "decimal commas in quotes": lambda f: csv(f, decimal=","),
    "points for thousands": lambda f: csv(
        f.assign(units=f.units.map("{:,}".format).str.replace(",", ".")), sep=";", decimal=","
    ),
    "spaces between": lambda f: csv(f, sep=" "),
    "aligned": lambda f: f.to_string(index=False),
    "aligned with row names": lambda f: f.to_string(),
    "aligned under a title": lambda f: "Sales by price\n\n" + f.to_string(index=False),
    "write.table": lambda f: as_r(f, " ", quoting=2),
    "write.table with no quotes": lambda f: as_r(f, " "),
    "write.table with tabs": lambda f: as_r(f, "\t"),
    "write.table with commas": lambda f: as_r(f, ",", quoting=2),
    "write.table with remarks": lambda f: as_r(
        f.assign(note='a, "b"; c'), " ", quoting=2, doublequote=False, escapechar="\\"
    ),
    "write.table with decimal commas": lambda f: as_r(f, " ", decimal=","),
    "wide": lambda f: "Title\n" + csv(f.join(pd.DataFrame(1, f.index, range(600)))) + "\n,,\n",
    "day first": lambda f: csv(f, date_format="%d/%m/%Y"),
    "month first": lambda f: csv(f, date_format="%m/%d/%y %H:%M"),
    "month names": lambda f: csv(f, date_format="%d %b %Y"),
    "time zone": lambda f: csv(f, date_format="%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("form", SAME)
def test_ordinary_forms(shops, check, form):
    check(SAME[form](shops))


@pytest.mark.parametrize("name", ["a.CSV", "a [1]*.csv", "a.csv.gz", "a.bz2", "a.xz", "a.csv.zip"])
def test_names_and_compression(shops, check, tmp_path, name):
    shops.to_csv(tmp_path / name, index=False)
    check(tmp_path / name)


def test_parquet(shops, check, tmp_path):
    shops.to_parquet(tmp_path / "a.parquet")
    check(tmp_path / "a.parquet")


def test_workbooks(shops, check, tmp_path):
    shops["price"] /= 7  # every digit must survive
    file = tmp_path / "a.xlsx"
    with pd.ExcelWriter(file) as book:
        pd.DataFrame({"Notes": ["sales"]}).to_excel(book, sheet_name="cover")
        shops.to_excel(book, sheet_name="all", index=False, startrow=2, startcol=1)
        shops[:60].to_excel(book, sheet_name="half")
    with pytest.warns(bj.DataWarning, match="Read sheet 'all'.*--sheet 'cover'"):
        check(file)
    assert bj.fit_table(FORMULA, file, sheet="half").rows.read == 60


def test_a_totals_row_is_left_out(shops, check):
    total = f"Total,,,,{shops.price.sum():.2f},{shops.units.sum()},{shops.sales.sum():.2f}\n"
    with pytest.warns(bj.DataWarning, match="last row, 'Total'"):
        check(csv(shops) + total)


def test_a_group_called_total_is_kept(tmp_path):
    (tmp_path / "a.csv").write_text("firm,y\nTotal,1\nShell,1\nShell,2\nTotal,4\n")
    assert bj.fit_table("y ~ 1", tmp_path / "a.csv", by="firm")["Total"].n == 2


SETTLED = {
    "comma that may be thousands": (
        lambda f: csv(f.assign(units=f.units.map("{:,}".format), note="0,5")),
        "'units', row .*decimals or for thousands.*--decimal",
        {"decimal": "."},
    ),
    "Windows encoding": (
        lambda f: csv(f.assign(note="é")).encode("cp1252"),
        "not utf-8 text.*--encoding",
        {"encoding": "cp1252"},
    ),
    "UTF-16": (lambda f: csv(f, sep="\t").encode("utf-16"), "utf-16", {"encoding": "utf-16"}),
    "letter case": (
        lambda f: with_cell(f, "kind", f.kind[4].upper()),
        "'kind', row 5: .* differs from .*--similar",
        {"similar": "merge"},
    ),
    "padding": (lambda f: with_cell(f, "shop", "south\u200b"), "spacing", {"similar": "merge"}),
    "final point": (lambda f: with_cell(f, "shop", "south."), "'south.'", {"similar": "merge"}),
}


@pytest.mark.parametrize("form", SETTLED)
def test_ambiguous_forms_name_the_option_that_settles_them(shops, check, tmp_path, form):
    write, message, options = SETTLED[form]
    content, file = write(shops), tmp_path / "a.csv"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(bj.InputError, match=message):
        check(file)
    check(file, **options)


@pytest.fixture
def mean_of(tmp_path):
    def read(text, formula="y ~ 1", **options):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        return bj.fit_table(formula, tmp_path / "a.csv", **options).posterior.coef.mean[0, 0]

    return read


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("y;b\n1824,46;1\n0,54;2\n", 912.5),
        ('"y"\n"1" 1,5\n"2" 2,5\n', 2),
        ("y;b\n1,500;1\n0,500;2\n", 1),
        ("y;b\n1,500;1\n1000,500;2\n", 501),
        ("y;b\n1,500;0,5\n2,500;2\n", 2),
        ("y;b\n1.200;0,5\n900;1,25\n2.100;3\n", 1400),
        ("y;b\n1.200,5;1\n1.000;2\n1.100;2\n", 3300.5 / 3),
        ("y;b\n1,000,000;1\n2,000;2\n", 501_000),
        ("y;b\n1.25;0,5\n1.750;2\n", 1.5),
        ("y;b\n1.200;1,2\n1.400;red\n", 1.3),
    ],
)
def test_the_file_settles_its_decimal_mark(mean_of, text, mean):
    assert_allclose(mean_of(text), mean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y;b\n1,500;1\n2,500;2\n", "has a mark"),
        ("y;a;b\n1.500;0,5;0.5\n2.500;1;1\n", "has a mark"),
        ("y;b\n1.234;1\n2.345;2\n8,5;3\n", "'8,5' is not a number"),
        ("x,y\n1,2,5\n2,3,7\n", "more fields"),
        ("g         y\nNew York  1\nBig Sur   2\n", "more fields"),
        ("       g y\nNew York 1\n Big Sur 2\n", "more fields"),
        ("t y\n2024-01-01 10:00 1\n2024-01-02 10:00 2\n", "more fields"),
        ("x y\n1 2\n2\n", "Line 3.*fewer fields"),
        ('x y\n1 2\n"2 3\n4 5\n', "quote that is not closed"),
    ],
)
def test_what_the_file_leaves_open_is_refused(mean_of, text, message):
    with pytest.raises(bj.InputError, match=message):
        mean_of(text)


def test_a_workbook_s_numbers_are_never_taken_for_thousands(tmp_path):
    pd.DataFrame({"y": [1.234, 1.236], "b": ["0,5", "1,5"]}).to_excel(tmp_path / "a.xlsx")
    assert_allclose(bj.fit_table("y ~ 1", tmp_path / "a.xlsx").posterior.coef.mean, 1.235)


def test_dates_that_read_both_ways(mean_of):
    text = "y\n01/02/1970\n01/04/1970\n"
    with pytest.raises(bj.InputError, match=r"'01/02/1970' can be read as two.*--date-format"):
        mean_of(text)
    assert_allclose(mean_of(text, date_format="%m/%d/%Y"), 2)
    assert_allclose(mean_of(text, date_format="%d/%m/%Y"), (31 + 90) / 2)


def test_true_and_false(mean_of):
    assert_allclose(mean_of("y\nTRUE\nfalse\nTrue\ntrue\n"), 0.75)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("price", "about 8"),
        ("price", "#DIV/0!"),
        ("price", "8,5"),
        ("price", "(8.5)"),
        ("day", "2024-02-30"),
        ("day", "soon"),
    ],
)
def test_a_stray_value_is_named_and_never_makes_categories(shops, tmp_path, column, value):
    file = tmp_path / "a.csv"
    file.write_text(with_cell(shops, column, value))
    for data in (file, pd.read_csv(file)):
        with pytest.raises(bj.InputError) as error:
            bj.fit_table(FORMULA, data)
        assert f"{column!r}, row 5: {value!r}" in str(error.value)
    with pytest.warns(bj.DataWarning, match=f"1 in '{column}'"):
        assert bj.fit_table(FORMULA, file, missing=value).posterior.n == 119


@pytest.mark.parametrize("word", ["", "NA", "n/a", "NaN", "#N/A", "NULL"])
def test_usual_words_for_no_number(mean_of, word):
    with pytest.warns(bj.DataWarning, match="1 of 3 rows"):
        assert_allclose(mean_of(f"y,z\n1,a\n{word},a\n2,a\n"), 1.5)


def test_numbers_typed_as_text_need_a_choice(shops):
    data = shops.assign(floor=(shops.units % 3).astype(str))
    with pytest.raises(bj.InputError, match=r"I\(floor\).*C\(floor\)"):
        bj.fit_table("sales ~ floor", data)
    assert len(bj.fit_table("sales ~ I(floor) ", data).terms) == 2
    assert len(bj.fit_table("sales ~ C(floor)", data).terms) == 3


def test_keys_stay_as_typed(line, tmp_path):
    keys = ["007", "7", "NA", "#1", "Côte d'Ivoire"]
    typed = [*keys, unicodedata.normalize("NFD", keys[-1])]
    pd.concat([line.assign(g=key)[["g", "x", "y"]] for key in typed]).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.warns(bj.DataWarning, match="'NA' in column 'g' was kept"):
        fit = bj.fit_table("y ~ x", tmp_path / "a.csv", by="g")
    assert {key: fit[key].n for key in fit} == dict(zip(keys, [6, 6, 6, 6, 12], strict=True))


def test_similar_names_can_be_kept_apart(line, tmp_path):
    line.assign(g=["AA", "Aa"] * 3).to_csv(tmp_path / "a.csv")
    assert list(bj.fit_table("y ~ 1", tmp_path / "a.csv", by="g", similar="keep")) == ["AA", "Aa"]


def test_a_later_file_s_spellings_are_set_against_the_fit_s(shops, tmp_path):
    fit, file = bj.fit_table(FORMULA, shops[:60], by="shop"), tmp_path / "a.csv"
    rest = shops[60:]
    rest.assign(shop=rest.shop.str.title(), kind=rest.kind.str.upper()).to_csv(file)
    with pytest.raises(bj.InputError, match=r"differs from .* only in letter case"):
        fit.update(file)
    assert_frame_equal(fit.update(file, similar="merge").summary(), fit.update(rest).summary())


def test_a_number_that_means_missing(line, tmp_path):
    line.loc[5, "y"] = -999
    line.to_csv(tmp_path / "a.csv")
    for data in (line, tmp_path / "a.csv"):
        with pytest.warns(bj.DataWarning, match="1 of 6"):
            fit = bj.fit_table("y ~ x", data, missing=-999)
        assert_allclose(fit.posterior.coef.mean[0], [1.4, 0.8])


@pytest.mark.parametrize("before", [5, 30_000])
@pytest.mark.parametrize("row", ["Korea, Rep.,1,2", "a,1", '"a,1,2'])
def test_a_row_with_the_wrong_fields_is_refused_wherever_it_is(mean_of, before, row):
    with pytest.raises(bj.InputError, match=r"field|quote"):
        mean_of("g,y,z\n" + "a,1,2\n" * before + row + "\n" + "a,2,2\n" * 5)


def test_quotes_that_first_appear_late(mean_of):
    assert_allclose(mean_of("g,y\n" + "a,0\n" * 29_999 + '"b, ""c""\nd",30000\n'), 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("y,x\n", "no rows"),
        ("y,x\n,1\n,2\n", "No row can be fitted.*2 in 'y'"),
        ("y,y\n1,2\n", "both called 'y'"),
        ("1,2\n3,4\n", "no column 'y'"),
    ],
)
def test_unusable_tables(mean_of, text, message):
    with pytest.raises(bj.InputError, match=message):
        mean_of(text)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.xz", "a.parquet", "a.xlsx", "a.xls"])
def test_absent_and_damaged_files(tmp_path, name):
    for _ in ("absent", "damaged"):
        with pytest.raises(bj.InputError, match="Cannot read"):
            bj.fit_table("y ~ x", tmp_path / name)
        (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(300))
