"""`Gaussian(sigma=...)` and joint Normal priors, against dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesjax as bj
from tests.support import dense
from tests.support.data import B, K, flagged, regressions

X, Y, W = regressions(n=30)
SIGMA = np.array([0.5, 1.0, 2.0, 1.5])
COV = np.linalg.inv(dense.PRECISION)
SCALES = np.array([2.0, 0.5, 1.0])
PRIORS = {
    "flat": (lambda: None, np.zeros((K, K))),
    "diagonal": (lambda: bj.Independent(dist.Normal(dense.MEAN, SCALES)), np.diag(SCALES**-2)),
    "joint": (lambda: bj.Independent(dist.MultivariateNormal(dense.MEAN, COV)), dense.PRECISION),
}


def fit(name="joint", rows=slice(None), **options):
    family = bj.Gaussian(sigma=SIGMA)
    return bj.fit(X[:, rows], Y[:, rows], PRIORS[name][0](), family, weights=W[:, rows], **options)


def truth(i, name="joint", rows=slice(None)):
    x, y, w, prior = X[i, rows], Y[i, rows], W[i, rows] / SIGMA[i] ** 2, PRIORS[name][1]
    cov = np.linalg.inv(prior + x.T * w @ x)
    return cov @ (prior @ dense.MEAN + (w * y) @ x), cov


@pytest.mark.parametrize("name", PRIORS)
def test_the_posterior_and_its_predictions_are_normal(name):
    post = fit(name)
    new = post.predict(X[0, :5], weights=W[0, :5])
    assert post.ok.all() and post.sigma is None and post.sample(0, 3).sigma is None
    for i in range(B):
        mean, cov = truth(i, name)
        assert_allclose(post.coef.cov[i], cov, rtol=1e-9)
        coef = stats.norm(mean, np.sqrt(np.diag(cov)))
        assert_allclose(np.array(post.coef.interval())[:, i], coef.interval(0.95), rtol=1e-9)
        variance = np.diag(X[0, :5] @ cov @ X[0, :5].T) + SIGMA[i] ** 2 / W[0, :5]
        response = stats.norm(X[0, :5] @ mean, np.sqrt(variance))
        assert_allclose(np.array(new.interval())[:, i], response.interval(0.95), rtol=1e-9)
        assert_allclose(new.log_prob(Y[0, :5])[i], response.logpdf(Y[0, :5]), rtol=1e-9)


@pytest.mark.parametrize("name", ["diagonal", "joint"])
def test_the_evidence_is_the_responses_joint_density(name):
    prior = np.linalg.inv(PRIORS[name][1])
    expected = [
        stats.multivariate_normal(x @ dense.MEAN, x @ prior @ x.T + np.diag(s**2 / w)).logpdf(y)
        for x, y, w, s in zip(X, Y, W, SIGMA, strict=True)
    ]
    assert_allclose(fit(name).log_evidence, expected, rtol=1e-10)
    assert_allclose(fit(name, dtype="float32").log_evidence, expected, rtol=2e-5)
    with pytest.raises(ValueError, match="improper"):
        _ = fit("flat").log_evidence


def test_updates_and_the_posterior_as_a_prior_equal_one_fit():
    first, whole = fit(rows=slice(28)), fit()
    stepped = first
    for j in (28, 29):
        stepped = stepped.update(X[:, j, None], Y[:, j, None], weights=W[:, j, None])
    chained = bj.fit(X[:, 28:], Y[:, 28:], first.params, bj.Gaussian(SIGMA), weights=W[:, 28:])
    for post in (stepped, chained, first.merge(fit(rows=slice(28, 30)))):
        assert_allclose(post.coef.interval(), whole.coef.interval(), rtol=1e-9)
    assert_allclose(stepped.log_evidence, whole.log_evidence, rtol=1e-10)
    assert_allclose(first.log_evidence + chained.log_evidence, whole.log_evidence, rtol=1e-10)


def test_leaving_a_row_out_equals_a_fit_without_it():
    mean, cov = truth(2, rows=slice(1, None))
    x, noise = X[2, 0], SIGMA[2] ** 2 / W[2, 0]
    expected = stats.norm(x @ mean, np.sqrt(x @ cov @ x + noise)).logpdf(Y[2, 0])
    assert_allclose(fit().loo(X, Y, weights=W).pointwise[2, 0], expected, rtol=1e-9)


def test_as_many_rows_as_columns_are_enough():
    post = fit("flat", slice(K))
    assert post.ok.all()
    assert_allclose(post.coef.cov[0], truth(0, "flat", slice(K))[1], rtol=1e-8)


@pytest.mark.parametrize(("method", "error"), [(bj.Laplace(), 1e-8), (bj.MCMC(), 0.1)])
@pytest.mark.slow("method1")
def test_approximate_routes_agree(method, error):
    post, exact = fit(method=method), fit()
    assert post.ok.all() and post.sigma is None
    assert_allclose((post.coef.mean - exact.coef.mean) / exact.coef.sd, 0, atol=error)
    assert_allclose(post.coef.sd, exact.coef.sd, rtol=error)
    new, expected = (each.predict(X[0, :5], weights=W[0, :5]) for each in (post, exact))
    assert_allclose(new.aleatoric_var, expected.aleatoric_var, rtol=1e-9)


def test_the_exported_log_likelihood_uses_the_known_noise():
    exported = fit().to_arviz(X, Y, weights=W, num_draws=2)
    coef = exported.posterior["coef"].values[0, 0]
    expected = stats.norm(np.einsum("bnk,bk->bn", X, coef), SIGMA[:, None] / W**0.5).logpdf(Y)
    assert_allclose(exported.log_likelihood["y"].values[0, 0], expected.ravel(), rtol=1e-9)


@pytest.mark.parametrize("family", [bj.Gaussian(sigma=2.0), "gaussian"])
@pytest.mark.slow("gaussian")
def test_the_plot_shows_a_joint_priors_marginal(family):
    post = bj.fit(X[0], Y[0], PRIORS["joint"][0](), family)
    grid, density = bj.plot_update(post, X[0], Y[0], term=1).lines[0].get_data()
    assert_allclose(density, stats.norm(dense.MEAN[1], COV[1, 1] ** 0.5).pdf(grid), rtol=1e-6)


def test_tables_fit_update_compare_and_save(tmp_path):
    table = pd.DataFrame({"a": X[0, :, 1], "b": X[0, :, 2], "y": Y[0], "w": W[0], "g": "one"})
    model = {"prior": PRIORS["joint"][0](), "family": bj.Gaussian(sigma=SIGMA[0]), "weights": "w"}
    bj.fit_table("y ~ a + b", table[:20], by="g", **model).save(tmp_path / "fit.bjx")
    whole = bj.load(tmp_path / "fit.bjx").update(table[20:])
    assert list(whole.summary()["term"]) == ["Intercept", "a", "b"]
    assert_allclose(whole.summary()["mean"], truth(0)[0], rtol=1e-9)
    assert_allclose(whole.predict(table)["aleatoric_sd"], SIGMA[0] / W[0] ** 0.5)
    found = bj.compare_table("y ~ a + b", table, by="g", methods=[bj.Laplace()], **model)
    assert "good enough is laplace" in str(found)


@pytest.mark.slow
def test_a_joint_prior_with_unknown_noise_matches_the_same_prior_in_other_axes():
    root = np.linalg.cholesky(COV)
    joint = bj.fit(
        X, Y, bj.Independent(dist.MultivariateNormal(dense.MEAN, COV), dist.HalfNormal(2))
    )
    plain = bj.fit(X @ root, Y - X @ dense.MEAN, bj.Independent(dist.Normal(), dist.HalfNormal(2)))
    assert_allclose(joint.coef.mean, dense.MEAN + plain.coef.mean @ root.T, rtol=1e-7)
    assert_allclose(joint.log_evidence, plain.log_evidence, rtol=1e-8)


def test_bad_noise_is_refused_or_flagged():
    with pytest.raises(ValueError, match="sigma must be finite and positive"):
        bj.fit(X, Y, family=bj.Gaussian(sigma=0.0))
    with pytest.raises(ValueError, match="coefficients alone"):
        bj.fit(X, Y, dense.prior("conjugate"), bj.Gaussian(sigma=1.0))
    traced = jax.jit(lambda s: bj.fit(X, Y, family=bj.Gaussian(s)).status)
    assert traced(jnp.array([1.0, -1, 1, 1])).tolist() == [0, bj.Status.INVALID_PRIOR, 0, 0]
    assert flagged(bj.fit, X[:, :2], Y[:, :2], family=bj.Gaussian(1.0)).usable.all()
