"""Formulas against patsy and against direct arithmetic."""

import dataclasses
import json

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from bayesjax.formula.design import Design
from bayesjax.reading.options import ReadOptions
from bayesjax.tables.rows import first_rows, later_rows
from bayesjax.tables.spec import TableSpec


def build(formula, data, by=(), **functions):
    return first_rows(TableSpec(Design(formula), list(by), {}, functions), data, ReadOptions())


def columns(formula, data, **options):
    rows = build(formula, data, **options)[1]
    return pd.DataFrame(rows.X, columns=rows.terms)


def rank(*blocks):
    joined = np.column_stack(blocks)
    return np.linalg.matrix_rank(joined / np.linalg.norm(joined, axis=0), tol=1e-9)


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "price + kind",
        "0 + kind + size",
        "kind + price - 1",
        "kind * size",
        "kind:size",
        "0 + kind:size",
        "price:kind",
        "kind / price",
        "(price + kind + size) ** 2 - kind:size",
        "shop * kind * price",
        "np.log(price) + I(price * units) + center(units)",
    ],
)
def test_names_and_values_are_patsy_s(shops, right):
    theirs = patsy.dmatrix(right, shops, return_type="dataframe")
    ours = columns(f"sales ~ {right}", shops)
    assert sorted(ours) == sorted(theirs)
    assert_allclose(ours, theirs[ours.columns], atol=1e-10)


@pytest.mark.parametrize("seed", range(25))
def test_any_terms_span_patsy_s_space_with_no_spare_column(shops, seed):
    rng = np.random.default_rng(seed)
    names = ["shop", "kind", "size", "price"]
    terms = [":".join(rng.choice(names, rng.integers(1, 4), replace=False)) for _ in range(3)]
    right = " + ".join([str(seed % 2), *terms])
    ours, theirs = columns(f"sales ~ {right}", shops), patsy.dmatrix(right, shops)
    assert ours.shape == theirs.shape
    assert rank(ours) == rank(theirs) == rank(ours, theirs)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("poly(price, 3)", "price + I(price**2) + I(price**3)"),
        ("bs(price, df=6)", "bs(price, df=6)"),
        ("bs(price, knots=[5, 20], degree=2)", "bs(price, knots=[5, 20], degree=2)"),
        ("ns(price, knots=[5, 20])", "0 + cr(price, knots=[5, 20])"),
        ("scale(price)", "price"),
    ],
)
def test_transforms_span_what_they_should(shops, ours, theirs):
    ours, theirs = columns(f"sales ~ {ours}", shops), patsy.dmatrix(theirs, shops)
    assert ours.shape[1] == rank(ours) == rank(theirs) == rank(ours, theirs)


def test_polynomials_are_orthonormal_even_on_dates(shops):
    basis = columns("sales ~ 0 + poly(day, 5)", shops).to_numpy()
    assert_allclose(basis.T @ basis, np.eye(5), atol=1e-10)


def test_natural_splines_are_straight_past_the_data(shops):
    fit = bj.fit_table("sales ~ ns(price, 4)", shops)
    assert_allclose(np.diff(fit.predict({"price": [40, 50, 60]})["mean"], 2), 0, atol=1e-8)


def test_learnt_state_is_json_and_is_not_learnt_again(shops):
    formula = "sales ~ scale(units) + poly(day, 2) + bs(price, 5):size + C(kind, ref='red')"
    spec, rows = build(formula, shops)
    design = Design(**json.loads(json.dumps(dataclasses.asdict(spec.design))))
    few = later_rows(
        TableSpec(design, [], {}), rows.groups.keys, shops[5:7], ReadOptions(), response=False
    )
    assert_array_equal(few.X, rows.X[5:7])
    assert few.terms == rows.terms and "C(kind)[T.blue]" in rows.terms


def test_rows_that_are_left_out_teach_nothing(shops):
    formula = "sales ~ center(price) + kind"
    extra = shops[:1].assign(sales=np.nan, price=1e6, kind="amber")
    ours = columns(formula, pd.concat([shops, extra]))[:-1]
    pd.testing.assert_frame_equal(ours, columns(formula, shops))


