"""Bounded coefficients and the horseshoe, on real data and where they are hardest."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import bayesjax as bj
from tests.support.data import quietly

pytestmark = pytest.mark.usefixtures("optimised")
NEGATED = dist.TransformedDistribution(dist.HalfNormal(1e3), dist.transforms.AffineTransform(0, -1))


@pytest.fixture(scope="module")
def countries(reference):
    return pd.read_csv(reference / "real" / "gapminder.csv")


@pytest.mark.slow
def test_a_bound_cuts_off_the_classical_interval(countries):
    """With raw years, and with rows that favour, ignore and contradict the bound."""
    table = countries[countries.country.isin(["Zambia", "Zimbabwe", "Botswana", "Japan"])]
    prior = bj.Independent({"year": NEGATED, "*": None})
    fit = bj.fit_table("lifeExp ~ year", table, by="country", prior=prior)
    assert fit.posterior.ok.all()
    for country, rows in table.groupby("country"):
        ols = smf.ols("lifeExp ~ year", rows).fit()
        # A prior that is flat on sigma costs one more degree of freedom.
        df = ols.df_resid - 1
        free = stats.t(df, ols.params.year, ols.bse.year * np.sqrt(ols.df_resid / df))
        shares = fit[country].coef.cdf(free.ppf(free.cdf(0) * np.array([[0.1], [0.5], [0.9]])))
        assert_allclose(shares[:, 1], [0.1, 0.5, 0.9], atol=4 * 0.5 / 400**0.5)
    assert fit.posterior.draws.coef[..., 1].max() <= 0


@pytest.mark.parametrize("attempts", [1, 4])
@pytest.mark.slow
def test_the_horseshoe_finds_a_real_predictor_among_more_columns_than_rows(countries, attempts):
    rows = countries[(countries.year == 2007) & (countries.continent == "Europe")]
    noise = np.random.default_rng(0).normal(size=(len(rows), 34))
    X = np.column_stack([np.ones(len(rows)), np.log(rows.gdpPercap), noise])
    post, told = (
        quietly(bj.fit, X, rows.lifeExp, bj.Horseshoe(), method=bj.MCMC(max_attempts=attempts)),
        smf.ols("lifeExp ~ np.log(gdpPercap)", rows).fit(),
    )
    assert (post.ok or attempts == 1) and X.shape[1] > len(X)
    assert abs(post.coef.mean[1] - told.params.iloc[1]) < told.bse.iloc[1]
    assert np.abs(post.coef.mean[2:]).max() < 0.2 * rows.lifeExp.std()
    assert list(post.blocks) == ["coef", "sigma", "global_scale", "slab_scale"]


@pytest.mark.parametrize(
    "settings", [{"share": 1}, {"share": 0}, {"slab_df": -1}, {"slab_scale": np.nan}]
)
def test_a_bad_horseshoe_is_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bj.Horseshoe(**settings)
