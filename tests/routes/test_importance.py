"""Importance sampling and the stages of the default route, against quadrature."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import log_expit, log_ndtr, logsumexp, softmax

import bayesjax as bj
from bayesjax.engine.keys import seeds
from bayesjax.model.proposal import Proposal
from bayesjax.model.target import Affine
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.pytree import replace
from bayesjax.results.samples import Samples
from bayesjax.routes import auto
from bayesjax.routes.base import Outcome
from bayesjax.routes.sampler import span
from bayesjax.routes.stages import Memory, Stage, escalate
from benchmarks.tails import log_tail_by_quadrature
from tests.support.data import flagged, quietly

RANDOM = np.random.default_rng(0)
X = np.column_stack([np.ones(32), RANDOM.normal(size=32)])
# An ordinary problem, a strong slope, separation, and no event at all.
Y = 1.0 * (np.outer([0.5, 3, 1e9, 0], X[:, 1]) + np.c_[[0, 0, 0, -1e9]] > RANDOM.logistic(size=32))
SCALES = np.array([2.5, 2.5, 30, 10])


def fit(method=None, y=Y, scales=SCALES, **options):
    prior = bj.Independent(dist.Normal(0.0, scales[..., None]))
    return quietly(bj.fit, X, y, prior, "bernoulli", method, **options)


@cache
def default():
    return fit()


@cache
def quadrature(i):
    """Means, sds, interval ends and the log evidence."""
    axis = SCALES[i] * np.sinh(np.linspace(-3, 3, 500)) / 2
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    log_mass = log_expit((2 * Y[i] - 1) * (grid @ X.T)).sum(-1)
    log_mass += stats.norm.logpdf(grid, 0, SCALES[i]).sum(-1)
    log_mass += np.log(np.outer(*[np.gradient(axis)] * 2))
    margins = np.stack([softmax(log_mass).sum(1), softmax(log_mass).sum(0)])
    mean = margins @ axis
    ends = [np.interp([0.025, 0.975], m.cumsum() - m / 2, axis) for m in margins]
    return mean, np.sqrt(margins @ axis**2 - mean**2), np.transpose(ends), logsumexp(log_mass)


def assert_right(post, i):
    mean, sd, ends, evidence = quadrature(i)
    assert_allclose((post.coef.mean[i] - mean) / sd, 0, atol=0.1)
    assert_allclose(post.coef.sd[i], sd, rtol=0.1)
    assert_allclose((np.array(post.coef.interval())[:, i] - ends) / sd, 0, atol=0.35)
    assert_allclose(post.log_evidence[i], evidence, atol=0.1)


def test_each_scrambling_is_stratified_and_they_differ():
    points = np.asarray(seeds(3, ()).scrambled(0, 5, 8, 64))
    assert_array_equal(
        np.sort((64 * points).astype(int)), np.broadcast_to(np.arange(64), (5, 8, 64))
    )
    pairs = 8 * (8 * points[0]).astype(int) + (8 * points[1]).astype(int)
    assert_array_equal(np.sort(pairs), np.broadcast_to(np.arange(64), (8, 64)))
    first = np.asarray(seeds(3, ()).scrambled(0, 2, 2000, 64))[..., 0]
    assert min(stats.kstest(each, "uniform").pvalue for each in first) > 1e-3
    assert abs(np.corrcoef(first)[0, 1]) < 4 / np.sqrt(2000)


def test_a_bent_proposal_has_the_density_that_it_states():
    bends = RANDOM.integers(-12, 12, (3, 3)).astype(np.int8)
    proposal = Proposal(Affine.identity(3, np.float32), jnp.asarray(bends))
    z, log_density = map(np.asarray, jax.jit(lambda p: p.points(seeds(0, ()), 2**14))(proposal))
    weights = np.exp(stats.norm.logpdf(z).sum(0) - log_density) / 2**14
    assert_allclose([weights.sum(), *z**2 @ weights], 1, atol=0.02)


def test_the_default_is_right_and_only_the_hard_problems_get_more_effort():
    post = default()
    assert post.method == bj.Auto()
    assert post.ok.all()
    assert post.diagnostics.stage[0] == 0 < post.diagnostics.stage[2]
    for i in range(len(Y)):
        assert_right(post, i)


def test_the_effective_size_is_that_of_the_scatter_between_keys():
    keys = np.arange(64)
    post = fit(bj.Importance(), y=np.tile(Y[1], (len(keys), 1)), scales=SCALES[1], key=keys)
    mean, sd = post.coef.mean, post.coef.sd
    # An effective size is the lesser of the mean's and the variance's.
    real = np.maximum(mean.var(0), 2 * sd.var(0)) / sd.mean(0) ** 2
    # A variance of 64 values is good to 18%.
    assert_allclose(np.log(np.mean(1 / post.diagnostics.ess_bulk, axis=0) / real), 0, atol=0.55)


def test_weights_alone_flag_what_they_cannot_measure():
    post = fit(bj.Importance())
    assert post.ok[0] and post.status[2] == bj.Status.POOR_APPROXIMATION
    for i in np.flatnonzero(post.ok):
        assert_right(post, i)


def test_a_prior_that_is_not_normal_starts_with_weights():
    prior = bj.Independent(dist.StudentT(1e6, 0.0, SCALES[:, None]))
    post, alone = (quietly(bj.fit, X, Y, prior, "bernoulli", m) for m in (None, bj.Importance()))
    assert_array_equal(post.diagnostics.stage == 1, alone.ok)
    assert_array_equal(post.coef.mean[alone.ok], alone.coef.mean[alone.ok])
    for i in range(len(Y)):
        assert_right(post, i)


def test_chains_serve_what_no_weights_can(monkeypatch):
    def spoilt(found, stage, staged=auto._staged):
        poor = (stage in (auto.IMPORTANCE, auto.ADAPTED)) * bj.Status.POOR_APPROXIMATION.value
        return staged(Outcome(found.form, found.checks, found.status + poor), stage)

    later = default().diagnostics.stage > 0
    monkeypatch.setattr(auto, "_staged", spoilt)
    post = fit()
    assert_array_equal(post.diagnostics.stage, 3 * later)
    assert post.ok[2]
    assert_right(post, 2)
    assert_allclose(post.draws.coef[2].mean((0, 1)), post.coef.mean[2], rtol=0.05, atol=0.1)


def test_the_reported_error_is_the_scatter_over_keys():
    post = fit(bj.Importance(), np.tile(Y[0], (200, 1)), np.full(200, SCALES[0]))
    mean, sd, _, _ = quadrature(0)
    real = np.maximum(
        np.mean(((post.coef.mean - mean) / sd) ** 2, axis=0),
        2 * np.mean((post.coef.sd / sd - 1) ** 2, axis=0),
    )
    assert_allclose(np.log(np.mean(1 / post.diagnostics.ess_bulk, axis=0) / real), 0, atol=0.7)
    below = np.array([quadrature(0)[2][0]]) > post.coef.quantile(0.025)
    assert_allclose(below.mean(0), 0.5, atol=0.2)


def test_draws_covariances_and_combinations_agree_at_every_stage():
    post = default()
    draws, mean, sd = post.draws.coef, post.coef.mean, post.coef.sd
    assert draws.shape == (4, 4, 500, 2)
    assert_allclose((draws.mean((1, 2)) - mean) / sd, 0, atol=3 / np.sqrt(2000))
    assert_allclose(np.diagonal(post.coef.cov, axis1=1, axis2=2), sd**2, rtol=1e-3)
    both, values = post.linear([1, 1]), draws.sum(-1).reshape(4, -1)
    assert_allclose(both.sd, values.std(1), rtol=0.05)
    assert_allclose((both.quantile(0.1) - np.quantile(values, 0.1, 1)) / both.sd, 0, atol=0.1)
    assert_allclose(
        post.coef.cdf(post.coef.quantile([1e-9, 0.3])),
        np.broadcast_to([[[1e-9]], [[0.3]]], (2, 4, 2)),
    )


def test_kept_draws_follow_their_problems(tmp_path):
    post = default()
    post[[2, 0]].save(tmp_path / "fit.bjx")
    assert_array_equal(bj.load(tmp_path / "fit.bjx").draws.coef, post.draws.coef[[2, 0]])
    assert_allclose(post[2].linear([1, 1]).mean, post.coef.mean[2].sum(), rtol=1e-3)
    alone = fit(y=Y[[0, 0, 2, 0]], scales=SCALES[[0, 0, 2, 0]])
    assert_array_equal(alone.draws.coef[[0, 2]], post.draws.coef[[0, 2]])


def test_a_problem_of_eight_columns_takes_under_five_kilobytes():
    def call(X, y):
        return bj.fit(X, y, family="bernoulli", key=0)

    with jax.enable_x64(True):
        shapes = jax.eval_shape(call, np.ones((100, 8)), np.ones(100))
    assert sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(shapes)) < 5000


def test_a_traced_fit_runs_the_first_stage_and_retry_the_rest():
    post = jax.jit(lambda y: fit(y=y))(Y)
    assert_array_equal(post.diagnostics.stage, 0)
    assert post.ok[0]
    assert not post.ok[2]
    mended = post.retry(X, Y)
    assert mended.ok.all()
    assert_right(jax.tree.map(np.asarray, mended), 2)
    assert_allclose(jax.jit(lambda p: p.linear([0, 1]).sd)(mended), mended.coef.sd[:, 1], rtol=1e-3)


def test_probabilities_beyond_every_point_are_within_a_fifth():
    post = default()[1]
    true = log_tail_by_quadrature("bernoulli", X[:, 1], Y[1], post)
    assert true < np.log(1e-4)
    assert_allclose(
        [np.log(post.coef.cdf(0.0)[1]), log_ndtr(post.coef.score(0.0)[1])], true, atol=0.2
    )
    assert_allclose(post.linear([0, -2]).sf(0.0), post.coef.cdf(0.0)[1])
    # A combination has no search of its own, so only its order of magnitude is near.
    assert_allclose(np.log(post.linear([1e-9, 1]).cdf(0.0)), true, rtol=0.25)


def test_a_later_stage_must_reach_the_mass_that_an_earlier_one_saw():
    def outcome(values, evidence):
        form = Samples(values, values[..., 0] > np.inf, values.mean((1, 2)), values.std((1, 2)))
        checks = Values(log_evidence=np.array(evidence), evaluations=np.ones(3))
        return Outcome(form, checks, np.zeros(3, np.int32))

    earlier, later = RANDOM.normal(size=(2, 3, 4, 500, 1))
    earlier[1:, 0, :100] += 16
    stage = Stage(lambda _: outcome(later, [0.0, 0.0, 0.0]))
    first = replace(outcome(earlier, [0.0, 0.0, -9.0]), status=np.full(3, bj.Status.LOW_ESS))
    found = escalate(first, [stage], (), Memory(span, auto.NEGLIGIBLE))
    assert_array_equal(found.status, [0, bj.Status.NOT_CONVERGED, 0])


def funnel(width):
    scale = jnp.exp(numpyro.sample("v", dist.Normal(0, width)) / 2)
    numpyro.sample("x", dist.Normal(jnp.zeros(4), scale))


@pytest.mark.slow
def test_a_model_s_funnel_is_right_or_flagged():
    width = np.repeat([0.2, 1.0, 2.0, 3.0], 8)
    post = flagged(bj.fit_model, funnel, {"width": width}, bj.Importance())
    assert post.ok[:8].all()
    assert not post.ok[-8:].any()
    v, ok = post.sites["v"], post.ok
    assert_allclose(v.sd[ok], width[ok], rtol=0.15)
    assert_allclose((v.quantile(0.025) / width)[ok], -1.96, atol=0.4)
    assert_allclose(post.log_evidence[ok], 0, atol=0.1)
    assert post.draws["x"].shape == (32, 4, 500, 4)


def test_settings_are_checked():
    with pytest.raises(ValueError, match="multiple of 256"):
        bj.Importance(num_points=1000)


@pytest.mark.slow
def test_chains_with_no_variance_keep_their_quantiles():
    post = quietly(bj.fit, X, np.full(32, np.nan), bj.Independent(dist.Cauchy(0, 30.0)), "poisson")
    assert post.diagnostics.stage == 3
    for marginal in (post.coef, post.linear(np.eye(2))):
        assert_allclose(stats.cauchy.cdf(marginal.quantile(0.75) / 30), 0.75, atol=0.08)
