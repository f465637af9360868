"""On real data and under flat priors, Laplace's answer is statsmodels' maximum likelihood."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_hess

import bayesjax as bj
from tests.support.data import quietly

FLAT = dist.LogNormal(0.0, 1e4)  # on the log of a dispersion


@pytest.fixture(scope="module")
def countries(reference):
    table = pd.read_csv(reference / "real" / "gapminder.csv")
    return table.reset_index(drop=True).assign(
        income=np.log(table.gdpPercap), lived=table.lifeExp / 100
    )


def fit(formula, table, family="gaussian", sigma=None, **blocks):
    model = {"family": family, "sigma": sigma, "prior": bj.Independent(None, **blocks)}
    return quietly(bj.fit_table, formula, table, method=bj.Laplace(), **model).posterior[0]


def assert_agrees(post, coef, stderr):
    assert_allclose((post.coef.mean - coef) / stderr, 0, atol=2e-3)
    assert_allclose(post.coef.sd, stderr, rtol=1e-3)


@pytest.mark.slow
def test_gamma(countries):
    formula, family = "gdpPercap ~ lifeExp + year", sm.families.Gamma(sm.families.links.Log())
    post = fit(formula, countries, "gamma", dispersion=FLAT)
    scale = 1 / float(post.dispersion.quantile(0.5))
    theirs = smf.glm(formula, countries, family=family).fit(
        method="newton", scale=scale, max_start_irls=50
    )
    assert_agrees(post, theirs.params, theirs.bse)
    nearby = [theirs.model.loglike(theirs.params, scale * step) for step in (0.999, 1, 1.001)]
    assert np.argmax(nearby) == 1


@pytest.mark.slow
def test_beta(countries):
    post = fit("lived ~ income + I(year - 1980)", countries, "beta", dispersion=FLAT)
    theirs = BetaModel.from_formula("lived ~ income + I(year - 1980)", countries).fit(
        disp=0, gtol=1e-7
    )
    assert_agrees(post, theirs.params[:3], theirs.bse[:3])
    assert_allclose(np.log(post.dispersion.quantile(0.5)), theirs.params.iloc[3], rtol=1e-4)


@pytest.mark.slow
def test_ordinal(countries):
    table = countries.assign(
        band=np.digitize(countries.lifeExp, [45, 60, 72]), t=countries.year - 1980
    )
    post = fit("band ~ income + t", table, "ordinal", cutpoints=dist.Normal(0.0, 1e4))
    model = OrderedModel(table.band, table[["income", "t"]], distr="logit")
    theirs = model.fit(method="bfgs", disp=0, gtol=1e-7, maxiter=500)
    # The mode is over the logs of the gaps, whose Jacobian adds about a row to each level.
    assert_allclose((post.coef.mean - theirs.params[:2]) / theirs.bse[:2], 0, atol=0.06)
    assert_allclose(post.coef.sd, theirs.bse[:2], rtol=0.01)
    cutpoints = model.transform_threshold_params(theirs.params)[1:-1]
    assert_allclose((post.cutpoints.mean - cutpoints) / post.cutpoints.sd, 0, atol=0.06)
    assert_allclose(post.cutpoints.sd[0], theirs.bse.iloc[2], rtol=0.01)


@pytest.mark.slow
def test_predictors_for_sigma(countries):
    """Weighted least squares and a gamma regression of the squared residuals, in turn."""
    post = fit("lifeExp ~ income + year", countries, sigma="~ continent")
    weights, family = np.ones(len(countries)), sm.families.Gamma(sm.families.links.Log())
    for _ in range(25):
        mean = smf.wls("lifeExp ~ income + year", countries, weights=weights).fit()
        spread = smf.glm(
            "r ~ continent", countries.assign(r=np.asarray(mean.resid) ** 2), family=family
        ).fit(scale=2.0)
        weights = 1 / np.asarray(spread.fittedvalues)
    X, Z, coef = mean.model.exog, spread.model.exog, np.append(mean.params, spread.params / 2)

    def log_likelihood(z):  # in rough standard errors, so that differences keep their digits
        at = coef + root @ z
        return stats.norm.logpdf(countries.lifeExp, X @ at[:3], np.exp(Z @ at[3:])).sum()

    root = np.linalg.cholesky(block_diag(mean.cov_params(), spread.cov_params()))
    cov = root @ np.linalg.inv(-approx_hess(np.zeros(8), log_likelihood, 1e-2)) @ root.T
    assert_agrees(post, coef, np.sqrt(np.diag(cov)))
