"""Expectation propagation against quadrature, finite differences and its own definitions."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import betaln, expit, log_ndtr, logsumexp, softmax

import bayesjax as bj
from bayesjax.families.base import as_family
from bayesjax.model import far_tails
from bayesjax.model.ep.latent import near
from bayesjax.model.target import Target
from bayesjax.numerics import cumulants
from bayesjax.reduce.rows import Rows
from bayesjax.results.form import PLENTY
from benchmarks import ep_accuracy
from benchmarks.tails import log_tail_by_quadrature
from tests.support.data import quietly

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(32), rng.normal(size=32)])
# An ordinary problem, a strong slope, rare events, separation, and no event at all.
ETA = np.outer([0.5, 3, 1, 1e9, 0], X[:, 1]) + np.c_[[0, 0, -2.5, 0, -1e9]]
HEADS = 1.0 * (rng.logistic(size=32) < ETA)
WIDTHS = np.array([2.5, 2.5, 2.5, 5, 100])
ROWS = np.array([[1.0, 0], [0, 1], [1, 1.5]])  # the coefficients, and a contrast


def logistic(y=HEADS, widths=WIDTHS, X=X, **columns):
    prior = bj.Independent(dist.Normal(0.0, widths[..., None]))
    return quietly(bj.fit, X, y, prior, "bernoulli", bj.EP(), **columns)


@cache
def default():
    return logistic()


def on_a_grid(post, log_likelihood, width):
    """Points, their weights and the log evidence, by the rectangle rule."""
    axes = post.coef.mean[:, None] + post.coef.sd[:, None] * np.linspace(-9, 9, 300)
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    log_mass = log_likelihood(grid @ X.T).sum(1) + stats.norm.logpdf(grid, 0, width).sum(1)
    return grid, softmax(log_mass), logsumexp(log_mass) + np.log(np.diff(axes)[:, 0]).sum()


def heads_on_a_grid(i):
    return on_a_grid(
        default()[i], lambda eta: -np.logaddexp(0, (1 - 2 * HEADS[i]) * eta), WIDTHS[i]
    )


def assert_right(found, log_evidence, grid, weights, evidence):
    values = grid @ ROWS.T
    mean = weights @ values
    sd = np.sqrt(weights @ (values - mean) ** 2)
    ends = np.quantile(values, [0.025, 0.975], axis=0, weights=weights, method="inverted_cdf")
    assert_allclose((found.mean - mean) / sd, 0, atol=0.04)
    assert_allclose(found.sd, sd, rtol=0.04)
    # The grid's own steps are 0.06 sd.
    assert_allclose((np.array(found.interval()) - ends) / sd, 0, atol=0.2)
    assert_allclose(log_evidence, evidence, atol=0.03)


@pytest.mark.parametrize("i", range(4))
def test_logistic_coefficients_contrasts_and_evidence(i):
    post = default()[i]
    assert post.ok
    assert_right(post.linear(ROWS), post.log_evidence, *heads_on_a_grid(i))
    ends = np.array(post.linear(ROWS).interval())[:, :2]
    assert_allclose(post.coef.interval(), ends, atol=1e-6)  # the knots are float32
    assert_allclose(np.diagonal(post.coef.cov), post.coef.sd**2)


def test_poisson_counts_small_and_too_large_for_float32():
    offset, weights = rng.normal(0, 0.3, 32), rng.uniform(0.5, 2, 32)
    counts = rng.poisson(np.exp(np.c_[[-1.5, 13]] + 0.7 * X[:, 1] + offset))
    prior = bj.Independent(dist.Normal(0, 10))
    batch = bj.fit(X, counts, prior, "poisson", bj.EP(), weights=weights, offset=offset)
    for post, y in zip(batch, counts, strict=True):
        truth = on_a_grid(
            post, lambda eta, y=y: weights * stats.poisson.logpmf(y, np.exp(eta + offset)), 10
        )
        assert_right(post.linear(ROWS), post.log_evidence, *truth)


def test_many_rows_at_a_hard_edge_are_flagged_and_are_indeed_wrong():
    post = default()[4]
    grid, weights, _ = heads_on_a_grid(4)
    upper = np.quantile(grid[:, 0], [0.025, 0.975], weights=weights, method="inverted_cdf")
    assert post.status == bj.Status.POOR_APPROXIMATION
    assert np.abs(np.array(post.coef.interval())[:, 0] - upper).max() > 0.3 * post.coef.sd[0]


def test_draws_predictions_and_leaving_out_follow_the_skew():
    post, (grid, weights, _) = default()[2], heads_on_a_grid(2)
    draws = post.sample(0, 20_000).coef
    third = weights @ ((grid - weights @ grid) / post.coef.sd) ** 3
    assert third[0] < -0.3
    assert_allclose((draws.mean(0) - post.coef.mean) / post.coef.sd, 0, atol=0.03)
    assert_allclose(np.cov(draws.T), post.coef.cov, rtol=0.05)
    skewness = post.form.joint.moments()[2][0]
    assert_allclose(stats.skew(draws), skewness, atol=0.1)
    assert_allclose(skewness, third, atol=0.2)  # it is right to first order
    chances = expit(grid @ X.T)
    new = post.predict(X)
    assert_allclose((new.mean - weights @ chances) / new.epistemic_var**0.5, 0, atol=0.1)
    ratios = 1 / np.where(HEADS[2] > 0, chances, 1 - chances)
    # What as many exact draws would leave. It matters only for the one row with an event.
    error = np.sqrt((weights @ ratios**2 / (weights @ ratios) ** 2 - 1) / PLENTY)
    gaps = post.loo(X, HEADS[2]).pointwise + np.log(weights @ ratios)
    assert (abs(gaps) < 0.02 + 3 * error).all()


def test_a_small_chance_of_the_other_sign():
    true = log_tail_by_quadrature("bernoulli", X[:, 1], HEADS[1], default()[1])
    assert true < np.log(1e-4)
    assert_allclose(log_ndtr(default().coef.score(0.0)[1, 1]), true, atol=0.1)


def test_a_bad_problem_changes_no_other_and_the_key_changes_nothing():
    spoilt = HEADS.copy()
    spoilt[0, 0], spoilt[1, 1] = 2, np.inf
    post = logistic(spoilt, key=5)
    assert post.status[:2].tolist() == [bj.Status.OUT_OF_SUPPORT, bj.Status.INVALID_DATA]
    assert np.isnan(post.coef.mean[:2]).all() and np.isnan(post.log_evidence[:2]).all()
    assert_array_equal(post.coef.interval()[0][2:], default().coef.interval()[0][2:])


def test_flat_priors_repeated_columns_and_far_origins():
    flat = quietly(bj.fit, X, HEADS, bj.Independent(None), "bernoulli", bj.EP())
    assert flat.ok[0] and (flat.status[3:] == bj.Status.NO_MODE).all()
    moved = np.column_stack([X[:, 0], 1e6 + 1e-1 * X[:, 1], 2 * X[:, 0]])
    post = quietly(bj.fit, moved, HEADS[0], bj.Independent(None), "bernoulli", bj.EP())
    assert post.status == bj.Status.NOT_IDENTIFIED and np.isnan(post.coef.mean[[0, 2]]).all()
    assert_allclose(post.coef.mean[1], 10 * flat.coef.mean[0, 1], rtol=1e-3)


def test_under_jit_in_float32_with_no_key():
    traced = jax.jit(logistic)(HEADS.astype(np.float32))
    assert traced.dtype == np.float32
    assert_array_equal(traced.status, default().status)
    gaps = (traced.coef.interval()[1] - default().coef.interval()[1]) / default().coef.sd
    assert_allclose(gaps[:4], 0, atol=0.01)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.slow("float32")
def test_gradients_of_a_batch_are_the_finite_differences(dtype, x64):
    spoilt = np.concatenate([HEADS[1:4], np.full((1, 32), np.inf)])
    point = np.full(4, 2.5), X, rng.normal(0, 0.3, 32), rng.uniform(0.5, 2, 32)

    def total(widths, X, offset, weights):
        post = logistic(spoilt, widths, X, offset=offset, weights=weights)
        each = post.log_evidence + (post.coef.mean + 2 * post.coef.sd).sum(1)
        return jnp.where(post.ok, each, 0).sum()

    slopes = jax.jit(jax.grad(total, range(4)))(*(a.astype(dtype) for a in point))
    value = jax.jit(total)
    for j, slope in enumerate(slopes):
        step = 1e-3 * rng.normal(size=slope.shape)
        above, below = (value(*point[:j], point[j] + s, *point[j + 1 :]) for s in (step, -step))
        assert_allclose(np.sum(slope * step), (above - below) / 2, rtol=2e-3)


def dispersed(family):
    """Noisy rows, quiet ones, and few."""
    random, phi = np.random.default_rng(2), np.c_[[0.7, 60, 4]]
    y = np.exp(X @ [1.5, 0.5]) * random.gamma(phi, 1 / phi, (3, 32))
    y, used = (
        y if family == "gamma" else 1.0 * random.poisson(y),
        np.arange(32) < np.c_[[32, 32, 9]],
    )
    return ep_accuracy.Problems("", family, np.stack([X] * 3), y, 1.0 * used, np.full(3, 2.5))


@pytest.mark.parametrize("family", ep_accuracy.DISPERSED)
def test_a_dispersion_is_integrated_over(family):
    post = (batch := dispersed(family)).fit()
    assert post.ok.all() and not post.diagnostics.stage.any()
    # Of means, sds, ends and the evidence. The reference's own are 0.01, 1%, 0.03 and 0.01.
    assert (ep_accuracy.errors(batch, post) < [0.04, 0.04, 0.12, 0.03]).all()
    assert_allclose(np.diagonal(post.coef.cov, axis1=1, axis2=2), post.coef.sd**2)
    draws = post.sample(0, 20_000)
    assert_allclose(np.median(draws.dispersion, 1), post.dispersion.quantile(0.5), rtol=0.06)
    assert_allclose(draws.coef.std(1), post.coef.sd, rtol=0.04)
    # With few rows, a small dispersion makes the coefficients less sure.
    noisy = draws.dispersion[2] < np.median(draws.dispersion[2])
    assert draws.coef[2, noisy, 0].std() > 1.1 * draws.coef[2, ~noisy, 0].std()


def test_a_dispersion_that_could_explain_away_the_rows_is_passed_on():
    y, prior = np.where(np.arange(32) < 18, 0, np.nan), bj.Independent(dist.Normal(0.0, 1.0))
    post = quietly(bj.fit, X, y, prior, "negative_binomial", bj.EP())
    assert post.status == bj.Status.POOR_APPROXIMATION and post.diagnostics.strain > 1


def test_a_dispersion_that_lies_against_its_prior_s_bound_is_flagged():
    prior = bj.Independent(dist.Normal(0.0, 2.5), dispersion=dist.Uniform(0.0, 30.0))
    post = quietly(bj.fit, X, dispersed("gamma").y[:2], prior, "gamma", bj.EP())
    assert post.status.tolist() == [0, bj.Status.POOR_APPROXIMATION]


def test_the_evidence_of_many_rows_keeps_its_digits():
    heads = 1.0 * (np.arange(2**20) % 4 == 0)
    post = bj.fit(np.ones((len(heads), 1)), heads, bj.Independent(dist.Normal(0, 1.0)), "bernoulli")
    truth = betaln(heads.sum(), (1 - heads).sum()) + stats.norm.logpdf(np.log(1 / 3))
    assert_allclose(post.log_evidence, truth, rtol=0, atol=1e-3)


def test_the_default_has_gradients_through_a_dispersion(x64):
    y = dispersed("gamma").y

    def parts(width, loc):
        prior = bj.Independent(dist.Normal(0.0, width), dispersion=dist.LogNormal(loc, 2.0))
        post = bj.fit(X, y, prior, "gamma")
        return jnp.stack(
            [post.log_evidence, *post.coef.mean.T, *post.coef.sd.T, jnp.log(post.dispersion.mean)]
        )

    forward = jax.jit(lambda *step: jax.jvp(parts, (1.0, 1.0), step)[1])
    for step in np.eye(2):
        change = parts(*(1 + 1e-4 * step)) - parts(*(1 - 1e-4 * step))
        # The nodes move in a difference and not in the derivative, so quadrature's error shows.
        assert_allclose(forward(*step), change / 2e-4, rtol=0.02, atol=2e-4)


def test_the_default_s_draws_are_independent_and_say_so():
    post = quietly(bj.fit, X, HEADS[[0, 0]], bj.Independent(dist.Normal(0.0, 2.5)), "bernoulli")
    draws, checks = post.draws.coef, post.diagnostics
    assert draws.shape == (2, 4, 500, 2) and not checks.stage.any()
    assert (checks.rhat == 1).all() and (checks.ess_bulk == 2000).all()
    assert_array_equal(post.coef.mean, default().coef.mean[[0, 0]])
    assert abs(np.corrcoef(draws[..., 1].reshape(2, -1))[0, 1]) < 4 / np.sqrt(2000)


@pytest.mark.parametrize("each", [30, 40])  # rows, for the two ways of summing over their pairs
def test_many_columns_keep_each_coefficient_s_skew(each):
    """Every column is a level with a rate of its own, whose log has a known posterior."""
    levels, random = np.repeat(np.eye(66), each, axis=0), np.random.default_rng(4)
    counts = random.poisson(4, len(levels))
    post = bj.fit(levels, counts, bj.Independent(None), "poisson")
    truth = stats.loggamma(counts @ levels, -np.log(each))
    assert post.ok and post.diagnostics.stage == 0
    assert_allclose((post.coef.mean - truth.mean()) / truth.std(), 0, atol=0.005)
    # Without the skew they would be 0.04 sd off.
    for marginal in (post.coef, post.linear(np.eye(66))):
        gaps = np.array(marginal.interval()) - truth.interval(0.95)
        assert_allclose(gaps / truth.std(), 0, atol=0.01)
    skewness = stats.skew(post.sample(0, 4000).coef) - truth.stats("s")
    assert abs(skewness.mean()) < 3 * np.sqrt(6 / 4000 / 66)


def test_a_problem_with_no_mode_leaves_the_others_gradient_alone():
    def total(offset, y):
        post = quietly(bj.fit, X, y, bj.Independent(None), "bernoulli", offset=offset)
        return jnp.where(post.ok[:, None], post.coef.mean, 0).sum()

    slope = jax.jit(jax.grad(total))
    alone, beside = (slope(jnp.zeros(32), HEADS[at]) for at in ([0, 0, 0], [0, 3, 4]))
    assert_allclose(3 * beside, alone, rtol=1e-3, atol=1e-6)


def test_a_table_is_summarised_ranked_compared_and_exported():
    table = pd.DataFrame({"g": np.repeat(range(3), 32), "x": np.tile(X[:, 1], 3)})
    model = {"formula": "y ~ x", "data": table.assign(y=HEADS[:3].ravel()), "by": "g"}
    fit = bj.fit_table(**model, family="bernoulli", method=bj.EP())
    summary = fit.summary()
    assert_allclose(stats.norm.cdf(summary.z_positive), summary.p_positive)
    assert fit.rank("x").g[0] == 1
    assert_allclose(
        fit.to_arviz().posterior["coef"].mean(("chain", "draw")),
        summary["mean"].to_numpy().reshape(3, 2),
        atol=0.06,
    )
    compared = bj.compare_table(
        **model, family="bernoulli", methods=["ep"], reference=bj.Importance()
    )
    assert compared.fastest() == "ep"


def test_what_it_cannot_fit_is_refused():
    for model, cause in (
        ({"family": "student_t"}, "not student_t"),
        ({"family": "poisson", "prior": bj.Horseshoe()}, "Normal or flat"),
        (
            {"family": "poisson", "varying": [bj.Varying(X[:, :1], np.arange(32) % 4)]},
            "varying effects",
        ),
    ):
        with pytest.raises(ValueError, match=cause):
            bj.fit(X, HEADS, method=bj.EP(), **model)
    with pytest.raises(ValueError, match="up to 512 columns"):
        bj.fit(np.eye(513), np.ones(513), family="poisson", method=bj.EP())
    with pytest.raises(ValueError, match="cannot be fitted by EP"):
        bj.fit_model(lambda y: None, {"y": HEADS}, bj.EP())


def test_the_curvature_by_rows_is_the_log_density_s(x64):
    rows, basis = Rows(X, dispersed("gamma").y[0]), jnp.array([[0.2, 0.1], [-0.1, 0.3]])

    def both(z):
        whole = near(rows, bj.Weak(), as_family("gamma"), jnp.array([1.0, 0.5, 2.0]), basis)
        held = far_tails._Held(None, None, whole, jnp.array([0.6, 0, 0.8]), 1.5)
        return held.curvature(z), Target.curvature(held, z)

    jax.tree.map(assert_allclose, *jax.jit(both)(jnp.array([0.3, -1, 0.5])))


def test_a_mixture_has_its_parts_quantiles():
    random, scores = np.random.default_rng(3), np.array([-3, -2, 0, 1, 3.0])
    shares, shape = np.array([0.01, 0.22, 0.54, 0.22, 0.01]), (5, 50)
    parts = (
        random.normal(0, 0.4, shape),
        np.exp(random.normal(0, 0.5, shape)),
        random.uniform(-0.5, 0.5, shape),
    )
    mean, sd, knots = map(np.asarray, cumulants.mixed(shares, *parts, scores))
    x, (loc, scale, skewness) = mean + sd * knots.T, (a[:, None] for a in parts)
    below = np.tensordot(shares, stats.pearson3.cdf(x, skewness, loc, scale), 1)
    assert_allclose(stats.norm.ppf(below).T - scores, 0, atol=0.05)


def test_a_symmetric_tensor_is_packed_and_unpacked():
    u = np.random.default_rng(1).normal(size=(5, 7))
    T = np.einsum("an,bn,cn->abc", u, u, u)
    values = cumulants.packed(T[:, *np.triu_indices(5)])
    assert len(values) == cumulants.count_packed(5) == 35
    assert_allclose(cumulants.unpacked(values, np.eye(5)).T, T)


@pytest.mark.parametrize("skewness", [-1.0, 0.2, 1.0])
def test_quantiles_are_a_shifted_gamma_s(skewness):
    levels = np.array([0.025, 0.25, 0.5, 0.975])
    found = cumulants.standard_quantiles(skewness, stats.norm.ppf(levels))
    assert_allclose(found, stats.pearson3.ppf(levels, skewness), atol=0.02)
