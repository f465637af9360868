"""The exact route against dense algebra, numerical integration and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayesjax as bj
from tests.support import dense
from tests.support.data import D_X, D_Y, B, N, regressions

pytestmark = pytest.mark.filterwarnings("error::bayesjax.StatusWarning")


@pytest.mark.usefixtures("reducer")
@pytest.mark.parametrize("name", dense.SOLVERS)
def test_weighted_fit_with_an_offset_matches_dense_algebra(name):
    X, y, w = regressions()
    offset = np.cos(y)
    post = bj.fit(X, y, dense.prior(name), weights=w, offset=offset)
    assert_array_equal(post.n, N)
    assert_array_equal(post.status, bj.Status.OK)
    for i in range(B):
        expected = dense.SOLVERS[name](X[i], y[i] - offset[i], w[i])
        dense.assert_matches(post[i], expected)
        assert_allclose(post.params.mean[i], expected.mean, rtol=1e-9)
        assert_allclose(post.params.precision[i], expected.precision, rtol=1e-9)


@pytest.mark.usefixtures("reducer")
@pytest.mark.parametrize("name", dense.SOLVERS)
def test_rows_with_a_nan_or_no_weight_are_left_out(name):
    X, y, w = regressions()
    offset = np.zeros_like(y)
    X[:, 0, 1] = y[:, 3] = w[:, 4] = offset[:, 5] = np.nan
    w[:, 7], X[:, 7], y[:, 7] = 0.0, np.inf, 1e300  # padding may hold anything
    kept = np.setdiff1d(np.arange(N), [0, 3, 4, 5, 7])
    post = bj.fit(X, y, dense.prior(name), weights=w, offset=offset)
    assert_array_equal(post.n, len(kept))
    for i in range(B):
        dense.assert_matches(post[i], dense.SOLVERS[name](X[i, kept], y[i, kept], w[i, kept]))


@pytest.mark.usefixtures("reducer")
def test_evidence_is_the_joint_density_of_the_responses():
    X, y, w = regressions()
    post = bj.fit(X, y, dense.prior("conjugate"), weights=w)
    assert_allclose(post.log_evidence, list(map(dense.log_evidence, X, y, w)), rtol=1e-10)


def test_evidence_and_moments_agree_with_numerical_integration():
    mean, precision, df, scale = np.array([1.0, 0.5]), np.array([[2, 0.3], [0.3, 1]]), 9.0, 1.2
    w = np.array([1, 2, 0.5, 1, 3, 1])
    axes = np.linspace(-7, 9, 161), np.linspace(-2.5, 4, 161), np.linspace(-2.5, 4.5, 71)
    a, b, psi = np.meshgrid(*axes, indexing="ij", sparse=True)
    sigma = np.exp(psi / 2)
    root = np.linalg.cholesky(precision)
    log_joint = stats.invgamma(df / 2, scale=df * scale**2 / 2).logpdf(sigma**2) + psi
    for column in root.T:  # root' (beta - mean) has independent parts of sd sigma
        part = column[0] * (a - mean[0]) + column[1] * (b - mean[1])
        log_joint = log_joint + stats.norm.logpdf(part, 0, sigma)
    log_joint += np.log(np.linalg.det(root))
    for x, y, weight in zip(D_X[:, 1], D_Y, w, strict=True):
        log_joint += stats.norm.logpdf(y, a + b * x, sigma / np.sqrt(weight))
    mass = special.softmax(log_joint)
    cell = np.prod([axis[1] - axis[0] for axis in axes])

    post = bj.fit(D_X, D_Y, bj.Conjugate(mean, precision, df, scale), weights=w)
    assert_allclose(post.log_evidence, special.logsumexp(log_joint) + np.log(cell), atol=1e-6)
    means = np.array([(mass * value).sum() for value in (a, b, sigma)])
    sds = np.sqrt(np.array([(mass * value**2).sum() for value in (a, b, sigma)]) - means**2)
    assert_allclose([*post.coef.mean, post.sigma.mean], means, rtol=1e-5)
    assert_allclose([*post.coef.sd, post.sigma.sd], sds, rtol=1e-4)


def test_intervals_cover_data_simulated_from_the_prior_at_their_rate():
    problems, n = 20_000, 5
    rng = np.random.default_rng(1)
    X, _, w = regressions(batch=(problems,), n=n + 1)
    sigma = dense.SCALE * np.sqrt(dense.DF / rng.chisquare(dense.DF, (problems, 1)))
    spread = rng.multivariate_normal(np.zeros(3), np.linalg.inv(dense.PRECISION), problems)
    coef = dense.MEAN + sigma * spread
    centre = np.einsum("pnk,pk->pn", X, coef)
    y = rng.normal(centre, sigma / np.sqrt(w))

    post = bj.fit(X[:, :n], y[:, :n], dense.prior("conjugate"), weights=w[:, :n])
    new = post.predict(X[:, n:], weights=w[:, n:])
    for level in (0.5, 0.9, 0.95):
        for (lower, upper), truth in [
            (post.coef.interval(level), coef),
            (post.sigma.interval(level), sigma[:, 0]),
            (new.interval(level), y[:, n:]),
            (new.mean_interval(level), centre[:, n:]),
        ]:
            covered = np.mean((lower < truth) & (truth < upper), axis=0)
            assert_allclose(covered, level, atol=4 * np.sqrt(level * (1 - level) / problems))


@pytest.mark.usefixtures("reducer")
@pytest.mark.parametrize(("n", "k"), [(N, 1), (60, 17), (560, 500)])
@pytest.mark.slow("portable-60")
def test_any_number_of_columns(n, k):
    X, y, _ = regressions(batch=(2,), n=n, k=k)
    post = bj.fit(X, y)
    expected = dense.jeffreys(X[1], y[1], np.ones(n))
    assert_allclose(post.coef.mean[1], expected.mean, atol=1e-8)
    assert_allclose(post.coef.sd[1], expected.linear(np.eye(k)).std(), rtol=1e-8)


@pytest.mark.usefixtures("reducer")
@pytest.mark.parametrize("unit", [1e-100, 1e-9, 1e9, 1e100])
def test_units_of_a_column_or_of_the_response_only_scale_the_answer(unit):
    X, y, _ = regressions()
    units = np.array([1, unit, 1 / unit])
    base, columns, response = bj.fit(X, y), bj.fit(X * units, y), bj.fit(X, y * unit)
    for moment in ("mean", "sd"):
        expected = getattr(base.coef, moment)
        assert_allclose(getattr(columns.coef, moment) * units, expected, rtol=1e-10)
        assert_allclose(getattr(response.coef, moment) / unit, expected, rtol=1e-10)
