"""Least squares against NumPy and SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesjax as bj
from tests.support.data import B, K, N, flagged, regressions


@pytest.mark.usefixtures("reducer")
def test_weighted_least_squares():
    X, y, w = regressions()
    fit = bj.ols(X, y, weights=w)
    for i in range(B):
        rows = np.sqrt(w[i])[:, None] * X[i]
        coef, (rss,), _, _ = np.linalg.lstsq(rows, np.sqrt(w[i]) * y[i])
        stderr = np.sqrt(np.diag(np.linalg.inv(rows.T @ rows)) * rss / (N - K))
        assert_allclose(fit.coef[i], coef, rtol=1e-10)
        assert_allclose(fit.stderr[i], stderr, rtol=1e-10)
        scalars = [fit.df[i], fit.rss[i], fit.s2[i], fit.sigma2_mle[i]]
        assert_allclose(scalars, [N - K, rss, rss / (N - K), rss / N], rtol=1e-10)
        bounds = stats.t(N - K, coef, stderr).interval(0.9)
        assert_allclose(np.array(fit.interval(0.9))[:, i], bounds, rtol=1e-9)


def test_too_few_rows_give_no_standard_errors():
    X, y, w = regressions()
    w[1, K:] = 0
    stderr = flagged(bj.ols, X, y, weights=w).stderr
    assert np.isnan(stderr).all(axis=1).tolist() == [False, True, False, False]


def test_inside_jit():
    X, y, _ = regressions()
    assert_allclose(jax.jit(bj.ols)(X, y).stderr, bj.ols(X, y).stderr, rtol=1e-4)
