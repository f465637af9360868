"""Leading axes broadcast, and neither a batch's size nor its tiles change a problem's answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from tests.support import dense
from tests.support.data import K, N, flagged, regressions

pytestmark = pytest.mark.usefixtures("reducer")


def test_designs_responses_weights_and_priors_each_on_their_own_axis():
    X = regressions(batch=(2, 1, 1))[0]
    y = regressions(seed=1, batch=(3, 1))[1]
    w = regressions(seed=2, batch=(2,))[2]
    df = np.array([1.0, 9.0]).reshape(2, 1, 1, 1)
    post = bj.fit(X, y, bj.Conjugate(dense.MEAN, dense.PRECISION, df, dense.SCALE), weights=w)
    assert post.coef.cov.shape == (2, 2, 3, 2, K, K)
    assert post.n.shape == post.status.shape == post.log_evidence.shape == (2, 2, 3, 2)
    for p, i, j, m in np.ndindex(2, 2, 3, 2):
        expected = dense.conjugate(X[i, 0, 0], y[j, 0], w[m], df=df.flat[p])
        dense.assert_matches(post[p, i, j, m], expected)


@pytest.mark.parametrize("name", dense.SOLVERS)
@pytest.mark.slow("portable")
def test_one_design_with_many_responses_some_of_them_faulty(name):
    X, _, w = regressions(batch=())
    y = regressions(seed=1)[1]
    y[1, 0], y[2, 0] = np.nan, np.inf
    post = flagged(bj.fit, X, y, dense.prior(name), weights=w)
    assert_array_equal(post.ok, [True, True, False, True])
    dense.assert_matches(post[1], dense.SOLVERS[name](X[1:], y[1, 1:], w[1:]))
    dense.assert_matches(post[3], dense.SOLVERS[name](X, y[3], w))


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.slow("portable")
def test_thousands_of_responses_on_one_design_against_lapack(repeated):
    X, y = regressions(batch=())[0], regressions(batch=(20_000,))[1]
    y[7] *= 1e200
    post = flagged(bj.fit, np.column_stack([X, X[:, -1]]) if repeated else X, y)
    expected, rss = np.linalg.lstsq(X, np.delete(y, 7, axis=0).T)[:2]
    assert post.status[7] == bj.Status.INVALID_DATA
    assert_array_equal(np.delete(post.status, 7), bj.Status.NOT_IDENTIFIED * repeated)
    kept = X.shape[1] - repeated
    assert_allclose(np.delete(post.coef.mean, 7, 0)[:, :kept], expected.T[:, :kept], atol=1e-9)
    assert_allclose(np.delete(post.params.scale, 7) ** 2, rss / (N - X.shape[1]))


@pytest.mark.slow("portable")
def test_one_design_keeps_the_residual_of_a_close_fit():
    X, noise, _w = regressions(batch=())
    y = 1e4 * X.sum(axis=1) + np.array([[1.0], [1e-2], [1e-4], [1e-5]]) * noise
    scale = dense.jeffreys(X, noise, np.ones(N)).scale
    assert_allclose(bj.fit(X, y).params.scale / scale, [1.0, 1e-2, 1e-4, 1e-5], rtol=1e-5)


@pytest.mark.slow("portable")
def test_a_batch_of_many_tiles_keeps_its_order():
    X, y, _ = regressions(batch=(30_011,))
    expected = np.linalg.solve(X.mT @ X, X.mT @ y[..., None])[..., 0]
    assert_allclose(bj.fit(X, y).coef.mean, expected, atol=1e-9)


@pytest.mark.slow("portable")
def test_a_problem_of_many_rows():
    X, y, w = regressions(batch=(), n=200_003)
    dense.assert_matches(bj.fit(X, y, weights=w), dense.jeffreys(X, y, w))


def test_a_batch_of_no_problems():
    post = bj.fit(np.empty((0, N, K)), np.empty((0, N)))
    assert post.coef.mean.shape == post.coef.interval()[0].shape == (0, K)


@pytest.mark.parametrize(
    "index",
    [-1, np.s_[::-1], np.s_[:, 1], np.s_[..., 0], np.s_[[1, 1, 0]], np.eye(2, dtype=bool)],
    ids=str,
)
@pytest.mark.slow("portable")
def test_indexing_picks_problems_as_numpy_would(index):
    X, y, _ = regressions(batch=(2, 2))
    post = bj.fit(X, y, bj.Conjugate(0, 1, np.array([1.0, 5.0]), 1))
    picked = np.arange(4).reshape(2, 2)[index]
    assert_allclose(post[index].coef.sd, post.coef.sd.reshape(4, K)[picked], rtol=1e-12)
    assert_allclose(post[index].log_evidence, post.log_evidence.ravel()[picked], rtol=1e-12)
