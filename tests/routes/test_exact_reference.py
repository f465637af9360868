"""The exact route on public data, against certified values and statsmodels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesjax as bj
from benchmarks.reference import nist
from tests.support.data import quietly, regressions

pytestmark = pytest.mark.usefixtures("reducer")

NIST = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Wampler1", "Wampler2", "Wampler4"]


@pytest.mark.parametrize("among_easy_problems", [False, True], ids=["alone", "batch"])
@pytest.mark.parametrize("name", NIST)
@pytest.mark.slow("portable-Filip")
def test_nist_digits_are_close_to_those_of_qr(reference, name, among_easy_problems):
    problem = nist(reference, name)
    if among_easy_problems:
        X, y, _ = regressions(n=len(problem.y), k=len(problem.coef))
        X[2], y[2] = problem.X, problem.y
        post = quietly(bj.fit, X, y)[2]
    else:
        post = quietly(bj.fit, problem.X, problem.y)
    digits = min(problem.qr_digits, 12) - 1.5
    assert_allclose(post.coef.mean, problem.coef, rtol=10**-digits)
    assert post.ok == (name not in ("Wampler1", "Wampler2"))  # those two fit exactly


def padded(frame, by, response, predictors):
    """The groups as one batch, filled out with NaN."""
    frame = frame.dropna(subset=by)
    groups = frame.groupby(by)
    group, row = groups.ngroup().to_numpy(), groups.cumcount().to_numpy()
    table = np.full((group.max() + 1, row.max() + 1, len(predictors) + 2), np.nan)
    table[group, row] = frame.assign(one=1.0)[["one", *predictors, response]]
    return table[..., :-1], table[..., -1]


@pytest.mark.parametrize(
    ("file", "by", "response", "predictors", "at_least"),
    [
        ("gapminder.csv", "country", "lifeExp", ["year"], 142),
        ("flights_2013q1.csv", "tailnum", "arr_delay", ["dep_delay", "distance"], 2500),
    ],
    ids=["gapminder", "flights"],
)
@pytest.mark.slow("portable")
def test_every_well_posed_group_agrees_with_statsmodels(
    reference, file, by, response, predictors, at_least
):
    pandas = pytest.importorskip("pandas")
    statsmodels = pytest.importorskip("statsmodels.regression.linear_model")
    X, y = padded(pandas.read_csv(reference / "real" / file), by, response, predictors)
    post, classical = quietly(bj.fit, X, y), quietly(bj.ols, X, y)

    posed, fits = [], []
    for i, kept in enumerate(np.isfinite(X).all(axis=-1) & np.isfinite(y)):
        if kept.sum() > X.shape[-1] == np.linalg.matrix_rank(X[i, kept]):
            fit = statsmodels.OLS(y[i, kept], X[i, kept], hasconst=True).fit(method="qr")
            if fit.ssr > 1e-12:
                posed.append(i)
                fits.append(fit)
    assert len(posed) >= at_least
    assert np.flatnonzero(post.ok).tolist() == posed

    coef, stderr = np.array([fit.params for fit in fits]), np.array([fit.bse for fit in fits])
    bounds = np.moveaxis([fit.conf_int(0.05) for fit in fits], -1, 0)
    df = np.array([fit.df_resid for fit in fits])

    def assert_close(actual, expected):
        # Relative to the standard error as well, since an estimate can be zero.
        assert (abs(actual - expected) <= 1e-8 * np.maximum(abs(expected), stderr)).all()

    assert_close(post.coef.mean[posed], coef)
    assert_close(classical.coef[posed], coef)
    assert_close(np.array(post.coef.interval())[:, posed], bounds)
    assert_close(np.array(classical.interval(0.95))[:, posed], bounds)
    assert_close(classical.stderr[posed], stderr)
    inflation = np.where(df > 2, np.sqrt(df / np.maximum(df - 2, 1)), np.inf)
    assert_allclose(post.coef.sd[posed], stderr * inflation[:, None], rtol=1e-8)
