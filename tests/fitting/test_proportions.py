"""The small closed forms: a proportion, and Bayes' rule."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesjax as bj
from tests.support.data import flagged, quietly

HEADS, TOSSES = np.array([2, 0, 30]), np.array([2, 9, 100])


def test_two_heads_in_two_tosses():
    post = bj.beta_binomial(2, 2)
    assert (post.a, post.b, post.mean) == (3, 1, 0.75)
    assert_allclose(post.log_evidence, np.log(1 / 3))


@pytest.mark.parametrize("traced", [False, True])
def test_against_scipy(traced, x64):
    def read(heads):
        post = bj.beta_binomial(heads, TOSSES, 0.5, 2).update(1, 3)
        new = post.predict(10)
        variance = new.aleatoric_var + new.epistemic_var
        evidence = bj.beta_binomial(heads, TOSSES, 0.5, 2).log_evidence
        return post.mean, post.sd, *post.interval(0.9), evidence, new.log_prob(4), variance

    a, b = 1.5 + HEADS, 4 + TOSSES - HEADS
    rate, count = stats.beta(a, b), stats.betabinom(10, a, b)
    evidence = stats.betabinom(TOSSES, 0.5, 2).logpmf(HEADS)
    expected = rate.mean(), rate.std(), *rate.interval(0.9), evidence, count.logpmf(4), count.var()
    assert_allclose((jax.jit(read) if traced else read)(HEADS), expected, rtol=1e-7)


def test_counts_and_draws():
    post = bj.beta_binomial(HEADS, TOSSES)
    count = stats.betabinom(10, post.a, post.b)
    assert_array_equal(post.predict(10).interval(0.9), count.interval(0.9))
    assert_allclose((post.sample(0, 4000).mean(-1) - post.mean) / post.sd, 0, atol=4 / 4000**0.5)
    assert_allclose(bj.beta_binomial(30_000_000, 100_000_000).sd, 4.58258e-5, rtol=1e-5)


def test_bad_counts_are_flagged_alone():
    post = flagged(bj.beta_binomial, [3, 1.5, np.inf, np.nan, 2], 2)
    assert_array_equal(post.status, [3, 3, 2, 0, 0])
    assert_array_equal(post.mean, [np.nan, np.nan, np.nan, 0.5, 0.75])


def coin(heads):
    numpyro.sample("heads", dist.Binomial(20, numpyro.sample("p", dist.Beta(1, 1))), obs=heads)


@pytest.mark.parametrize("method", [bj.MCMC(), bj.SVI(), bj.SVGD()], ids=lambda m: type(m).__name__)
@pytest.mark.slow("SVGD", "SVI", "MCMC")
def test_the_coin_by_each_route(method):
    exact, p = (
        bj.beta_binomial([6, 14], 20),
        quietly(bj.fit_model, coin, {"heads": [6, 14]}, method).sites["p"],
    )
    assert_allclose((p.mean - exact.mean) / exact.sd, 0, atol=0.1)
    assert_allclose(p.sd, exact.sd, rtol=0.1)


def test_pooled_batting_averages_predict_the_rest_of_the_season(reference):
    players = pd.read_csv(reference / "real" / "efron_morris.csv")
    hits, bats, rest = players[["hits", "at_bats", "remaining_average"]].to_numpy().T
    pooled = bj.beta_binomial(hits, bats, prior=bj.Pooled())
    assert np.sum((pooled.mean - rest) ** 2) <= 0.4 * np.sum((hits / bats - rest) ** 2)


def test_pooled_intervals_cover():
    rng = np.random.default_rng(0)
    p, n = rng.beta(3, 30, 2000), rng.integers(0, 60, 2000)
    lower, upper = bj.beta_binomial(rng.binomial(n, p), n, prior=bj.Pooled()).interval()
    assert_allclose(np.mean((lower < p) & (p < upper)), 0.95, atol=0.02)


def test_bayes_rule():
    assert_allclose(bj.bayes_rule([1, 99], np.log([0.9, 0.05]) - 1e4), [2 / 13, 11 / 13])
    found = jax.jit(bj.bayes_rule)(jnp.array([0.0, 0.5, 0.5]), jnp.log(jnp.array([[9.0, 1, 3]])))
    assert_allclose(found, [[0, 0.25, 0.75]], rtol=1e-6)
    with pytest.raises(ValueError, match="not negative"):
        bj.bayes_rule([-1, 2], [0, 0])
