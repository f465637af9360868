"""Leaving rows out by reweighting, against ArviZ and against refits."""

import arviz
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import bayesjax as bj
from tests.support.data import quietly

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")
RANDOM = np.random.default_rng(0)
X = np.column_stack([np.ones(32), RANDOM.normal(size=32)])
Y = RANDOM.poisson(np.exp(X @ [1.0, 0.5])) * 1.0
MODEL = {"prior": bj.Independent(dist.Normal(0.0, 2.5)), "family": "poisson"}
TABLE = pd.DataFrame(
    {"g": np.repeat(["a", "b"], 32), "x": np.tile(X[:, 1], 2), "y": [*Y, *Y[::-1]]}
)


@pytest.mark.parametrize("method", [bj.Importance(), bj.MCMC()], ids=lambda method: method.name)
def test_it_is_arviz_s(method):
    post = bj.fit(X, Y, **MODEL, method=method)
    own, theirs = post.loo(X, Y), arviz.loo(post.to_arviz(X, Y), pointwise=True, reff=1.0)
    older = arviz.__version__.startswith("0.")
    each, total = (theirs.loo_i, theirs.elpd_loo) if older else (theirs.elpd_i, theirs.elpd)
    se = theirs.se if older else theirs.se * np.sqrt(1 - 1 / each.size)  # 1.x divides by n - 1
    assert_allclose(own.pointwise, each, atol=2e-3)
    assert_allclose([own.elpd, own.se], [total, se], rtol=1e-3)
    if method == bj.MCMC():  # repeated points tie at the tail's threshold, which ArviZ leaves out
        own = own.pareto_k
        assert_allclose(own[own != 0], theirs.pareto_k[own != 0], atol=0.05)


def test_it_is_what_refits_give_and_an_influential_row_is_flagged():
    y, design = np.tile(Y, (2, 1)), np.tile(X, (2, 1, 1))
    design[1, 0, 1], y[0, 5] = 9, np.nan
    loo = bj.fit(design, y, **MODEL).loo(design, y)
    grid = np.stack(np.meshgrid(*[np.linspace(-0.5, 2, 200)] * 2), -1).reshape(-1, 2)
    each = np.nan_to_num(stats.poisson.logpmf(y[0], np.exp(grid @ X.T)))
    whole = each.sum(1) + stats.norm.logpdf(grid, 0, 2.5).sum(1)
    refits = logsumexp(whole) - logsumexp(whole[:, None] - each, axis=0)
    assert_allclose(loo.pointwise[0], np.where(np.isnan(y[0]), np.nan, refits), atol=0.05)
    assert_allclose(loo.elpd[0], refits.sum(), atol=0.2)
    assert loo.row_status[0, 5] == bj.Status.MISSING_INPUT
    assert loo.pareto_k[1, 0] > 0.7 > np.nanmax(loo.pareto_k[0])
    assert loo.row_status[1, 0] == bj.Status.POOR_APPROXIMATION
    with pytest.raises(ValueError, match="closed form"):
        loo.interval()


def test_a_table_has_a_row_for_each_group_and_needs_the_fitted_rows():
    fit = bj.fit_table("y ~ x", TABLE, by="g", **MODEL)
    found, y = fit.loo(TABLE[::-1]), TABLE.y.to_numpy().reshape(2, 32)
    assert list(found) == ["g", "elpd", "se", "pareto_k", "n", "status"]
    assert_allclose(found.elpd, fit.posterior.loo(X, y).elpd)
    assert_array_equal(found.n, 32)
    summary = fit.summary()
    assert_allclose(stats.norm.cdf(summary.z_positive), summary.p_positive)
    with pytest.raises(bj.InputError, match="g='a' has 31 rows here"):
        fit.loo(TABLE[1:])


def test_formulas_of_another_family_are_compared_and_averaged():
    found = bj.compare_models(["y ~ 0 + x + I(x * x)", "y ~ x"], TABLE, by="g", **MODEL)
    grid = np.stack(np.meshgrid(*[np.linspace(-0.5, 2, 200)] * 2), -1).reshape(-1, 2)
    whole = stats.poisson.logpmf(Y, np.exp(grid @ X.T)).sum(1) + stats.norm.logpdf(
        grid, 0, 2.5
    ).sum(1)
    assert_allclose(found.log_evidence[0, 1], logsumexp(whole) + 2 * np.log(2.5 / 199), atol=0.05)
    assert found.probability[0, 1] > 0.99
    assert found.loo[0, 1] > found.loo[0, 0]

    even = type(found)(**vars(found) | {"probability": np.full((2, 2), 0.5)})
    new, x = even.predict(TABLE[:3], 0.8), X[:3, 1]
    designs = np.stack([x, x * x]), X[:3].T
    rates = [
        np.exp(f.posterior.draws.coef[0].reshape(-1, 2) @ d)
        for f, d in zip(found.fits.values(), designs, strict=True)
    ]
    for end, level in ((new.lower, 0.1), (new.upper, 0.9)):
        below, reached = (
            stats.poisson.cdf(end.to_numpy() - step, rates).mean((0, 1)) for step in (1, 0)
        )
        assert (below < level + 0.01).all()
        assert (reached > level - 0.01).all()


def test_a_flat_prior_has_no_evidence_by_any_route():
    flat = MODEL | {"prior": bj.Independent(None)}
    with pytest.raises(ValueError, match="no evidence"):
        _ = quietly(bj.fit, X, Y, **flat, method=bj.Laplace()).log_evidence
    with pytest.raises(bj.InputError, match="no evidence"):
        bj.compare_models(["y ~ 1", "y ~ x"], TABLE, **flat)
