"""Hard cases with known answers, and the samplers' settings."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import bayesjax as bj
from tests.support import dense
from tests.support.data import D_X, D_Y, flagged, quietly, regressions

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def separated():
    """Classes that a line separates, wholly or but for a tie; one class; and classes that mix."""
    x = np.array([[0.0, 1, 2, 3, 4, 5], [0, 1, 2, 2, 4, 5], [0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5]])
    y = np.array([[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 0, 0], [0, 1, 0, 1, 0, 1]])
    return np.stack([np.ones_like(x), x], axis=-1), y


def test_separated_classes_are_finite_under_the_default_prior():
    X, y = separated()
    post = bj.fit(X, y, family="bernoulli")
    assert post.method == bj.Auto()
    assert post.ok.all()

    level, slope = np.meshgrid(*[np.linspace(-12, 12, 201)] * 2)  # in the prior's own units
    x = X[0, :, 1]
    eta = level[..., None] + slope[..., None] * (x - x.mean()) / x.std()
    log_likelihood = special.log_expit(np.where(y[0], eta, -eta)).sum(axis=-1)
    mass = special.softmax(log_likelihood - (level**2 + slope**2) / (2 * 2.5**2))
    error = 4 * post.coef.sd[0, 1] / np.sqrt(post.diagnostics.ess_bulk[0, 1])
    assert_allclose(post.coef.mean[0, 1], (mass * slope).sum() / x.std(), atol=error)


def test_separated_classes_are_flagged_under_a_flat_prior():
    post = flagged(bj.fit, *separated(), bj.Independent(None), "bernoulli", bj.Laplace())
    assert_array_equal(post.status[:3], bj.Status.NO_MODE)
    assert_array_equal(np.isnan(post.coef.mean).all(axis=1), [True, True, True, False])


@pytest.mark.slow
def test_thirty_million_successes_in_a_hundred_million_trials():
    post = bj.fit([[1.0]], [30_000_000], family="binomial", trials=[100_000_000])
    proportion, sd = special.expit(post.draws.coef), 4.58258e-5
    error = 4 / np.sqrt(post.diagnostics.ess_tail.min())
    assert post.ok
    assert_allclose(proportion.mean(), 0.3, atol=error * sd, rtol=0)
    assert_allclose(proportion.std(), sd, rtol=error / np.sqrt(2))


@pytest.mark.parametrize("method", [bj.MCMC(), bj.NUTS(), bj.Laplace()], ids=lambda m: repr(m)[:4])
@pytest.mark.slow("NUTS")
def test_six_points_far_from_the_origin(method):
    X = np.stack([D_X, D_X + np.array([0, 2000])])
    post = quietly(
        bj.fit, X, D_Y, method=method, key=jax.random.wrap_key_data(np.ones((2, 2), "u4"))
    )
    slope = post.coef.quantile(LEVELS)[..., 1]
    if method == bj.Laplace():  # a Normal cannot be a t with 4 degrees of freedom
        assert_allclose(slope[:, 1], slope[:, 0], rtol=1e-7)
        assert_array_equal(post.status, bj.Status.POOR_APPROXIMATION)
        return
    exact = dense.jeffreys(D_X, D_Y, np.ones(6)).linear(np.array([[0, 1.0]]))
    ess = np.minimum(post.diagnostics.ess_bulk, post.diagnostics.ess_tail)[:, 1]
    error = 4 * np.sqrt(np.outer(LEVELS * (1 - LEVELS), 1 / ess))
    assert (abs(exact.cdf(slope) - LEVELS[:, None]) < error).all()
    assert post.ok.all() or method != bj.MCMC()  # only MCMC tries again after a divergence


def heavy_and_light():
    """One problem with too few rows for a first attempt, beside one with enough."""
    X, y, w = regressions(batch=(2,), n=400)
    w[0, 1:] = 0
    return {"X": X, "y": y, "weights": w, "prior": dense.prior("conjugate"), "key": 0}


def test_only_the_problems_that_fail_are_tried_again():
    first = flagged(bj.fit, **heavy_and_light(), method=bj.MCMC(max_attempts=1))
    post = bj.fit(**heavy_and_light(), method=bj.MCMC())
    assert_array_equal(first.ok, [False, True])
    assert post.ok.all()
    assert_array_equal(post.diagnostics.attempts > 1, [True, False])
    assert post.draws.coef.shape == first.draws.coef.shape == (2, 4, 500, 3)
    assert_array_equal(post.draws.coef[1], first.draws.coef[1])


@pytest.mark.slow
def test_retry_finishes_what_a_traced_call_began(x64):
    call = heavy_and_light()
    X, y, weights = call.pop("X"), call.pop("y"), call.pop("weights")
    first = jax.jit(lambda y: bj.fit(X, y, weights=weights, method=bj.MCMC(), **call))(y)
    post = first.retry(X, y, weights=weights)
    assert_array_equal([first.ok, post.ok], [[False, True], [True, True]])
    assert_array_equal(post.draws.coef[1], first.draws.coef[1])


@pytest.mark.parametrize("keep", [0, 50])
def test_thinning_leaves_the_summaries_of_all_the_draws(keep):
    full, thin = (bj.fit(**heavy_and_light(), method=bj.MCMC(keep=n)) for n in (None, keep))
    assert sum(map(np.size, jax.tree.leaves(thin))) < sum(map(np.size, jax.tree.leaves(full))) / 4
    assert_allclose(thin.coef.mean, full.draws.coef.mean(axis=(1, 2)))
    assert_allclose(thin.coef.sd, full.draws.coef.std(axis=(1, 2), ddof=1))
    assert_allclose(thin.coef.cov, full.coef.cov)
    assert_allclose(thin.coef.interval(), np.quantile(full.draws.coef, [0.025, 0.975], axis=(1, 2)))
    assert_array_equal(thin.diagnostics.rhat, full.diagnostics.rhat)
    if keep:
        assert thin.draws.coef.shape == (2, 4, keep, 3)
    else:
        with pytest.raises(ValueError, match="keep"):
            thin.sample(0, 5)


def test_draws_that_cannot_fit_in_memory_are_refused_before_starting(compilations):
    X, y, _ = regressions(batch=())
    with pytest.raises(ValueError, match="keep="):
        bj.fit(X, np.broadcast_to(y, (100_000, len(y))), method=bj.NUTS(num_draws=10_000_000))
    assert compilations == []


@pytest.mark.parametrize("sampler", [bj.HMC, bj.NUTS, bj.MCMC])
@pytest.mark.parametrize(
    "setting", [{"num_chains": 0}, {"num_draws": 0}, {"num_warmup": -1}, {"keep": 10**6}], ids=str
)
def test_a_bad_setting_is_refused_by_name(sampler, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        sampler(**setting)