def test_small_integers_are_multiplied_as_floats():
    a, b = np.array([100, 101, 120], np.int8), np.array([99, 110, 127], np.int8)
    ours = columns("a ~ 0 + I(a * b) + a:b", {"a": a, "b": b})
    assert_array_equal(ours.T, [[9900, 11110, 15240]] * 2)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("I(-x^2)", [-1, -4, -9]),
        ("I(2^-x * 8)", [4, 2, 1]),
        ("I(2^x^2)", [2, 16, 512]),
        ("I(10 - x - 1)", [8, 7, 6]),
        ("I(12 / x / 2)", [6, 3, 2]),
        ("I((x > 1) + (x > 2))", [0, 1, 2]),
        ("I(-(c == 'b'))", [0, -1, 0]),
        ('I(c != "b")', [1, 0, 1]),
        ("maximum(x - 2, 0)", [0, 0, 1]),
        ("I(day - date('2024-01-02'))", [-1, 0, 0.5]),
        ("`unit price`", [5, 6, 7]),
        ("मूल्य", [7, 8, 9]),
        ("Sepal.Length", [3, 2, 1]),
        ("twice(x, plus=1)", [3, 5, 7]),
    ],
)
def test_arithmetic(expression, expected):
    data = {"x": [1, 2, 3], "c": ["a", "b", "c"], "unit price": [5, 6, 7], "मूल्य": [7, 8, 9]}
    data["day"] = np.array(["2024-01-01T00", "2024-01-02T00", "2024-01-02T12"], "datetime64[s]")
    data["Sepal.Length"] = [3, 2, 1]
    ours = columns(f"x ~ 0 + {expression}", data, twice=lambda x, plus: 2 * x + plus)
    assert_array_equal(ours.iloc[:, 0], expected)


def test_a_dot_is_every_other_column(shops):
    shops = shops.rename_axis("row")
    terms = columns("sales ~ . - day - kind + offset(units)", shops, by=["shop"]).columns
    assert list(terms) == ["Intercept", "size[T.small]", "price"]


def test_offsets_add(line):
    fit = bj.fit_table("y ~ x + offset(2 * x)", line.assign(o=1), offset="o")
    assert_allclose(fit.posterior.coef.mean[0], [9 / 7 - 1, 31 / 35 - 2])
    assert_allclose(fit.predict({"x": [2.5], "o": [1]})["mean"], 3.5)


def test_a_categorical_keeps_its_order(shops):
    kind = pd.Categorical(shops.kind, ["unused", "red", "green", "blue"])
    terms = columns("sales ~ kind", shops.assign(kind=kind)).columns
    assert list(terms) == ["Intercept", "kind[T.green]", "kind[T.blue]"]


def test_bins_and_periods_are_categories(shops):
    shops = shops.assign(band=pd.cut(shops.price, [0, 9, 30]), year=shops.day.dt.to_period("Q"))
    ours = columns("sales ~ band + year", shops)
    assert_array_equal(ours["band[T.(9, 30]]"], shops.price > 9)
    assert_array_equal(ours["year[T.2024Q3]"], shops.day.dt.quarter == 3)


def test_a_category_with_one_level_is_reported(line):
    with pytest.warns(bj.DataWarning, match="'c' has only one level"):
        assert bj.fit_table("y ~ x + c", line.assign(c="a")).terms == ["Intercept", "x"]


@pytest.mark.parametrize("right", ["0 + t", "t / price", "price:t", "t / kind", "t:kind", "t - 1"])
@pytest.mark.parametrize("kind", [bool, "boolean", object])
def test_true_or_false_without_its_margin_needs_a_choice(shops, right, kind):
    shops["t"] = (shops.units > 2000).astype(kind)
    with pytest.raises(bj.InputError, match=r"C\(t\).*I\(t\)"):
        columns(f"sales ~ {right}", shops)


@pytest.mark.parametrize(
    "right", ["t", "t * price", "price / t", "0 + kind + t", "kind / t", "0 + C(t)", "price:C(t)"]
)
def test_true_or_false_otherwise_spans_patsy_s_space(shops, right):
    shops["t"] = shops.units > 2000
    ours, theirs = columns(f"sales ~ {right}", shops), patsy.dmatrix(right, shops)
    assert ours.shape[1] == rank(ours) == rank(theirs) == rank(ours, theirs)


def test_a_saved_formula_that_is_now_refused_keeps_its_meaning():
    spec = TableSpec(Design("y ~ 0 + t + x - xx - offset(x)"), [], {})
    data = {"t": [True, False], "x": [2, 3]}
    assert later_rows(spec, {}, data, ReadOptions(), response=False).X.tolist() == [
        [1, 2],
        [0, 3],
    ]


