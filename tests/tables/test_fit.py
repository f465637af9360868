"""`fit_table` and its result."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import bayesjax as bj

FORMULA = "sales ~ price + day + kind"
SUMMARY = ["term", "mean", "sd", "lower", "upper", "p_positive", "n", "status"]
quiet = pytest.mark.filterwarnings("ignore::bayesjax.StatusWarning", "ignore::bayesjax.DataWarning")


def test_six_points(line):
    summary = bj.fit_table("y ~ x", line).summary()
    assert list(summary) == SUMMARY
    assert summary.term.tolist() == ["Intercept", "x", "(sigma)"]
    assert_allclose(summary["mean"][:2], [9 / 7, 31 / 35])
    assert_allclose(summary.upper[2], np.sqrt(132 / 35 / stats.chi2(4).ppf(0.025)))
    assert set(summary.n) == {6} and set(summary.status) == {"ok"}


def test_prediction_far_from_the_origin(line):
    row = bj.fit_table("y ~ x", line.assign(x=line.x + 100)).predict({"x": [102.5]}).iloc[0]
    assert (
        " ".join(row.index)
        == "mean lower upper aleatoric_sd epistemic_sd mean_lower mean_upper status"
    )
    expected = stats.t(4, 3.5, 1.0488088)
    assert_allclose([row.lower, row.upper], expected.interval(0.95), rtol=1e-6)
    assert_allclose(np.hypot(row.aleatoric_sd, row.epistemic_sd), expected.std(), rtol=1e-6)


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (pl.from_pandas, pl.DataFrame),
        (lambda frame: pl.from_pandas(frame).lazy(), pl.DataFrame),
        (lambda frame: pl.from_pandas(frame).cast({"shop": pl.Categorical}), pl.DataFrame),
        (pa.table, pa.Table),
        (lambda frame: pa.concat_tables([pa.table(frame)[:50], pa.table(frame)[50:]]), pa.Table),
        (lambda frame: frame.to_dict("list"), pd.DataFrame),
        (lambda frame: frame.convert_dtypes(), pd.DataFrame),
        (lambda frame: frame.astype({"shop": object, "price": object}), pd.DataFrame),
        (lambda frame: frame.astype({"shop": "category", "kind": "category"}), pd.DataFrame),
        (lambda frame: frame.set_index(["shop", "day"]), pd.DataFrame),
    ],
)
@quiet
def test_every_library_gives_the_same_in_its_own_frames(shops, convert, kind):
    shops.loc[3, "price"] = shops.loc[4, "shop"] = shops.loc[5, "kind"] = None
    expected = bj.fit_table(FORMULA, shops, by="shop").summary()
    fit = bj.fit_table(FORMULA, convert(shops), by="shop")
    for result in (fit.summary(), fit.groups, fit.predict(convert(shops)), fit.contrast("day")):
        assert isinstance(result, kind)
    assert_frame_equal(pa.table(fit.summary()).to_pandas(), expected)


def test_missing_values_are_counted(shops):
    shops.loc[[0, 1], "price"] = np.nan
    shops.loc[[1, 2], "shop"] = None
    with pytest.warns(bj.DataWarning, match="3 of 120 rows.*2 in 'price', 2 in 'shop'"):
        fit = bj.fit_table(FORMULA, shops, by="shop")
    assert fit.rows.left_out == 3
    assert_frame_equal(fit.summary(), bj.fit_table(FORMULA, shops[3:], by="shop").summary())


@quiet
def test_bad_groups_are_flagged_alone(line):
    parts = {
        "good": line,
        "empty": line.assign(y=np.nan),
        "short": line[:2],
        "infinite": line.replace({"x": {2.0: np.inf}}),
        "undefined": line.replace({"y": {2.0: -1.0}}),
    }
    data = pd.concat(parts, names=["g", None]).reset_index("g")
    with pytest.warns(bj.StatusWarning, match="g='short'"):
        fit = bj.fit_table("sqrt(y^3)^(2/3) ~ x", data, by="g")
    assert {key: fit[key].status.label for key in fit} == {
        "good": "ok",
        "empty": "no_data",
        "short": "too_few_rows",
        "infinite": "invalid_data",
        "undefined": "invalid_data",
    }
    assert_allclose(fit["good"].coef.mean, [9 / 7, 31 / 35])


@quiet
def test_a_group_that_lacks_a_category(line):
    data = pd.concat([line.assign(g=1, c="a"), line.assign(g=2, c=["a", "b"] * 3)])
    group = bj.fit_table("y ~ x + c", data, by="g")[1]
    assert group.status is bj.Status.NOT_IDENTIFIED
    assert_allclose(group.coef.mean, [9 / 7, 31 / 35, np.nan])


def test_predictions_keep_order_and_say_why_they_are_missing(shops):
    fit = bj.fit_table(FORMULA, shops, by="shop")
    new = shops.iloc[[7, 3, 5, 9, 11]].copy()
    new.loc[3, "shop"], new.loc[5, "kind"], new.loc[9, "shop"] = "west", None, None
    predicted = fit.predict(new)
    assert predicted.status.tolist() == ["ok", "unknown_group", *["missing_input"] * 2, "ok"]
    assert predicted["mean"].isna().tolist() == [False, True, True, True, False]
    assert_frame_equal(predicted.loc[[7, 11]], fit.predict(shops).loc[[7, 11]])
    assert fit.predict(shops[:0]).shape == (0, 8)


def test_an_unseen_category_is_named(shops):
    fit = bj.fit_table(FORMULA, shops, by="shop")
    with pytest.raises(bj.InputError, match="'kind', row 2: the fit never saw 'pink'"):
        fit.predict(shops[:2].assign(kind=["red", "pink"]))


def test_numbers_are_refused_where_the_fit_had_dates(shops):
    with pytest.raises(bj.InputError, match="'day' holds numbers here, and held dates"):
        bj.fit_table(FORMULA, shops).predict(shops.assign(day=45_292))


def test_one_group(shops):
    fit = bj.fit_table(FORMULA, shops, by=["shop", "size"])
    rows = shops.query("shop == 'north' and size == 'large'").drop(columns=["shop", "size"])
    alone, group = bj.fit_table(FORMULA, rows), fit["north", "large"]
    assert_frame_equal(group.summary()[SUMMARY], alone.summary())
    assert_frame_equal(group.predict(rows), alone.predict(rows))
    assert group.n == len(rows) and ("north", "large") in fit and "north" not in fit
    assert fit.groups.to_numpy().tolist() == sorted(map(list, fit))
    with pytest.raises(KeyError, match="west"):
        fit["west", "large"]


@pytest.mark.parametrize("name", ["term", "status", "n"])
def test_a_key_named_like_a_result_column_is_kept(shops, name):
    expected = bj.fit_table(FORMULA, shops, by="shop").summary()
    summary = bj.fit_table(FORMULA, shops.rename(columns={"shop": name}), by=name).summary()
    assert_frame_equal(summary.rename(columns={f"by_{name}": "shop"}), expected)


def test_priors_by_term(line):
    prior = bj.Conjugate(mean={"x": 2, "*": 0}, precision={"x": 4, "Intercept": 1}, df=1, scale=1)
    X, precision = np.column_stack([np.ones(6), line.x]), np.diag([1.0, 4.0])
    expected = np.linalg.solve(X.T @ X + precision, X.T @ line.y + precision @ [0, 2])
    assert_allclose(bj.fit_table("y ~ x", line, prior=prior).posterior.coef.mean[0], expected)
    with pytest.raises(ValueError, match="'x', which is not a term"):
        bj.fit_table("y ~ I(x)", line, prior=prior)


@quiet
@pytest.mark.parametrize("seed", range(3))
def test_order_and_pieces_change_nothing(shops, seed):
    expected = bj.fit_table(FORMULA, shops, by="shop").summary()
    shuffled = shops.sample(frac=1, random_state=seed)
    assert_frame_equal(bj.fit_table(FORMULA, shuffled, by="shop").summary(), expected, rtol=1e-9)
    first = shuffled.query("shop == 'south'").drop_duplicates("kind")
    rest = shuffled.drop(first.index)
    start = bj.fit_table(FORMULA, first, by="shop")
    fit = start.update(rest[:7]).update(rest[:0]).update(pl.from_pandas(rest[7:]))
    assert_frame_equal(fit.summary(), expected, rtol=1e-9)
    assert fit.rows.read == 120 and start.posterior.n.tolist() == [3]


@pytest.mark.parametrize("factor", [1e-9, 1e12])
def test_a_column_s_units_change_only_its_coefficient(shops, factor):
    scaled = shops.assign(price=shops.price * factor)
    before, after = (bj.fit_table(FORMULA, each, by="shop") for each in (shops, scaled))
    assert_frame_equal(after.predict(scaled), before.predict(shops), rtol=1e-9)


def test_new_group_sizes_do_not_each_compile(shops, compilations):
    bj.fit_table(FORMULA, shops, by="shop").summary()
    compilations.clear()
    for rows in range(60, 120, 5):
        bj.fit_table(FORMULA, shops[:rows], by="shop").summary()
    assert len(compilations) <= 2


@pytest.mark.parametrize("contrast", ["price * day", "1 + 2", "3", "price / 0"])
def test_a_contrast_must_be_linear(shops, contrast):
    with pytest.raises(bj.InputError, match="not a sum of terms"):
        bj.fit_table(FORMULA, shops).contrast(contrast)


def test_a_misspelt_term_gets_a_suggestion(shops):
    with pytest.raises(bj.InputError, match=r"Did you mean 'kind\[T.red\]'"):
        bj.fit_table(FORMULA, shops).contrast("kind[red] - price")


@pytest.mark.parametrize("prior", [None, bj.Weak()])
def test_a_group_with_no_answer_has_no_estimate_at_all(line, prior):
    with pytest.warns(bj.StatusWarning):
        summary = bj.fit_table("y ~ x", line.assign(y=np.inf), prior=prior).summary()
    assert summary[["mean", "sd", "lower", "upper", "p_positive"]].isna().all(axis=None)
