"""`update` on a Laplace posterior."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit

import bayesjax as bj
from tests.support.data import B, K, flagged, quietly, regressions

X, Y, _ = regressions(n=400)
CLICKS = (np.random.default_rng(1).random(Y.shape) < expit(X @ [-0.5, 0.7, 0.3])).astype(float)
WIDTH = 1.5


def fit(rows, X=X, y=CLICKS, family="bernoulli"):
    prior = bj.Independent(dist.Normal(0, WIDTH))
    return quietly(bj.fit, X[:, rows], y[:, rows], prior, family, bj.Laplace())


def laplace(x, y, mean, precision):
    """By SciPy, for one problem."""

    def curvature(b):
        return precision + x.T * (expit(x @ b) * expit(-x @ b)) @ x

    def slope(b):
        return precision @ (b - mean) - (y - expit(x @ b)) @ x

    mode = optimize.root(slope, mean, jac=curvature, tol=1e-13).x
    return mode, curvature(mode)


@pytest.mark.parametrize("discount", [1.0, 0.4])
def test_the_posterior_is_the_next_prior_and_the_first_prior_keeps_its_weight(discount):
    first = np.eye(K) / WIDTH**2
    mean, precision = laplace(X[1, :200], CLICKS[1, :200], np.zeros(K), first)
    kept = discount * precision + (1 - discount) * first
    centre = np.linalg.solve(kept, discount * precision @ mean)
    mean, precision = laplace(X[1, 200:], CLICKS[1, 200:], centre, kept)
    post = fit(slice(200)).update(X[:, 200:], CLICKS[:, 200:], discount=discount)
    assert post.ok.all() and (post.n == 400).all()
    assert_allclose(post.coef.mean[1], mean, rtol=1e-6)
    assert_allclose(post.coef.cov[1], np.linalg.inv(precision), rtol=1e-6)


@pytest.mark.slow
def test_a_scan_of_single_rows_ends_near_one_fit():
    def step(post, row):
        return post.update(row[0][:, None], row[1][:, None], discount=1.0), None

    @jax.jit
    def stream(X, y):
        rows = X[:, 50:].swapaxes(0, 1), y[:, 50:].T
        return jax.lax.scan(step, fit(slice(50), X, y), rows)[0]

    post, whole = stream(jnp.asarray(X), jnp.asarray(CLICKS)), fit(slice(None))
    assert post.coef.mean.dtype == jnp.float32
    error = (np.asarray(post.coef.mean) - whole.coef.mean) / whole.coef.sd
    assert_allclose(error, 0, atol=0.3)
    # The stream knows how far it has strayed from the true posterior, as one fit does.
    assert_allclose(post.diagnostics.mean_error, error + whole.diagnostics.mean_error, atol=0.1)
    assert_allclose(post.coef.sd, whole.coef.sd, rtol=0.1)


@pytest.mark.slow
def test_a_family_with_a_second_parameter_carries_it_on():
    first, whole = (fit(rows, y=Y, family="student_t") for rows in (slice(200), slice(None)))
    post = first.update(X[:, 200:], Y[:, 200:])
    for found, expected in ((post.coef, whole.coef), (post.sigma, whole.sigma)):
        assert_allclose((found.mean - expected.mean) / expected.sd, 0, atol=0.2)
        assert_allclose(found.sd, expected.sd, rtol=0.1)


def test_a_bad_row_spoils_its_own_problem_for_good_and_no_other():
    spoilt, first = CLICKS[:, 200:].copy(), fit(slice(200))
    spoilt[2, 0] = 7
    post = flagged(first.update, X[:, 200:], spoilt)
    later = flagged(post.update, X[:, 200:], CLICKS[:, 200:])
    assert later.usable.tolist() == [i != 2 for i in range(B)]
    assert_allclose(post.coef.mean[0], first.update(X[:, 200:], CLICKS[:, 200:]).coef.mean[0])
