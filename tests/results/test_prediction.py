"""Predictions of an exact posterior, for new rows and for rows left out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesjax as bj
from tests.support import dense
from tests.support.data import B, N, regressions


@pytest.mark.parametrize("name", dense.SOLVERS)
def test_a_new_response_is_student_t(name):
    X, y, w = regressions()
    X_new, y_new, w_new = regressions(seed=1)
    offset = np.sin(y_new)
    post = bj.fit(X, y, dense.prior(name), weights=w, offset=np.zeros_like(y))
    new = post.predict(X_new, weights=w_new, offset=offset)

    expected = dense.SOLVERS[name](X[1], y[1], w[1])
    line = expected.linear(X_new[1], offset=offset[1])
    response = expected.linear(X_new[1], 1 / w_new[1], offset[1])
    assert_allclose(new.mean[1], line.mean())
    assert_allclose(new.epistemic_var[1], line.var())
    assert_allclose(new.aleatoric_var[1], expected.variance.mean() / w_new[1])
    assert_allclose(np.array(new.interval(0.9))[:, 1], response.interval(0.9))
    assert_allclose(np.array(new.mean_interval(0.9))[:, 1], line.interval(0.9))
    assert_allclose(new.log_prob(y_new)[1], response.logpdf(y_new[1]))


def test_one_set_of_new_rows_serves_every_problem():
    X, y, _ = regressions()
    post = bj.fit(X, y)
    new = post.predict(X[0])
    assert new.aleatoric_var.shape == new.epistemic_var.shape == (B, N)
    assert_allclose(new.mean, post.coef.mean @ X[0].T)


def test_draws_of_new_responses_share_their_coefficients():
    X, y, w = regressions()
    count = 20_000
    draws = bj.fit(X, y, weights=w).predict(3 * X, weights=w).sample(0, count)
    assert draws.shape == (B, count, N)
    expected = dense.jeffreys(X[1], y[1], w[1])
    shape = 9 * X[1] @ expected.shape @ X[1].T + np.diag(expected.scale**2 / w[1])
    residual = draws[1] - 3 * X[1] @ expected.mean
    distance = (residual * np.linalg.solve(shape, residual.T).T).sum(axis=1) / N
    assert stats.kstest(distance, stats.f(N, expected.df).cdf).pvalue > 1e-4


@pytest.mark.parametrize("name", ["jeffreys", "conjugate"])
def test_leaving_one_out_equals_fitting_without_the_row(name):
    X, y, w = regressions()
    offset = np.cos(y)
    post = bj.fit(X, y, dense.prior(name), weights=w, offset=offset)
    left_out = post.loo(X, y, weights=w, offset=offset)
    log_prob, bounds = left_out.log_prob(y), np.array(left_out.interval(0.9))
    for row in range(N):
        rest = (np.delete(values[1], row, axis=0) for values in (X, y - offset, w))
        expected = dense.SOLVERS[name](*rest).linear(X[1, [row]], 1 / w[1, row], offset[1, row])
        assert_allclose(left_out.mean[1, row], expected.mean())
        assert_allclose(bounds[:, 1, [row]], expected.interval(0.9))
        assert_allclose(log_prob[1, row], expected.logpdf(y[1, row]))


@pytest.mark.parametrize("method", ["predict", "update", "loo"])
def test_an_offset_once_used_cannot_be_forgotten(method):
    X, y, w = regressions()
    post = bj.fit(X, y, offset=w)
    with pytest.raises(ValueError, match="offset"):
        getattr(post, method)(*([X] if method == "predict" else [X, y]))
