"""The guides against the exact posterior and evidence."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from tests.support import dense
from tests.support.data import D_X, D_Y, flagged, quietly, regressions

X, Y, W = regressions(n=400)
X[..., 2] += 2 * X[..., 1]  # correlated, so that a mean-field guide is far too narrow
MODEL = {"prior": dense.prior("conjugate"), "weights": W}


@pytest.fixture(scope="module")
def exact():
    return bj.fit(X, Y, **MODEL)


@pytest.mark.parametrize(
    "method",
    [bj.SVI(guide="low_rank"), bj.SVI(init_shift=2, init_scale=1 / 3, optimizer=optax.sgd(0.1))],
    ids=["low rank", "poor start and own optimiser"],
)
def test_the_guide_finds_the_posterior_and_its_elbo_is_just_below_the_evidence(method, exact):
    post = bj.fit(X, Y, method=method, **MODEL)
    assert_allclose((post.coef.mean - exact.coef.mean) / exact.coef.sd, 0, atol=0.1)
    assert_allclose(post.coef.sd, exact.coef.sd, rtol=0.1)
    gap = exact.log_evidence - post.diagnostics.elbo
    assert np.all((gap > -4 * post.diagnostics.elbo_se) & (gap < 0.1))
    assert post.diagnostics.converged.all()


def test_mean_field_has_the_conditional_variances_and_is_flagged(exact):
    post = flagged(bj.fit, X, Y, method=bj.SVI(guide="mean_field"), **MODEL)
    params = exact.params
    diagonal = np.diagonal(params.precision, axis1=1, axis2=2)
    assert_allclose(post.coef.sd**2, params.scale[:, None] ** 2 / diagonal, rtol=0.05)
    assert_allclose(post.coef.cov * (1 - np.eye(3)[None]), 0, atol=1e-15)
    assert_array_equal(post.status, bj.Status.POOR_APPROXIMATION)
    assert_allclose(post.diagnostics.sd_ratio[:, :3], post.coef.sd / exact.coef.sd, rtol=0.05)
    # What the guide gives up is the correlation's share of the entropy.
    lost = (np.log(diagonal).sum(1) - np.linalg.slogdet(params.precision)[1]) / 2
    gap = exact.log_evidence - post.diagnostics.elbo
    assert np.all(abs(gap - lost) < 4 * post.diagnostics.elbo_se + 0.02)


def test_too_few_steps_are_flagged():
    post = flagged(bj.fit, X, Y, method=bj.SVI(num_steps=4, init_shift=2), **MODEL)
    assert_array_equal(post.status, bj.Status.NOT_CONVERGED)


@pytest.mark.parametrize("method", [bj.SVI(), bj.SVGD()], ids=["SVI", "SVGD"])
@pytest.mark.slow("SVGD")
def test_six_points_give_the_same_slope_far_from_the_origin_and_are_flagged(method):
    both = np.stack([D_X, D_X + np.array([0, 2000])])
    post = quietly(bj.fit, both, D_Y, method=method, key=np.array([3, 3]))
    slope = post.coef.quantile([0.05, 0.5, 0.95])[..., 1]
    assert_allclose(slope[:, 1], slope[:, 0], rtol=1e-5)
    assert not post.ok.any()  # neither can be a t with 4 degrees of freedom


@pytest.mark.parametrize(
    "setting", [{"guide": "diagonal"}, {"rank": 2}, {"num_steps": 0}, {"init_scale": -1}], ids=str
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        bj.SVI(**setting)
