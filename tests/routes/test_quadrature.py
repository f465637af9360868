"""The exact route under `Independent`, against closed forms, dense algebra and known moments."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesjax as bj
from benchmarks import reference as problems
from tests.support.data import K, flagged, regressions

X, Y, W = regressions()
NEW = X[0, :5]


def normal_prior(loc=0.5, scale=0.8, noise=2.0):
    return bj.Independent(dist.Normal(loc, scale), dist.HalfNormal(noise))


def on_a_grid(X, y, w, loc, scale, noise):
    """The log evidence, and the means and sds of the coefficients and sigma, by dense algebra."""
    x = np.linspace(-9, 7, 6001)
    variance = np.exp(2 * x)[:, None, None]
    cov = scale**2 * X @ X.T + variance * np.diag(1 / w)
    gap = y - loc * X.sum(1)
    solved = np.linalg.solve(cov, gap)
    density = -(solved @ gap + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2
    density += noise.logpdf(np.exp(x)) + x
    mass = np.exp(density - density.max())
    weights = mass / mass.sum()
    spread = np.linalg.inv(np.eye(X.shape[1]) / scale**2 + X.T * w @ X / variance)
    means = np.column_stack([loc + scale**2 * solved @ X, np.exp(x)])
    mean = weights @ means
    within = np.append(weights @ np.diagonal(spread, axis1=1, axis2=2), 0)
    evidence = density.max() + np.log(mass.sum() * (x[1] - x[0]))
    return evidence, mean, np.sqrt(within + weights @ (means - mean) ** 2)


def moments(post):
    return [np.append(getattr(post.coef, m), getattr(post.sigma, m)) for m in ("mean", "sd")]


def test_moments_and_evidence_from_one_row_to_a_conflict_with_two_modes():
    y, w = Y.copy(), W.copy()
    w[1, 1:] = 0
    y[2] = X[2] @ [9.0, 0.5, 0.5] + 0.3 * np.cos(np.arange(12))
    post = bj.fit(X, y, normal_prior(noise=5.0), weights=w)
    assert post.method == bj.Exact()
    for i, used in enumerate(w > 0):
        truth = on_a_grid(X[i, used], y[i, used], w[i, used], 0.5, 0.8, stats.halfnorm(scale=5))
        tolerance = 1e-3 if i == 1 else 1e-6  # the grid stops short of one row's long tail
        assert_allclose(post.log_evidence[i], truth[0], atol=tolerance)
        assert_allclose(moments(post[i]), truth[1:], rtol=tolerance)


@pytest.mark.slow
def test_flat_priors_give_the_known_student_t():
    post, classical = bj.fit(X, Y, bj.Independent(None), weights=W), bj.ols(X, Y, W)
    df = 12 - K - 1  # flat on sigma, not on its log
    coef = stats.t(df, classical.coef, classical.stderr * np.sqrt((df + 1) / df))
    variance = stats.invgamma(df / 2, scale=classical.rss / 2)
    assert_allclose(post.coef.sd, coef.std(), rtol=1e-7)
    assert_allclose(post.coef.interval(), coef.interval(0.95), rtol=1e-6)
    assert_allclose(post.sigma.interval(), np.sqrt(variance.interval(0.95)), rtol=1e-6)
    inverse = np.linalg.inv(X.mT * W[:, None] @ X)
    assert_allclose(post.coef.cov, inverse * variance.mean()[:, None, None], rtol=1e-6)

    new, leverage = post.predict(NEW), np.einsum("mi,bij,mj->bm", NEW, inverse, NEW)
    width = np.sqrt(classical.rss[:, None] / df * (1 + leverage))
    response = stats.t(df, classical.coef @ NEW.T, width)
    assert_allclose(new.aleatoric_var + new.epistemic_var, response.var(), rtol=1e-7)
    assert_allclose(new.interval(), response.interval(0.95), rtol=1e-6)
    assert_allclose(new.log_prob(Y[0, :5]), response.logpdf(Y[0, :5]), rtol=1e-7)
    draws = post.sample(0, 2000)
    assert stats.kstest(draws.sigma[0] ** 2, lambda v: variance.cdf(v[:, None])[:, 0]).pvalue > 1e-3
    assert stats.kstest(coef.cdf(draws.coef.swapaxes(0, 1))[:, 0, 1], "uniform").pvalue > 1e-3
    with pytest.raises(ValueError, match="improper"):
        _ = post.log_evidence


def test_improper_posteriors_are_flagged_and_missing_moments_are_infinite():
    w, y, design = W.copy(), Y.copy(), X.copy()
    w[0, K + 1 :], w[1, K + 3 :], y[2], design[3, :, 2] = 0, 0, X[2] @ [1.0, 2, 3], 0
    post = flagged(bj.fit, design, y, bj.Independent(None), weights=w)
    statuses = ["too_few_rows", "ok", "no_mode", "not_identified"]
    assert [bj.Status(code).label for code in post.status] == statuses
    assert_array_equal(post.coef.sd[1], np.inf)
    assert_allclose(post.coef.mean[3], [*bj.ols(X[3, :, :2], Y[3], W[3]).coef, np.nan])


def test_a_bounded_prior_on_sigma_cuts_the_posterior_off():
    post = bj.fit(X, Y, bj.Independent(None, dist.Uniform(0.0, 1.0)), weights=W)
    variance = stats.invgamma((12 - K - 1) / 2, scale=bj.ols(X, Y, W).rss[0] / 2)
    assert_allclose(post.sigma.mean[0], variance.expect(np.sqrt, ub=1, conditional=True), 1e-7)


def test_updating_equals_one_fit():
    first = bj.fit(X, Y, normal_prior(), weights=W * (np.arange(12) < 2))
    post = first.update(X, Y, weights=W * (np.arange(12) >= 2))
    assert_allclose(moments(post), moments(bj.fit(X, Y, normal_prior(), weights=W)), rtol=1e-7)


def test_gradients_hold_with_fewer_rows_than_columns(x64):
    def total(scale):
        post = bj.fit(X[0, :2], Y[0, :2], normal_prior(scale=scale))
        return post.log_evidence + post.coef.sd.sum() + post.coef.mean[1]

    def expected(scale):
        found = on_a_grid(X[0, :2], Y[0, :2], np.ones(2), 0.5, scale, stats.halfnorm(scale=2))
        return found[0] + found[2][:K].sum() + found[1][1]

    slope = (expected(0.801) - expected(0.799)) / 0.002
    assert_allclose(jax.jit(jax.grad(total))(jnp.array(0.8)), slope, rtol=1e-3)


def test_posteriordb_moments(reference):
    name = "kilpisjarvi_mod-kilpisjarvi"  # its intercept and slope correlate at -0.99999
    problem = problems.posteriordb(reference, name)
    certified = json.loads((reference / "posteriordb" / f"{name}.json").read_text())["quadrature"]
    expected = [[each[m] for each in certified["moments"].values()] for m in ("mean", "sd")]
    assert_allclose(moments(bj.fit(problem.X, problem.y, **problem.model)), expected, rtol=1e-5)
