"""Marginals, linear combinations and joint draws of an exact posterior, against SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesjax as bj
from tests.support import dense
from tests.support.data import D_X, D_Y, B, K, quietly, regressions

TAILS = [1e-9, 0.001, 0.3, 0.5, 0.975, 1 - 1e-6]


@pytest.fixture(scope="module", params=dense.SOLVERS)
def pair(request):
    """A batch's posterior, and the dense answer for its problem 1."""
    X, y, w = regressions()
    post = bj.fit(X, y, dense.prior(request.param), weights=w)
    return post, dense.SOLVERS[request.param](X[1], y[1], w[1])


def assert_is_distribution(marginal, expected):
    assert_allclose(marginal.mean[1], expected.mean(), rtol=1e-9)
    assert_allclose(marginal.sd[1], expected.std(), rtol=1e-9)
    assert_allclose(marginal.cdf(0.0)[1], expected.cdf(0.0), rtol=1e-8)
    assert_allclose(np.array(marginal.interval())[:, 1], expected.interval(0.95), rtol=1e-9)
    for q in TAILS:
        assert_allclose(marginal.quantile(q)[1], expected.ppf(q), rtol=1e-8)


def test_coefficients_are_student_t(pair):
    post, expected = pair
    assert_is_distribution(post.coef, expected.linear(np.eye(K)))


def test_linear_combinations_are_student_t(pair):
    post, expected = pair
    A = np.array([[0, 1, -1], [1, 2, 3.0]])
    assert_is_distribution(post.linear(A), expected.linear(A))
    each = np.arange(1, B + 1)[:, None, None] * A
    assert_is_distribution(post.linear(each), expected.linear(2 * A))


def test_sigma_is_the_root_of_an_inverse_gamma(pair):
    post, expected = pair
    mean = expected.variance.expect(np.sqrt)
    assert_allclose(post.sigma.mean[1], mean, rtol=1e-7)
    assert_allclose(post.sigma.sd[1], np.sqrt(expected.variance.mean() - mean**2), rtol=1e-6)
    assert_allclose(post.sigma.cdf(1.1)[1], expected.variance.cdf(1.1**2), rtol=1e-9)
    assert_array_equal(post.sigma.cdf(-1.0), 0)
    for q in TAILS:
        assert_allclose(post.sigma.quantile(q)[1], np.sqrt(expected.variance.ppf(q)), rtol=1e-8)


def test_draws_have_the_joint_distribution(pair):
    post, expected = pair
    count = 20_000
    draws = post.sample(0, count)
    assert (draws.coef.shape, draws.sigma.shape) == ((B, count, K), (B, count))
    coef, sigma = draws.coef[1], draws.sigma[1]
    assert stats.kstest(sigma**2, expected.variance.cdf).pvalue > 1e-4
    # Given its own sigma, each draw is Normal: this fails if the two are drawn apart.
    white = (coef - expected.mean) @ np.linalg.cholesky(expected.precision) / sigma[:, None]
    assert stats.kstest((white**2).sum(axis=1), stats.chi2(K).cdf).pvalue > 1e-4
    assert_allclose(white.mean(axis=0), 0, atol=4 / np.sqrt(count))
    assert_allclose(np.cov(white.T), np.eye(K), atol=4 * np.sqrt(2 / count))


@pytest.mark.parametrize("rows", [3, 4])
def test_two_degrees_of_freedom_or_fewer_give_an_infinite_sd_and_true_intervals(rows):
    post = bj.fit(D_X, D_Y, weights=np.arange(6) < rows)
    expected = dense.jeffreys(D_X[:rows], D_Y[:rows], np.ones(rows))
    assert_array_equal(post.coef.sd, np.inf)
    assert post.sigma.sd == np.inf
    assert_allclose(post.coef.mean, expected.mean)
    assert_allclose(post.coef.interval(0.99), expected.linear(np.eye(2)).interval(0.99))


@pytest.mark.parametrize("traced", [False, True])
def test_quantiles_and_moments_hold_from_few_degrees_of_freedom_to_very_many(traced, x64):
    df = np.array([0.5, 1, 2, 2.5, 7, 50, 1e3, 1e6, 1e9])

    def summarise(df):
        post = bj.fit(D_X, D_Y, bj.Conjugate(0.0, 1.0, df, 1.0), weights=np.zeros(6))
        quantiles = [(post.coef.quantile(q)[:, 0], post.sigma.quantile(q)) for q in TAILS[1:5]]
        return quantiles, post.sigma.sd[-1]

    quantiles, sigma_sd = quietly(jax.jit(summarise) if traced else summarise, df)
    for q, (coef, sigma) in zip(TAILS[1:5], quantiles, strict=True):
        assert_allclose(coef, stats.t(df).ppf(q), rtol=1e-7, atol=1e-12)
        assert_allclose(sigma, np.sqrt(df / stats.chi2(df).isf(q)), rtol=1e-7)
    assert_allclose(sigma_sd, np.sqrt(0.5 / df[-1]), rtol=1e-5)
