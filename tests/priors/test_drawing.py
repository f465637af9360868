"""Draws from a prior and from its predictive, against SciPy; and calibration from them."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesjax as bj
from tests.support.data import quietly

COUNT = 4000
X = np.column_stack([np.ones(12), np.linspace(1, 4, 12)])
COV = np.array([[1.0, 0.8], [0.8, 2.0]])


def follows(values, truth):
    return stats.kstest(values, truth.cdf).pvalue > 0.001


def test_conjugate():
    prior = bj.Conjugate([1, 2], np.linalg.inv(COV), df=5, scale=np.array([2.0, 20]))
    draws = prior.sample(0, COUNT)
    assert draws.coef.shape == (2, COUNT, 2)
    assert follows(draws.sigma[1] ** 2, stats.invgamma(2.5, scale=2.5 * 400))
    assert follows(draws.coef[0] @ [1, -1], stats.t(5, -1, 2 * 1.4**0.5))


def test_independent_with_bounds_and_a_block_that_cuts_it_off():
    prior = bj.Independent([dist.Laplace(1, 2), dist.HalfNormal(3)], sigma=dist.Normal(1, 1))
    draws = prior.sample(0, COUNT)
    assert follows(draws.coef[:, 0], stats.laplace(1, 2))
    assert follows(draws.coef[:, 1], stats.halfnorm(0, 3))
    assert follows(draws.sigma, stats.truncnorm(-1, np.inf, 1, 1))


def test_responses_under_known_noise_weights_and_an_offset():
    prior, weights = bj.Independent(dist.MultivariateNormal(np.ones(2), COV)), np.arange(12)
    y = bj.prior_predictive(X, prior, bj.Gaussian(6.0), COUNT, weights=weights, offset=10).y
    assert np.isnan(y[:, 0]).all()
    assert follows(y[:, 4], stats.norm(10 + X[4].sum(), (X[4] @ COV @ X[4] + 9) ** 0.5))


def test_weak_takes_its_units_from_the_design():
    draws = bj.prior_predictive(X, family="binomial", num_draws=COUNT, trials=10)
    assert follows(draws.coef @ X.mean(0), stats.norm(0, 2.5))
    assert follows(draws.coef[:, 1], stats.norm(0, 2.5 / X[:, 1].std()))
    assert_allclose(np.mean(draws.y - 10 * special.expit(draws.coef @ X.T)), 0, atol=0.03)


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (lambda: bj.Jeffreys().sample(0, 5, k=2), "improper"),
        (lambda: bj.Weak().sample(0, 5, k=2), "prior_predictive"),
        (lambda: bj.Conjugate(0, 1, 1, 1).sample(0, 5), "k=3"),
        (lambda: bj.prior_predictive(X, bj.Independent(dist.Normal())), "flat on sigma"),
        (lambda: bj.prior_predictive(X, family="poisson"), "units from the responses"),
        (lambda: bj.calibrate(X, bj.Pooled()), "no draws from Pooled"),
        (lambda: bj.calibrate(X, None, "bernoulli", weights=X[:, 1]), "powers"),
    ],
)
def test_a_prior_that_cannot_be_drawn_from_says_why(call, names):
    with pytest.raises(ValueError, match=names):
        call()


def test_calibration_passes_the_exact_route_and_fails_one_that_is_too_narrow():
    prior = bj.Conjugate(0, 0.1, df=6, scale=1)
    good, bad = (
        bj.calibrate(X, prior, method=m, simulations=500) for m in (None, "svi_mean_field")
    )
    assert good.passed and good.terms == ["coef[0]", "coef[1]", "(sigma)", "log likelihood"]
    assert_allclose(good.summary().coverage_90, 0.9, atol=4 * (0.09 / 500) ** 0.5)
    assert not bad.passed and bad.summary().coverage_90[1] < 0.7
    assert len(bj.plot_calibration(bad)) == 4


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    ("prior", "family", "columns"),
    [
        (None, bj.Ordinal([1, 2, 3]), slice(1, 2)),
        (bj.Horseshoe(0.5), "bernoulli", slice(2)),
        (bj.Independent(dist.Normal(0, 0.5)), "negative_binomial", slice(2)),
    ],
)
def test_draws_and_posteriors_are_of_one_model(prior, family, columns):
    assert quietly(bj.calibrate, X[:, columns], prior, family, simulations=500).passed
