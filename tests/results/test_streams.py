"""Rows that arrive one at a time inside `scan`, and problems wider than they are long."""

from operator import attrgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesjax as bj
from bayesjax.engine.keys import seeds
from tests.support import dense
from tests.support.data import B, K, quietly, regressions


def streamed(X, y, prior, step=1, **options):
    def add(post, rows):
        return post.update(*rows, **options), None

    batch = y.shape[:-1]
    pieces = X.reshape(*batch, -1, step, X.shape[-1]), y.reshape(*batch, -1, step)
    start = bj.fit(X[..., :0, :], y[..., :0], prior)
    return jax.lax.scan(add, start, [jnp.moveaxis(a, len(batch), 0) for a in pieces])[0]


@pytest.mark.usefixtures("reducer", "x64")
@pytest.mark.slow("portable", "kernel")
def test_single_rows_give_one_fit_whether_ordinary_missing_surprising_or_broken():
    X, y, _ = regressions(n=45)  # past one fresh solution, and not at another
    y[0, 40], X[1, 38], X[3, 41, 1] = np.nan, 1e6 * X[1, 38], np.inf
    post = jax.jit(lambda X, y: streamed(X, y, dense.prior("conjugate")))(X, y)
    assert_array_equal(post.status, [0, 0, 0, bj.Status.INVALID_DATA])
    whole = quietly(bj.fit, X, y, dense.prior("conjugate"))
    for name in ("coef.mean", "coef.sd", "sigma.mean", "log_evidence", "diagnostics.condition"):
        found, wanted = (attrgetter(name)(p)[:3] for p in (post, whole))
        assert_allclose(found, wanted, rtol=1e-8)
    dense.assert_matches(post[2], dense.conjugate(X[2], y[2], np.ones(45)))


def test_the_gradient_through_single_rows_is_that_of_one_fit(x64):
    X, y, _ = regressions(batch=(), n=6)

    def score(fit, precision, X):
        post = fit(X, y, bj.Conjugate(0, precision, 3, 1))
        return post.log_evidence + post.coef.mean.sum() + post.coef.sd.sum()

    slopes = jax.jit(jax.grad(score, (1, 2)), static_argnums=0)
    for found, wanted in zip(slopes(streamed, 2.0, X), slopes(bj.fit, 2.0, X), strict=True):
        assert_allclose(found, wanted, rtol=1e-8)


@pytest.mark.parametrize(
    ("prior", "step", "discount"),
    [(None, 1, 1), (bj.Conjugate(0, 1e-8, 1, 1), 1, 1), (None, 5, 1), (None, 1, 1 - 2**-12)],
    ids=["flat", "proper", "five rows", "discounted"],
)
def test_a_float32_stream_does_not_drift(prior, step, discount):
    rng, n = np.random.default_rng(0), 20_000
    X = np.column_stack([np.ones(n), rng.normal(size=n)]).astype("f4")
    y = (X @ [1000, 2] + rng.normal(size=n)).astype("f4")
    post = jax.jit(lambda X, y: streamed(X, y, prior, step, discount=discount))(X, y)
    w = discount ** np.arange(n, dtype=float)[::-1]
    coef, (rss,) = np.linalg.lstsq(X * w[:, None] ** 0.5, y * w**0.5)[:2]
    assert post.ok
    # The intercept's last digit is a hundredth of its sd.
    assert_allclose((post.coef.mean - coef) / post.coef.sd, 0, atol=0.05)
    assert_allclose(post.sigma.mean, (rss / w.sum()) ** 0.5, rtol=1e-3)


@pytest.mark.parametrize("df", [1e6, 1e10, 1e30])
def test_the_evidence_in_float32_with_the_noise_all_but_known(df):
    X, y, _ = regressions(batch=(), n=30)
    wanted = stats.multivariate_normal(np.zeros(30), np.eye(30) + X @ X.T).logpdf(y)
    post = bj.fit(jnp.asarray(X), y, bj.Conjugate(0, 1, df, 1))
    assert_allclose(post.log_evidence, wanted, atol=1e-3)


def test_a_wide_problem_s_evidence_and_its_gradient(x64):
    rng, n, k = np.random.default_rng(0), 4, 9
    X, y = rng.normal(size=(B, 1, n, k)), rng.normal(size=(B, 2, n))
    w, mean, precision = rng.uniform(0.5, 2, (B, 1, n)), rng.normal(size=k), rng.uniform(1, 2, k)
    y[0, 1, 2], X[1, 0, 1, 3], y[2, 0, 0] = np.nan, np.nan, np.inf

    def total(precision, X, y):
        post = bj.fit(X, y, bj.Conjugate.diagonal(mean, precision, 3, 1.5), weights=w)
        return jnp.where(post.ok, post.log_evidence, 0).sum(), post.status

    def expected(precision, X, y):
        found = 0
        for i, j in np.argwhere(~np.isinf(y).any(-1)):
            used = np.isfinite(y[i, j] + X[i, 0].sum(1))
            rows = X[i, 0, used], y[i, j, used], w[i, 0, used]
            found += dense.log_evidence(*rows, mean, np.diag(precision), 3, 1.5)
        return found

    point = precision, X, y
    (value, status), slopes = jax.jit(jax.value_and_grad(total, (0, 1, 2), has_aux=True))(*point)
    assert_array_equal(status.ravel(), bj.Status.INVALID_DATA * (np.arange(8) == 4))
    assert_allclose(value, expected(*point))
    for at, slope in enumerate(slopes):
        nudge = 1e-6 * rng.normal(size=slope.shape)
        up, down = (expected(*point[:at], point[at] + s * nudge, *point[at + 1 :]) for s in (1, -1))
        assert_allclose(np.sum(slope * nudge), (up - down) / 2, rtol=1e-5)


@pytest.mark.parametrize("shape", [0.3, 2.0, 5e4])
def test_gamma_draws(shape):
    draws = jax.jit(lambda a: seeds(0, ()).gamma(a, 20_000))(jnp.float32(shape))
    assert stats.kstest(np.asarray(draws, float), stats.gamma(shape).cdf).pvalue > 1e-3


def test_a_column_too_large_or_small_to_square_is_right_or_flagged():
    X, y, _ = regressions()
    plain = bj.fit(X, y).coef.sd
    for scale in 10.0 ** np.array([-160, -153, -140, 140, 150, 153, 160]):
        for units in (np.array([1, scale, 1, 1]), np.array([1, 1, 1, scale])):
            post = quietly(bj.fit, X * units[:K], y * units[K])
            sd = post.coef.sd[post.ok] * units[:K] / units[K]
            assert_allclose(sd, plain[post.ok], rtol=1e-9)
            assert post.ok.all() or abs(np.log10(scale)) > 140


def test_masked_values_are_left_out_wherever_they_are_nested():
    X, y, _ = regressions()
    y[:, 3] = -9999
    masked, wanted = np.ma.masked_equal(y, -9999), bj.fit(X, np.where(y == -9999, np.nan, y))
    for given in (list(masked), tuple(map(list, masked))):
        assert_array_equal(bj.fit(X, given).coef.mean, wanted.coef.mean)
