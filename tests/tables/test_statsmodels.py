"""Real tables against statsmodels, group by group."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import bayesjax as bj

pytestmark = pytest.mark.filterwarnings(
    "ignore::bayesjax.StatusWarning", "ignore::bayesjax.DataWarning"
)
COLUMNS = ["mean", "sd", "lower", "upper"]


def classical(result):
    """Mean, sd and interval by coefficient, as the Jeffreys posterior must have them."""
    nu = result.df_resid
    sd = result.bse * (np.sqrt(nu / (nu - 2)) if nu > 2 else np.inf)
    return np.column_stack([result.params, sd, result.conf_int()])


def by_group(fit):
    return fit.summary()[COLUMNS].to_numpy().reshape(len(fit), -1, len(COLUMNS))[:, :-1]


def test_every_country_in_gapminder(reference):
    file = reference / "real" / "gapminder.csv"
    fit = bj.fit_table("lifeExp ~ year + log(gdpPercap)", file, by="country")
    countries = dict(list(pd.read_csv(file).groupby("country")))
    assert list(fit) == sorted(countries) and fit.posterior.ok.all()
    for name, ours in zip(fit, by_group(fit), strict=True):
        rows = countries[name]
        X = np.column_stack([np.ones(len(rows)), rows.year, np.log(rows.gdpPercap)])
        result = sm.OLS(rows.lifeExp.to_numpy(), X).fit()
        assert_allclose(ours, classical(result), rtol=1e-8)
        assert_allclose(bj.ols(X, rows.lifeExp.to_numpy()).stderr, result.bse, rtol=1e-8)


def test_every_well_posed_aircraft(reference):
    file = reference / "real" / "flights_2013q1.csv"
    fit = bj.fit_table("arr_delay ~ dep_delay + distance", file, by="tailnum")
    flights = pd.read_csv(file).dropna(subset=["arr_delay", "dep_delay", "tailnum"])
    X = np.column_stack([np.ones(len(flights)), flights.dep_delay, flights.distance])
    y, places = flights.arr_delay.to_numpy(), flights.groupby("tailnum").indices
    ours, theirs, well_posed = by_group(fit), [], []
    for name in fit:
        rows = places.get(name, [])
        well_posed.append(
            len(rows) > 0 and np.linalg.matrix_rank(np.column_stack([X[rows], y[rows]])) == 4
        )
        if well_posed[-1]:
            theirs.append(classical(sm.OLS(y[rows], X[rows], hasconst=True).fit(method="qr")))
    assert len(theirs) > 2500 and fit.posterior.n.sum() == len(flights)
    assert fit.posterior.ok.tolist() == well_posed
    assert_allclose(ours[well_posed], theirs, rtol=1e-8, atol=1e-11)


def test_weights_offsets_and_predictions(shops):
    shops = shops.assign(w=shops.units / 1000, known=shops.units / 2)
    fit = bj.fit_table("sales ~ price + kind", shops, by="shop", weights="w", offset="known")
    predicted = fit.predict(shops.drop(columns="sales"), level=0.8)
    for name, rows in shops.groupby("shop"):
        result = smf.wls("I(sales - known) ~ price + kind", rows, weights=rows.w).fit()
        theirs = pd.DataFrame(classical(result), result.params.index)
        assert_allclose(fit[name].summary()[COLUMNS][:-1], theirs.loc[fit.terms], rtol=1e-8)
        new = result.get_prediction(rows, weights=rows.w).summary_frame(alpha=0.2)
        expected = new[["mean", "obs_ci_lower", "obs_ci_upper"]].to_numpy() + rows[["known"]].values
        assert_allclose(predicted.loc[rows.index, ["mean", "lower", "upper"]], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("contrast", "weights"),
    [
        ("price - 2 * I(units / 100)", {"price": 1, "I(units / 100)": -2}),
        ("(kind[T.red] + kind[T.green]) / 2", {"kind[T.red]": 0.5, "kind[T.green]": 0.5}),
        ("-I(units/100) + price:kind[T.red]", {"I(units / 100)": -1, "price:kind[T.red]": 1}),
    ],
)
def test_contrasts(shops, contrast, weights):
    formula = "sales ~ price * kind + I(units / 100)"
    ours = bj.fit_table(formula, shops).contrast(contrast, weights, level=0.9)
    result = smf.ols(formula, shops).fit()
    test = result.t_test(np.array([weights.get(term, 0) for term in result.params.index]))
    one_sided = test.pvalue / 2 if test.effect < 0 else 1 - test.pvalue / 2
    expected = [*test.effect, *test.conf_int(0.1)[0], one_sided]
    assert_allclose(ours[["mean", "lower", "upper", "p_positive"]], [expected] * 2, rtol=1e-8)
    assert ours.term[0] == contrast
