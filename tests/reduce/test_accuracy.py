"""Each reduction against 60-digit arithmetic, from easy problems to nearly impossible ones.

The bounds are those of a backward-stable method (Higham, Accuracy and Stability of Numerical
Algorithms, theorem 20.1). A shortcut through X'X may lose digits only up to `FLOOR`.
"""

import numpy as np
import pytest

import bayesjax as bj
from tests.support.data import quietly

mpmath = pytest.importorskip("mpmath")
hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies


pytestmark = pytest.mark.usefixtures("reducer")

N, K = 24, 4
EPS = np.finfo(float).eps
SLACK = 30  # the modest constant in the bounds
FLOOR = 10**-10.5  # the relative error that is good enough whatever QR would reach


def problem(seed, log_condition, log_noise, shift=0.0):
    """With a shift, the first column is an intercept and the others sit that far from zero."""
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(rows, K)))[0] for rows in (N, K))
    X = np.sqrt(N) * left * np.logspace(0, -log_condition, K) @ right
    if shift:
        X = np.column_stack([np.ones(N), X[:, 1:] + shift])
    y = X @ rng.normal(size=K) + 10**log_noise * rng.normal(size=N)
    return X * np.append(1, 10 ** rng.uniform(-3, 3, K - 1)), y


def precise(X, y):
    with mpmath.workdps(60):
        A, b = mpmath.matrix(X.tolist()), mpmath.matrix(y.tolist())
        inverse = (A.T * A) ** -1
        coef = inverse * (A.T * b)
        unit_sd = [mpmath.sqrt(inverse[j, j]) for j in range(K)]
        return (
            np.array(list(coef), float),
            float(mpmath.norm(b - A * coef)),
            np.array(unit_sd, float),
        )


def assert_as_good_as_qr(X, y):
    coef, residual, unit_sd = precise(X, y)
    norms = np.linalg.norm(X, axis=0)
    condition, size = np.linalg.cond(X / norms), np.linalg.norm(coef * norms)
    hypothesis.assume(condition < 2e12)
    fit = quietly(bj.ols, X, y)

    allowed = SLACK * EPS * condition * (size + condition * residual) + FLOOR * size
    assert np.linalg.norm((fit.coef - coef) * norms) <= allowed
    rounding = SLACK * EPS * (np.linalg.norm(y) + size)
    if residual > 100 * rounding:  # any closer, and the fit may be called perfect
        assert abs(np.sqrt(fit.rss) - residual) <= rounding + FLOOR * residual
        error = abs(fit.stderr / np.sqrt(fit.s2) / unit_sd - 1).max()
        assert error <= SLACK * EPS * condition + FLOOR


def examples(count):
    # The reducer is the same for every example, so it need not be set up again.
    return hypothesis.settings(
        max_examples=count,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )


SEEDS = st.integers(0, 2**32 - 1)


@examples(100)
@hypothesis.given(SEEDS, st.floats(0, 12), st.floats(-13, 2), st.sampled_from([0, 0, 1, 1e3]))
def test_over_all_conditions_and_fits(seed, log_condition, log_noise, shift):
    assert_as_good_as_qr(*problem(seed, log_condition, log_noise, shift))


@examples(150)
@hypothesis.given(SEEDS, st.floats(0.5, 4), st.floats(-4, 0), st.sampled_from([0, 1, 1e3, 1e6]))
def test_where_a_gram_matrix_starts_to_lose_digits(seed, log_condition, log_noise, shift):
    assert_as_good_as_qr(*problem(seed, log_condition, log_noise, shift))


@examples(30)
@hypothesis.given(SEEDS, st.integers(0, N - 1), st.floats(0, 7))
def test_with_one_row_far_from_the_rest(seed, row, log_distance):
    X, y = problem(seed, 1, 0, shift=1)
    X[row, 1] *= 10**log_distance
    assert_as_good_as_qr(X, y)


@pytest.mark.parametrize("k", [1, 4, 6, 12])
@pytest.mark.slow("portable-12")
def test_a_plain_batch_of_every_sort_against_lapack(k):
    """More problems than one vector's worth, of which some must leave the quick path."""
    rng = np.random.default_rng(k)
    X, y = rng.normal(size=(150, N, k)), rng.normal(size=(150, N))
    X[:100, :, 0], X[50:100, :, 1:] = 1, X[50:100, :, 1:] + 1e4
    X[0, 5, 0], y[1, 3], y[2] = 2, np.nan, X[2].sum(1) + 1e-7 * y[2]
    fit = bj.ols(X, y)
    for i, used in enumerate(~np.isnan(y)):
        coef, (rss,) = np.linalg.lstsq(X[i, used], y[i, used], rcond=0)[:2]
        np.testing.assert_allclose(fit.coef[i], coef, rtol=1e-7)
        np.testing.assert_allclose(fit.rss[i], rss, rtol=1e-6)
