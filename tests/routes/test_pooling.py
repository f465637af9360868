"""Priors learnt from the batch. Coverage in full is `python -m benchmarks pooled-gaussian`."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import bayesjax as bj
from benchmarks import hierarchical
from tests.support.data import flagged, quietly

COUNT = 320
GROUPS = hierarchical.simulate(COUNT, "gaussian", 0)
GROUPS.y[0] = np.nan  # a group with no rows


@pytest.fixture(scope="module")
def post():
    return bj.fit(GROUPS.X, GROUPS.y, bj.Pooled())


def assert_covers(post, truth):
    lower, upper = post.coef.interval()
    covered = ((lower <= truth) & (truth <= upper))[:, :2].mean(0)
    assert_allclose(covered, 0.95, atol=3 * np.sqrt(0.95 * 0.05 / len(truth)))


def test_the_population_is_recovered_and_intervals_cover(post):
    prior = post.prior
    assert post.ok.all()
    assert np.all(abs(prior.mean - hierarchical.MEAN) < 4 * prior.main.means.std(0))
    assert_allclose(prior.sd, hierarchical.SD, atol=0.15)
    assert 4 < prior.df < 16
    assert_covers(post, GROUPS.coef)
    assert "correlation" in repr(prior)


def test_a_group_without_rows_gets_the_population_with_its_uncertainty(post):
    assert_allclose(post.coef.mean[0], post.prior.mean, rtol=1e-4)
    variance = post.prior.sd**2 + post.prior.main.means.var(0)
    assert_allclose(post.coef.sd[0] ** 2, variance, rtol=1e-3)


def test_units_and_origins_change_nothing(post):
    change = np.array([[1, 2000, 0], [0, 10, 0], [0, 0, 1e-3]])
    moved = bj.fit(GROUPS.X @ change, 50 * GROUPS.y + 7, bj.Pooled())
    back = (moved.coef.mean @ change.T - [7, 0, 0]) / 50
    assert_allclose((back - post.coef.mean) / post.coef.sd, 0, atol=1e-4)


def test_updating_equals_refitting(post):
    early = np.arange(hierarchical.MOST_ROWS) < 3
    first = bj.fit(GROUPS.X, GROUPS.y, bj.Pooled(), weights=early)
    updated = first.update(GROUPS.X, GROUPS.y, weights=~early)
    assert_allclose(updated.coef.mean, post.coef.mean, atol=1e-6)
    assert_allclose(updated.coef.sd, post.coef.sd, rtol=1e-6)


def test_a_broken_group_teaches_nothing(post):
    y = GROUPS.y.copy()
    y[0, 0] = np.inf
    result = flagged(bj.fit, GROUPS.X, y, bj.Pooled())
    assert result.status[0] == bj.Status.INVALID_DATA
    assert_array_equal(result.coef.mean[1:], post.coef.mean[1:])


@pytest.mark.slow
def test_the_learnt_prior_serves_a_later_fit(post):
    fresh = hierarchical.simulate(COUNT, "gaussian", 1)
    assert_covers(bj.fit(fresh.X, fresh.y, post.prior), fresh.coef)
    with pytest.raises(ValueError, match="another family"):
        bj.fit(fresh.X, fresh.y > 0, post.prior, "bernoulli")
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda y: bj.fit(fresh.X, y, bj.Pooled()))(fresh.y)


@pytest.mark.slow
def test_few_groups_agree_with_the_full_hierarchical_model(optimised):
    groups = hierarchical.simulate(8, "gaussian", 0)
    post, full = (
        bj.fit(groups.X, groups.y, bj.Pooled()),
        hierarchical.sample_padded(groups, "gaussian"),
    )
    # The two differ in their weak priors on the population, and each has Monte Carlo error.
    assert_allclose((post.coef.mean - full.mean(0)) / full.std(0), 0, atol=0.3)
    assert_allclose((post.coef.sd / full.std(0)).mean(0), 1, atol=0.2)


def test_pooling_only_the_noise_is_empirical_bayes_on_the_variances():
    X = GROUPS.X[0, :8]
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(COUNT, 3)) @ X.T
    Y += 3 * np.sqrt(6 / rng.chisquare(6, (COUNT, 1))) * rng.normal(size=Y.shape)
    post, alone = bj.fit(X, Y, bj.Pooled(coef=False)), bj.ols(X, Y)
    best = optimize.minimize(
        lambda p: -stats.f.logpdf(alone.s2, 5, np.exp(p[0]), scale=np.exp(2 * p[1])).sum(), [1, 1]
    )
    df, scale = np.exp(best.x)
    assert_allclose([post.prior.df, post.prior.scale], [df, scale], rtol=0.06)
    assert_allclose(post.coef.mean, alone.coef, atol=1e-9)
    moderated = (df * scale**2 + alone.rss) / (df + 5 - 2)
    assert_allclose(post.coef.sd, alone.stderr * np.sqrt(moderated / alone.s2)[:, None], rtol=0.03)


def test_logistic_groups_in_a_table_with_one_never_seen():
    groups = hierarchical.simulate(COUNT, "bernoulli", 0)
    group, X, y = groups.flat()
    table = pd.DataFrame({"g": group, "a": X[:, 1], "b": X[:, 2], "y": y})
    options = {"prior": bj.Pooled(), "family": "bernoulli", "method": bj.Laplace()}
    fit = quietly(bj.fit_table, "y ~ a + b", table, by="g", **options)
    prior = fit.posterior.prior
    assert_covers(fit.posterior, groups.coef)
    assert_allclose(prior.sd[:2], hierarchical.SD[:2], atol=0.2)
    assert "Intercept" in repr(prior)
    unseen = fit.predict(pd.DataFrame({"g": [-1], "a": [0.0], "b": [0.0]}))
    eta = stats.norm(prior.mean[0], np.hypot(prior.sd[0], prior.main.means[:, 0].std()))
    assert_allclose(unseen["mean"], eta.expect(lambda v: (1 + np.tanh(v / 2)) / 2), atol=1e-3)
    assert unseen["status"][0] == "ok"


@pytest.mark.slow
def test_a_group_never_seen_has_a_dispersion_like_the_others():
    rng = np.random.default_rng(0)
    table = {"g": np.repeat(np.arange(30), 30), "y": rng.gamma(20, np.e / 20, 900)}
    model = {"family": "gamma", "prior": bj.Pooled(), "method": bj.Laplace()}
    new = quietly(bj.fit_table, "y ~ 1", table, by="g", **model).predict({"g": [99]})
    assert_allclose(
        new[["lower", "upper"]].iloc[0], stats.gamma(20, 0, np.e / 20).interval(0.95), 0.1
    )