WHOLE_COLUMN = {
    "standardised": lambda x: (x - x.mean()) / x.std(),
    "in place": lambda x: x.__isub__(x.min()),
    "share of the most": lambda x: x / x.max(),
    "clipped": lambda x: np.minimum(x, np.quantile(x, 0.99)),
    "rank": lambda x: x.argsort().argsort(),
    "running sum": np.cumsum,
    "lag": lambda x: np.roll(x, 1),
    "row number": lambda x: np.arange(len(x)),
    "mean": np.mean,
    "fixed length": lambda x: x * np.arange(120),
    "dummies": lambda x: pd.get_dummies(x // 10),
}


@pytest.mark.parametrize("name", WHOLE_COLUMN)
@pytest.mark.parametrize("formula", ["sales ~ I(price - z(price))", "z(sales) ~ center(z(price))"])
def test_a_function_of_the_whole_column_is_refused(shops, name, formula):
    with pytest.raises(bj.InputError, match=r"'z\(price\)'.*part of the rows"):
        columns(formula, shops, z=WHOLE_COLUMN[name])


def test_a_function_may_change_its_argument(shops):
    shops.loc[3, "price"] = np.nan
    ours = columns("sales ~ z(price) + price", shops, z=lambda x: x.__imul__(2))
    assert_array_equal(ours["z(price)"], 2 * ours["price"])


def test_a_long_formula():
    data = {f"x{i}": [1.0, 2.0] for i in range(500)}
    assert columns("x0 ~ " + " + ".join(data), data).shape == (2, 501)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("sales ~ prise", "no column 'prise'. Did you mean 'price'"),
        ("sales ~ lgo(price)", "no function 'lgo'. Did you mean 'log'"),
        ("sales + price", "needs one ~"),
        ("sales ~ price +", "ends too soon"),
        ("sales ~ unit price", "backticks"),
        ("sales ~ price^2", r"write I\(price\^2\)"),
        ("sales ~ price / 10", r"write I\(price / 10\)"),
        ("sales ~ . - prise", "no term 'prise' to remove. Did you mean 'price'"),
        ("sales ~ price + units - unitz", "no term 'unitz' to remove. Did you mean 'units'"),
        ("sales ~ price - units", r"no term 'units' to remove.*I\(a - b\)"),
        ("sales ~ price * units - price:unitz", "no term 'unitz' to remove"),
        ("sales ~ price + units - (units + kind)", "no term 'kind' to remove"),
        ("sales ~ -price + units", "no term 'price' to remove"),
        ("sales ~ price - offset(units)", r"offset\(-\(units\)\)"),
        ("sales ~ (price - 1)", "outside brackets"),
        ("sales ~ bs(price, degree=1500)", "degree must be.*degree=3.*limit is 30"),
        ("sales ~ poly(price, 100)", "degree must be.*limit is 30"),
        ("sales ~ bs(price, degree=units)", "degree must be"),
        ("sales ~ ns(price, df='a')", "df must be"),
        ("sales ~ ns(price, knots=10)", r"knots=\[10, 20\]"),
        ("sales ~ ns(price, 5, knots=[10])", "either df or knots"),
        ("sales ~ 0", "no terms"),
        ("sales + units ~ price", "cbind"),
        ("kind ~ price", r"'kind', row 1: 'blue' is not a number.*I\(kind == 'blue'\)"),
        ("I(kind == 'Red') ~ price", "has no 'Red'"),
        ("sales ~ C(kind, ref='pink')", "has no 'pink'"),
        ("sales ~ I(1 < price < 5)", "product of tests"),
        ("sales ~ log(price, units)", "too many"),
        ("sales ~ log('price')", "Cannot work out"),
        ("sales ~ poly(price, 2.5)", "whole number"),
        ("sales ~ bs(price, df=1e9)", "limit is 2,000"),
        ("sales ~ C(units):C(price)", "limit is 2,000"),
        ("sales ~ " + "(" * 500 + "price" + ")" * 500, "nested"),
    ],
)
def test_mistakes_are_named(shops, formula, message):
    with pytest.raises(bj.InputError, match=message):
        bj.fit_table(formula, shops)


@pytest.mark.parametrize(
    "term",
    ["open('made', 'w')", "I(__import__('os').mkdir('made'))", "np.save('made', x)", "{x.dump}"],
)
def test_a_formula_runs_no_code(line, term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bj.InputError):
        bj.fit_table(f"y ~ {term}", line)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("term", "rows", "message"), [("id", 100, "identifier"), ("C(id)", 5000, "may have 1,000")]
)
def test_an_identifier_is_refused_as_a_category(term, rows, message):
    data = {"y": np.arange(rows), "id": [f"id-{i}" for i in range(rows)]}
    with pytest.raises(bj.InputError, match=message):
        bj.fit_table(f"y ~ {term}", data)


def test_a_fit_too_large_for_memory_is_refused():
    rows = np.arange(300_000)
    with pytest.raises(bj.InputError, match="GB, and this machine has"):
        bj.fit_table("y ~ C(c)", {"y": rows, "c": rows % 1000, "g": rows}, by="g")
