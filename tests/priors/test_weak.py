"""`Weak` is the prior that its documentation states, so units and origins do not matter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import bayesjax as bj
from benchmarks.families import log_density, response
from tests.support.data import quietly, regressions

X, Y, _ = regressions(batch=(), n=200)
OFFSET = np.linspace(-1, 0, 200)
RESPONSES = {
    "gaussian": 40 + 3 * Y,
    "poisson": np.random.default_rng(0).poisson(np.exp(1 + 0.3 * X[:, 1] + OFFSET)),
}
each_family = pytest.mark.parametrize("family", RESPONSES)


def fit(family, X):
    """Laplace has no Monte Carlo error, so its answers can be compared closely."""
    return quietly(bj.fit, X, RESPONSES[family], bj.Weak(), family, bj.Laplace(), offset=OFFSET)


@each_family
def test_the_mode_is_that_of_the_documented_prior(family):
    y, gaussian = RESPONSES[family], family == "gaussian"
    centre = np.mean(y - OFFSET) if gaussian else np.log((y.sum() + 0.5) / np.exp(OFFSET).sum())
    spread = np.std(y - OFFSET) if gaussian else 1

    def loss(point):
        coef, sigma = point[:3], np.exp(point[-1])
        total = log_density(response(family, X @ coef + OFFSET, sigma), y).sum()
        total += stats.norm.logpdf(X.mean(axis=0) @ coef, centre, 2.5 * spread)
        total += stats.norm.logpdf(coef[1:], 0, 2.5 * spread / X[:, 1:].std(axis=0)).sum()
        return -total - (stats.expon(scale=spread).logpdf(sigma) + point[-1] if gaussian else 0)

    start = [centre, 0, 0, *[np.log(spread)] * gaussian]
    mode = optimize.minimize(loss, start, jac="3-point", tol=1e-10).x
    post = fit(family, X[None])[0]
    assert_allclose(post.coef.mean, mode[:3], atol=1e-6)
    if gaussian:
        assert_allclose(post.sigma.quantile(0.5), np.exp(mode[3]), rtol=1e-6)


@each_family
def test_units_origins_and_the_place_of_the_intercept_do_not_change_predictions(family):
    def linear_predictor(X):
        marginal = fit(family, X[None]).linear(X[:5])
        return marginal.mean, marginal.sd

    expected = linear_predictor(X)
    for changed in (X * [1, 1e6, -1e-5], X + np.array([0, 2000, -1e6]), X[:, ::-1] * [1, 1, -7]):
        assert_allclose(linear_predictor(changed), expected, rtol=1e-6)


@each_family
def test_units_do_not_matter_without_an_intercept_either(family):
    columns, units = X + np.linspace(0, 1, 200)[:, None], np.array([1e4, 1, 1e-4])
    base, scaled = fit(family, columns[None]), fit(family, columns[None] * units)
    assert_allclose(scaled.coef.mean * units, base.coef.mean, rtol=1e-6)


@pytest.mark.parametrize(("value", "scale"), [(0.0, 1.0), (-4.0, 4.0)])
def test_another_constant_column_keeps_its_fallback_prior_and_is_flagged(value, scale):
    columns = X.copy()
    columns[:, 2] = value
    post = fit("poisson", columns[None])
    assert_array_equal(post.status, bj.Status.NOT_IDENTIFIED)
    assert_allclose([post.coef.mean[0, 2], post.coef.sd[0, 2]], [0, 2.5 / scale], atol=1e-8)
