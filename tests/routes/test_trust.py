"""Posteriors on which a route can be wrong and look right: rival modes, ridges and heavy tails."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayesjax as bj
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.status import worst
from bayesjax.results.samples import Samples
from bayesjax.routes import base, sampler
from bayesjax.routes.base import Outcome
from tests.support import dense
from tests.support.data import D_X, D_Y, flagged, quietly, regressions


@pytest.mark.slow
def test_student_t_finds_the_mode_that_outliers_of_high_leverage_hide():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 60))
    y = 2 * x + 0.05 * rng.normal(size=x.shape)
    x[:, :3], y[:, :3] = 30, 0
    X = np.stack([np.ones_like(x), x], axis=-1)
    post = quietly(bj.fit, X, y, family="student_t", method=bj.Laplace())
    assert_allclose(post.coef.mean[:, 1], 2, atol=0.04)
    assert post.ok.mean() > 0.9

    # With six, the two modes have like masses in some problems.
    x[:, :6], y[:, :6] = 30, 0
    X = np.stack([np.ones_like(x), x], axis=-1)
    post = flagged(bj.fit, X, y, family="student_t", method=bj.Laplace())
    assert (post.status == bj.Status.SEVERAL_MODES).any()
    slope = np.linspace(-0.5, 2.5, 301)[:, None, None]
    sigma = np.geomspace(0.02, 4, 30)[:, None]
    for i in np.flatnonzero(post.ok)[:4]:  # on a grid, with the intercept at its true value of 0
        log_mass = stats.t.logpdf(y[i], 4, slope * x[i], sigma).sum(-1)
        log_mass += stats.norm.logpdf(slope[..., 0], 0, 2.5 * y[i].std() / x[i].std())
        # The intercept's width and the grid's spacing each add a factor of sigma.
        mass = special.softmax(log_mass + 2 * np.log(sigma.T)).sum(1)
        assert mass[abs(slope.ravel() - post.coef.mean[i, 1]) < 0.5].sum() > 0.95


@pytest.mark.slow
def test_a_prior_that_the_rows_contradict_is_searched_from_both_sides():
    y = np.random.default_rng(0).normal(size=20) + np.linspace(8, 20, 25)[:, None]
    model = (np.ones((20, 1)), y, bj.Independent(dist.Normal(0, 1), sigma=dist.HalfCauchy(1)))
    post, exact = flagged(bj.fit, *model, method=bj.Laplace()), bj.fit(*model)
    assert (post.status == bj.Status.SEVERAL_MODES).any()
    single = post.status != bj.Status.SEVERAL_MODES
    assert_allclose(((post.coef.mean - exact.coef.mean) / exact.coef.sd)[single], 0, atol=1)


def two_modes(centre):
    parts = dist.Normal(jnp.stack([-centre, centre]), 0.5)
    numpyro.sample("x", dist.MixtureSameFamily(dist.Categorical(jnp.array([0.9, 0.1])), parts))


@pytest.mark.slow
def test_chains_that_stick_in_one_mode_are_flagged_and_chains_that_mix_are_not():
    centre = np.append(np.full(28, 4.0), np.full(4, 1.0))
    with pytest.warns(bj.StatusWarning, match="several modes"):
        post = bj.fit_model(two_modes, {"centre": centre}, bj.MCMC(max_attempts=2))
    assert_array_equal(post.ok, centre == 1)
    expected = 0.1 * stats.norm.cdf(2) + 0.9 * stats.norm.sf(2)
    assert_allclose(post.sites["x"].sf(0.0)[post.ok], expected, atol=4 * np.sqrt(0.1 / 400))


def test_a_later_run_must_reach_what_an_earlier_one_saw():
    def outcome(values, evidence):
        form = Samples(values, values[..., 0] > np.inf, values.mean((1, 2)), values.std((1, 2)))
        return Outcome(form, Values(log_evidence=np.full(3, evidence)), np.zeros(3, np.int32))

    earlier, later = np.random.default_rng(0).normal(size=(2, 3, 4, 500, 1))
    earlier[1, 0] += 16  # a chain in another mode
    earlier[2, 0, :50] -= 16  # and a visit to one
    seen = sampler.MEMORY.seen(outcome(earlier, -50.0))  # a stuck chain's evidence means little
    status = sampler.MEMORY.recalling(outcome(later, 0.0), [seen])
    assert_array_equal(status, [0, bj.Status.NOT_CONVERGED, bj.Status.NOT_CONVERGED])


@pytest.mark.slow
def test_svgd_on_a_banana_is_right_or_flagged():
    def banana(width):
        numpyro.sample("b", dist.Normal(numpyro.sample("a", dist.Normal()) ** 2, width))

    width = np.append(np.full(28, 0.5), np.full(4, 8.0))
    post = quietly(bj.fit_model, banana, {"width": width}, bj.SVGD())
    assert post.ok[-4:].all()
    assert_allclose(post.sites["b"].sd[post.ok], np.sqrt(2 + width**2)[post.ok], rtol=0.15)


@pytest.mark.parametrize("method", [bj.SVI(), bj.SVGD()], ids=lambda m: type(m).__name__)
@pytest.mark.slow("SVGD")
def test_intervals_on_six_points_are_right_or_flagged(method):
    post = flagged(bj.fit, D_X + np.array([0, 2000]), np.tile(D_Y, (64, 1)), method=method)
    for end, expected in zip(post.coef.interval(0.9), (0.391, 1.381), strict=True):
        assert_allclose(end[post.ok, 1], expected, atol=0.05)


X, Y, W = regressions(n=400)
MODEL = {"prior": dense.prior("conjugate"), "weights": W[0]}
NEW = X[0, :5]
LINE = dense.conjugate(X[0], Y[0], W[0]).linear(NEW)


def copies(method):
    return bj.fit(X[0], np.tile(Y[0], (64, 1)), method=method, **MODEL)


@pytest.mark.parametrize("method", [bj.SVGD(), bj.MCMC(keep=50)], ids=lambda m: type(m).__name__)
@pytest.mark.slow("SVGD")
def test_intervals_of_combinations_hold_their_level(method):
    post = copies(method)
    for lower, upper in (post.linear(NEW).interval(), post.predict(NEW).mean_interval()):
        held = (LINE.cdf(upper) - LINE.cdf(lower)).mean(1)
        assert_allclose(held.mean(), 0.95, atol=0.002 + 4 * held.std() / np.sqrt(len(held)))


@pytest.mark.parametrize("keep", [0, 5])
def test_moments_need_no_kept_draws_and_quantiles_refuse_too_few(keep):
    full, thin = copies(bj.MCMC()).linear(NEW), copies(bj.MCMC(keep=keep))
    line = thin.linear(NEW)
    assert_allclose([line.mean, line.sd], [full.mean, full.sd])
    assert_allclose(line.cov, full.cov)
    asks = [line.interval, lambda: line.cdf(0.0)]
    if keep:
        new = thin.predict(NEW)
        assert_allclose([new.mean, new.epistemic_var], [full.mean, full.sd**2])
        asks += [new.interval, new.mean_interval]
    for ask in asks:
        with pytest.raises(ValueError, match="keep="):
            ask()


def test_the_stein_functions_multiply_at_full_precision():
    adam, x = optax.adam(0.1), jnp.ones((5, 2))

    def everything(x):
        moved = bj.svgd_step(lambda z: -z @ z, x, adam, adam.init(x))[0]
        return moved, bj.svgd_kernel(x), bj.stein_discrepancy(x, x)

    products = [e for e in jax.make_jaxpr(everything)(x).eqns if e.primitive.name == "dot_general"]
    assert {e.params["precision"] for e in products} == {(jax.lax.Precision.HIGHEST,) * 2}


def test_counts_that_are_whole_to_within_rounding_are_whole():
    s, n = np.array([1.0, 15, 27, 29, 45]), np.array([49.0, 49, 49, 44, 49])
    rounded = [s, s / n * n, (s / n).astype(np.float32) * n, s + 1e-3]
    assert (rounded[1] != s).any()
    design = np.column_stack([np.ones(5), np.arange(5)])
    post = flagged(bj.fit, design, rounded, None, "binomial", bj.Laplace(), trials=n * (1 + 2e-16))
    assert_array_equal(post.usable, [True, True, True, False])
    assert_array_equal(post.coef.mean[1:3], post.coef.mean[[0, 0]])
    assert_array_equal(bj.beta_binomial(rounded[1], n).mean, bj.beta_binomial(s, n).mean)


def test_a_remedy_names_no_route_that_can_give_its_status():
    for name in ("DIVERGED", "NOT_CONVERGED", "LOW_ESS", "SEVERAL_MODES", "POOR_POOLING"):
        assert "MCMC" not in bj.Status[name].remedy


def test_a_cause_wins_over_its_symptoms():
    others = np.array([0, bj.Status.NO_MODE, bj.Status.DIVERGED, bj.Status.NOT_IDENTIFIED])
    assert_array_equal(worst(others, np.int32(bj.Status.SEVERAL_MODES)), [17, 6, 17, 17])


def test_a_slower_route_saves_smaller_pieces(monkeypatch):
    sizes = []

    def first_piece(part, compute):
        sizes.append(part.stop - part.start)
        raise KeyboardInterrupt

    monkeypatch.setattr(base, "remembered", first_piece)
    for method in (bj.Laplace(), bj.SVI(num_steps=10_000)):
        with pytest.raises(KeyboardInterrupt):
            bj.fit(X[0, :30], np.ones((40_000, 30)), family="poisson", method=method)
    assert 32_768 > sizes[0] >= 16 * sizes[1]
