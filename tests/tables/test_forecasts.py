"""Using a fit: predictions on the response's scale, scores, updates and a verdict."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import bayesjax as bj
from bayesjax.cli.app import app

INVERSES = {"log": np.exp, "log1p": np.expm1, "sqrt": np.square}


def by_term(fit):
    return fit.summary().set_index(["shop", "term"]).sort_index()[["mean", "sd", "n"]]


@pytest.mark.parametrize("name", INVERSES)
def test_the_response_s_scale_against_statsmodels(shops, name):
    theirs = smf.ols(f"np.{name}(units) ~ price", shops).fit().get_prediction(shops).summary_frame()
    theirs = theirs[["mean", "obs_ci_lower", "obs_ci_upper", "mean_ci_lower", "mean_ci_upper"]]
    fit = bj.fit_table(f"{name}(units) ~ price", shops)
    assert_allclose(fit.predict(shops)[["mean_lower", "mean_upper"]], theirs.iloc[:, 3:])
    found = fit.predict(shops, keep=["shop", "day"], scale="response")
    assert list(found)[:3] == ["shop", "day", "median"] and found.day.equals(shops.day)
    assert_allclose(found.iloc[:, 2:-1], INVERSES[name](theirs))
    with pytest.raises(bj.InputError, match="cannot undo"):
        bj.fit_table("log(units) ~ price", shops, functions={"log": np.log2}).predict(
            shops, scale="response"
        )


def test_a_file_in_chunks_gives_what_the_frame_does(shops, tmp_path, monkeypatch):
    fit = bj.fit_table("sales ~ price", shops, by="shop")
    fit.save(saved := tmp_path / "f.bjx")
    shops.assign(id=[f"{i:03}" for i in range(120)]).to_csv(data := tmp_path / "d.csv")
    monkeypatch.setattr("bayesjax.tables.predictions.CHUNK_VALUES", 9 * 50)
    assert list(map(len, fit.predict_chunks(data))) == [50, 50, 20]
    for out in (tmp_path / "out.csv", tmp_path / "out.parquet"):
        words = ["predict", str(saved), str(data), "--keep", "id", "--out", str(out)]
        assert CliRunner().invoke(app, words).exit_code == 0
        found = (
            pd.read_csv(out, dtype={"id": str}) if out.suffix == ".csv" else pd.read_parquet(out)
        )
        assert found.id[7] == "007"
        assert_allclose(found.upper, fit.predict(shops).upper)


def test_held_out_scores_against_scipy(shops):
    train, test = shops[:90], shops[90:].assign(shop=["new", *shops.shop[91:]])
    found = bj.fit_table("sales ~ price", train, by="shop").score(test, level=0.5)
    own = test[test.shop == "east"]
    model = smf.ols("sales ~ price", train[train.shop == "east"]).fit()
    pred = model.get_prediction(own)
    truth = stats.t(model.df_resid, pred.predicted_mean, pred.se_obs)
    covered = np.abs(truth.cdf(own.sales) - 0.5) < 0.25
    wanted = (
        truth.logpdf(own.sales).mean(),
        np.mean((own.sales - truth.mean()) ** 2) ** 0.5,
        covered.mean(),
    )
    groups = found.summary().set_index("shop")
    assert_allclose(groups.loc["east", ["log_score", "rmse", "coverage"]].to_numpy(float), wanted)
    assert groups.status["new"] == "unknown_group" and found.overall["unscored"] == 1
    assert_allclose(found.overall["log_score"], found.rows().log_score.mean())


@pytest.mark.filterwarnings("ignore::bayesjax.StatusWarning")
@pytest.mark.parametrize(
    "prior", [None, bj.Conjugate({"price": 2}, {"kind[T.green]": 5, "*": 0.1}, 3, 1)]
)
def test_an_update_with_new_levels_equals_one_fit(shops, prior):
    early = (shops.kind != "red") & (shops.shop != "south")
    model = {"formula": "sales ~ kind * price + size", "by": "shop", "prior": prior}
    first = bj.fit_table(data=shops[early], **model)
    with pytest.warns(bj.DataWarning, match="new levels.*'red'"):
        found = first.update(shops[~early])
    assert_allclose(by_term(found), by_term(bj.fit_table(data=shops, **model)), rtol=1e-8)
    assert (
        first.spec.design.levels["kind"] == ["blue", "green"]
        and len(found.predict(shops).dropna()) == 120
    )


def test_a_discount_is_the_array_s(shops):
    X, y = np.vander(shops.price, 2, increasing=True), shops.sales.to_numpy()
    wanted = bj.fit(X[:60], y[:60]).update(X[60:], y[60:], discount=0.3)
    found = bj.fit_table("sales ~ price", shops[:60]).update(shops[60:], discount=0.3)
    assert_allclose(found.posterior.coef.interval()[0][0], wanted.coef.interval()[0])


def test_one_verdict_for_the_table(shops):
    found = bj.compare_models(["sales ~ price", "sales ~ price + units"], shops, by="shop")
    overall, gaps = found.overall(), np.diff(found.pointwise).ravel()
    assert list(overall.formula) == ["sales ~ price + units", "sales ~ price"]
    assert_allclose(overall.loo, found.loo.sum(0)[::-1])
    assert_allclose(overall.se, [0, 120 * stats.sem(gaps)])
    assert "'sales ~ price + units' predicts best" in found.verdict and "apart" not in found.verdict


@pytest.mark.slow
def test_pooled_and_multilevel_candidates_beat_separate_fits_of_few_rows():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    table = pd.DataFrame({"g": g, "x": rng.normal(size=240)})
    table["y"] = rng.normal(rng.normal(size=40)[g] + table.x)
    formulas = ["y ~ x", "y ~ x", "y ~ x + (1 | g)"]
    found = bj.compare_models(formulas, table, by="g", prior=[None, bj.Pooled(), None])
    assert found.overall().formula[2] == "y ~ x [default]" and len(found.summary()) == 120
    assert np.isnan(found.probability).all() and len(found.fits[formulas[2]]) == 1


def test_the_commands(shops, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shops.to_csv("d.csv")
    model = ["d.csv", "-f", "sales ~ price", "--by", "shop"]
    lines = {
        "lfsr": ["rank", "f.bjx", "price - 3"],
        "rmse": ["score", "f.bjx", "d.csv"],
        "difference": ["compare-models", *model, "-f", "sales ~ units"],
        "2024-01-01": ["fit", *model, "--time", "day", "--half-life", "30d", "--report", "r.html"],
        "p_positive": ["update", "f.bjx", "d.csv", "--force", "--discount", "0"],
    }
    assert CliRunner().invoke(app, ["fit", *model, "--save", "f.bjx"]).exit_code == 0
    before = bj.load("f.bjx").summary()
    for word, line in lines.items():
        done = CliRunner().invoke(app, line, catch_exceptions=False)
        assert done.exit_code == 0 and word in done.stdout, done.output
    assert_allclose(bj.load("f.bjx").summary().sd, before.sd)
    assert "price over time" in (tmp_path / "r.html").read_text(encoding="utf-8")
