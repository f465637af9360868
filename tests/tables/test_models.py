"""A NumPyro model on a table or on ragged lists, against the algebra of a Normal line."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from typer.testing import CliRunner

import bayesjax as bj
from bayesjax.cli.app import app
from tests.support.data import quietly

SIZES = {"c": 8, "a": 5, "b": 7}
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"g": np.repeat(list(SIZES), list(SIZES.values())), "x": RNG.normal(size=20)})
TABLE = TABLE.assign(y=RNG.normal(1 + 2 * TABLE.x, 0.5)).sample(frac=1, random_state=0)
GROUPS = [rows for _, rows in TABLE.groupby("g")]
LAPLACE = bj.Laplace()  # is exact here, and its 2,048 even points hold an sd to 1%


def line(x, y=None):
    b = numpyro.sample("b", dist.Normal(jnp.zeros(2), 3))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(numpyro.deterministic("mu", b[0] + b[1] * x), 0.5), obs=y)


def exact(rows, at=None):
    """The coefficients' means and covariance, or a new response's mean and sd `at` some x."""
    X = np.vander(rows.x, 2, increasing=True)
    cov = np.linalg.inv(4 * X.T @ X + np.eye(2) / 9)
    mean = 4 * cov @ X.T @ rows.y
    if at is None:
        return mean, cov
    return mean @ [1, at], np.sqrt([1, at] @ cov @ [1, at] + 0.25)


@pytest.fixture(scope="module")
def fit():
    return bj.fit_model(line, TABLE, LAPLACE, by="g")


def test_each_group_has_its_own_posterior_and_evidence(fit):
    summary = fit.summary()
    assert (summary.pareto_k == 0).all()
    assert list(summary.term[:2]) == ["b[0]", "b[1]"] and list(summary.n[::2]) == [5, 7, 8]
    assert_allclose(summary["mean"], np.ravel([exact(rows)[0] for rows in GROUPS]), atol=1e-6)
    assert_allclose(summary.sd**2, np.ravel([np.diag(exact(r)[1]) for r in GROUPS]), rtol=0.02)
    spreads = (9 + 9 * np.outer(r.x, r.x) + np.eye(len(r)) / 4 for r in GROUPS)
    wanted = [
        stats.multivariate_normal(cov=c).logpdf(r.y) for c, r in zip(spreads, GROUPS, strict=True)
    ]
    assert_allclose(fit.log_evidence, wanted)


def test_ragged_lists_give_what_the_table_does(fit):
    data = {name: [rows[name].to_numpy() for rows in GROUPS] for name in "xy"}
    post = bj.fit_model(line, data, LAPLACE)
    assert_allclose(post.summary()["mean"], fit.summary()["mean"], atol=1e-9)
    assert_allclose(post.loo(data).elpd, fit.loo(TABLE).elpd)
    mean = post.predict({"x": [[0.0], [], [0.0, 1.0]]}).mean
    assert_array_equal(np.isnan(mean), [[False, True], [True, True], [False, False]])
    assert_allclose(mean[2, 1], exact(GROUPS[2], 1)[0], atol=1e-6)


def test_predictions_keep_the_order_of_the_rows(fit):
    new = pd.DataFrame({"g": ["c", "new", "a", "a"], "x": [2.0, 0, np.nan, -1]}, index=[9, 8, 7, 6])
    found = fit.predict(new)
    assert list(found.status) == ["ok", "unknown_group", "missing_input", "ok"]
    for row, group, x in ((9, 2, 2.0), (6, 0, -1.0)):
        (mean, sd), own = exact(GROUPS[group], x), found.loc[row]
        assert_allclose(
            [own["mean"], np.hypot(own.aleatoric_sd, own.epistemic_sd)], [mean, sd], 0.01
        )
        error = 4 * 2.7 / 2048**0.5  # of a 2.5% quantile of independent draws
        assert_allclose(
            (own[["lower", "upper"]].to_numpy(float) - mean) / sd, [-1.96, 1.96], atol=error
        )


def test_loo_against_refits(fit):
    def left_out(rows, i):
        return stats.norm(*exact(rows.drop(i), rows.x[i])).logpdf(rows.y[i])

    wanted = [sum(left_out(rows, i) for i in rows.index) for rows in GROUPS]
    assert_allclose(fit.loo(TABLE).elpd, wanted, atol=0.4)
    with pytest.raises(bj.InputError, match="rows that were fitted"):
        fit.loo(TABLE[1:])


def test_plots_and_the_page(fit, tmp_path):
    x, y = bj.plot_line(fit, TABLE, group="b", ax=Figure().subplots()).lines[0].get_data()
    assert_allclose(y, np.polyval(exact(GROUPS[1])[0][::-1], x), atol=1e-6)
    bj.write_report(fit, tmp_path / "fit.html", TABLE)
    text = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert all(part in text for part in ("b[1]", "Fitted line", "predictive check"))


def test_a_saved_fit_predicts_once_it_has_its_model_again(fit, tmp_path):
    fit.save(path := tmp_path / "fit.bjx")
    pd.testing.assert_frame_equal(bj.load(path).summary(), fit.summary())
    assert CliRunner().invoke(app, ["rank", str(path), "b[1]"]).stdout.count('"ok"') == 3
    with pytest.raises(ValueError, match="model="):
        bj.load(path).predict(TABLE)
    pd.testing.assert_frame_equal(bj.load(path, model=line).predict(TABLE), fit.predict(TABLE))


def test_a_bad_or_empty_group_changes_no_other(fit):
    bad = pd.DataFrame({"g": ["y", *"zzzzzz"], "x": [np.nan, *range(6)], "y": [*range(6), np.inf]})
    with pytest.warns(bj.DataWarning):
        found = quietly(bj.fit_model, line, pd.concat([bad, TABLE]), LAPLACE, by="g").summary()
    assert_allclose(found["mean"][:6], fit.summary()["mean"], atol=1e-9)
    assert found.status[6] == "no_data" and found["mean"][6:8].isna().all()


def test_a_checkpoint_is_read_back_and_is_for_one_job(fit, tmp_path):
    for _ in range(2):
        again = bj.fit_model(line, TABLE, LAPLACE, by="g", checkpoint=tmp_path)
        pd.testing.assert_frame_equal(again.summary(), fit.summary())
    with pytest.raises(ValueError, match="checkpoint"):
        bj.fit_model(line, TABLE.assign(y=0.5), LAPLACE, by="g", checkpoint=tmp_path)


def test_rows_that_depend_on_each_other_are_not_padded():
    def centred(x, y):
        line(x - x.mean(), y)

    found = bj.fit_model(centred, TABLE[TABLE.g != "c"], LAPLACE, by="g")
    wanted = [exact(rows.assign(x=rows.x - rows.x.mean()))[0] for rows in GROUPS[:2]]
    assert_allclose(found.posterior.sites["b"].mean, wanted, atol=1e-6)
    with pytest.raises(ValueError, match="depend on each other"):
        found.predict(TABLE)


def test_init_reaches_a_peak_that_no_random_start_does():
    def far(edge):
        x = numpyro.sample("x", dist.Normal(edge + 6, 1))
        numpyro.factor("wall", 1e-9 * jnp.log(x - edge))

        numpyro.deterministic("gap", x - edge)

    post = bj.fit_model(far, {"edge": [1e4, 2e4]}, LAPLACE, init={"x": [10_003, 20_003]})
    assert_allclose(post.summary()["mean"], [10_006, 6, 20_006, 6], atol=0.01)


@pytest.mark.parametrize(
    ("call", "names"),
    [
        ({"data": TABLE.drop(columns="x"), "by": "g"}, "'x'"),
        ({"data": TABLE.drop(columns="y"), "by": "g"}, "observes nothing"),
        ({"data": TABLE.assign(x="text"), "by": "g"}, "'x'"),
        ({"data": {"x": [[1, 2], [1]], "y": [[1], [1, 2]]}}, "problem 0 has 2 rows"),
        ({"data": {"x": np.ones((2, 3))}, "init": {"c": 1}}, "latent sites are"),
    ],
)
def test_a_mistake_is_named(call, names):
    with pytest.raises(ValueError, match=names):
        bj.fit_model(line, **call)
