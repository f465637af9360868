"""Ranking a batch's effects."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesjax as bj
from bayesjax.results import shrinkage
from bayesjax.results.marginals import StudentMarginal
from tests.support.data import quietly


def genes(samples, real, count=2000, seed=0):
    rng, x = np.random.default_rng(seed), np.arange(samples) % 2
    effects = rng.normal(0, 3, count) * (np.arange(count) < real * count)
    y = rng.normal(np.outer(x, effects), rng.lognormal(0, 0.3, count))
    return pd.DataFrame(y).add_prefix("g").assign(x=x), pd.Series(effects).add_prefix("g")


def test_a_t_is_recovered_from_its_marginal():
    loc, scale, df = (
        np.array([0.0, 0.3, -40, 9]),
        np.array([1, 2, 0.5, 1]),
        np.array([1, 4, 20, 300.0]),
    )
    found = shrinkage.Estimates.of(StudentMarginal(loc, scale, np.ones(4), df))
    assert_allclose([found.loc, found.scale, found.df], [loc, scale, df], rtol=1e-3, atol=1e-9)


def test_the_closed_forms_against_quadrature():
    rng = np.random.default_rng(0)
    each = shrinkage.Estimates(
        rng.standard_t(2, 200), rng.uniform(0.3, 1, 200), rng.choice([1.0, 2, 6], 200)
    )
    widths, grid = shrinkage.half_widths(each, np.arange(200)), np.linspace(-80, 80, 320_000)
    likelihoods = shrinkage._likelihoods(widths, each)[0]
    weights, found = shrinkage._weights(likelihoods), shrinkage.shrunk(each, np.arange(200))
    # At the optimum, moving weight to any component gains nothing.
    pulls = (1 / (likelihoods @ weights)) @ likelihoods + 9 * np.eye(len(weights))[0] / weights[0]
    assert pulls.max() < 209 * 1.001 and abs(weights.sum() - 1) < 1e-3
    prior = (np.abs(grid[:, None]) < widths) @ (weights[1:] / (2 * widths)) * (grid[1] - grid[0])
    for i in range(8):
        density = stats.t(each.df[i], each.loc[i], each.scale[i]).pdf
        mass, x = np.append(prior * density(grid), weights[0] * density(0)), np.append(grid, 0)
        mean = (mass := mass / mass.sum()) @ x
        wanted = mean, (mass @ (x - mean) ** 2) ** 0.5, min(mass @ (x <= 0), mass @ (x >= 0))
        assert_allclose(found[:, i], wanted, rtol=3e-3, atol=1e-4)


@pytest.mark.parametrize("samples", [6, 22])
@pytest.mark.parametrize("real", [0, 0.1, 0.5])
def test_the_list_holds_its_false_sign_rate(samples, real):
    table, effects = genes(samples, real)
    ranked = bj.fit_table(". ~ x", table).rank("x")
    assert ranked.lfsr.is_monotonic_increasing
    assert_allclose(ranked.s_value, ranked.lfsr.expanding().mean())
    listed = ranked[ranked.s_value <= 0.05]
    false = np.sum(np.sign(effects[listed.response].to_numpy()) != np.sign(listed.shrunk_mean))
    assert false <= stats.binom(len(listed), 0.05).ppf(0.99) and len(listed) >= 600 * real
    errors = [
        np.mean((effects[ranked.response].to_numpy() - ranked[c]) ** 2)
        for c in ("mean", "shrunk_mean")
    ]
    assert errors[1] < errors[0]


def test_a_contrast_with_a_constant_and_a_group_with_no_estimate():
    table = genes(22, 0.5, 200)[0]
    wanted = bj.fit_table(". ~ x", table).rank("x")
    moved = table.drop(columns="x").sub(table.x, axis=0).assign(x=table.x, bad=np.inf)
    fit = quietly(bj.fit_table, ". ~ x", moved)
    found = fit.rank("x + 1")
    assert list(found.response) == [*wanted.response, "bad"] and np.isnan(found.s_value.iloc[-1])
    assert_allclose(found.iloc[:-1, 1:-1], wanted.iloc[:, 1:-1], rtol=1e-3, atol=1e-6)
    plain = bj.fit_table(". ~ x", table).contrast("2 * x").iloc[:, 2:7]
    assert_allclose(fit.contrast("1 + (x + 0.5) * 2").iloc[:-1, 2:7], plain, atol=1e-9)
    assert "in the list" in bj.plot_rank(fit, "x + 1").get_legend().get_texts()[1].get_text()


def groups(seed, sizes, effects=0.0, spreads=1.0):
    """With each row's predictor and its effect on the row."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=len(g)) * np.broadcast_to(spreads, len(sizes))[g]
    rows = {"g": g, "x": x, "eta": np.broadcast_to(effects, len(sizes))[g] * x}
    return pd.DataFrame(rows), rng


def false_signs(ranked, effects):
    listed = ranked[ranked.s_value <= 0.05]
    return np.sum(np.sign(effects[listed.g]) != np.sign(listed.shrunk_mean)), len(listed)


FEW = np.arange(500) < 15


@pytest.mark.parametrize(
    ("rows", "noise", "spread"), [(40, 1, 1), (40, 4, 1), (5, 1, 0.05)], ids=["rows", "noise", "x"]
)
def test_a_few_unlike_groups_of_pure_noise_seldom_make_a_list(rows, noise, spread):
    lists = 0
    for seed in range(12):
        table, rng = groups(seed, np.where(FEW, 5, rows), spreads=np.where(FEW, spread, 1))
        table["y"] = rng.normal(size=len(table)) * np.where(FEW, noise, 1)[table.g]
        lists += bj.fit_table("y ~ x", table, by="g").rank("x").s_value.min() <= 0.05
    assert lists <= stats.binom(12, 0.05).ppf(0.99)


def test_moderation_has_the_tail_of_the_posterior_under_its_prior():
    rng, every = np.random.default_rng(0), np.arange(3000)
    df, unit = rng.choice([3.0, 30], 3000), rng.lognormal(0, 2, 3000)
    noise = 2 * np.sqrt(rng.f(df, 8))
    prior = shrinkage.NoisePrior.learnt(2 * np.log(noise), df)
    assert_allclose([prior.dfs[0, 0], np.exp(prior.log_variance)], [8, 4], rtol=0.15)
    each = shrinkage.Estimates(4 * unit * noise, unit * noise, df).moderated(every, noise)
    variance, parts = np.geomspace(1e-3, 1e6, 20_000), np.exp(prior.log_shares)
    laws = stats.invgamma(prior.dfs / 2, scale=prior.dfs * np.exp(prior.log_variance) / 2)
    for i in range(8):
        mass = np.sum(parts * laws.pdf(variance), 0) * stats.chi2(df[i]).pdf(
            df[i] * noise[i] ** 2 / variance
        )
        wanted = mass @ stats.norm.sf(4 * noise[i] / variance**0.5) / mass.sum()
        assert_allclose(stats.t(each.df[i]).sf(each.loc[i] / each.scale[i]), wanted, rtol=0.05)


EFFECTS = np.where(np.arange(300) < 90, np.linspace(0.3, 3, 300), 0)


def population(**noise):
    """What pooling those effects comes to, without the time that learning it takes."""
    noise = {"dfs": None, "scales": None} | {name: np.array([a]) for name, a in noise.items()}
    return bj.Population(np.array([[0, EFFECTS.mean()]]), np.diag([0.1, 0.35])[None], **noise)


def test_an_exact_pooled_fit_ranks_as_separate_ones_do(tmp_path):
    table, rng = groups(0, np.full(300, 20), EFFECTS)
    table["y"] = rng.normal(table.eta)
    fit = bj.fit_table("y ~ x", table, by="g", prior=population(dfs=30.0, scales=1.0))
    fit.save(tmp_path / "fit.bjx")
    found, wanted = (
        each.rank("2 * x - 0.1").sort_values("g")
        for each in (bj.load(tmp_path / "fit.bjx"), bj.fit_table("y ~ x", table, by="g"))
    )
    columns = ["shrunk_mean", "shrunk_sd", "lfsr"]
    assert_allclose(found[columns], wanted[columns], atol=1e-4)
    assert_allclose(found["mean"], 2 * fit.posterior.coef.mean[:, 1] - 0.1)


def weak_poisson_loss(x, y, u):
    """`u` is the intercept at the mean of x, and any slope per sd."""
    eta = u[0] + np.sum(u[1:]) * stats.zscore(x)
    prior = (u[0] - np.log((y.sum() + 0.5) / len(y))) ** 2 + np.sum(u[1:] ** 2)
    return prior / (2 * 2.5**2) - stats.poisson(np.exp(eta)).logpmf(y).sum()


def test_pooled_counts_rank_by_their_own_likelihoods(tmp_path):
    table, rng = groups(0, np.full(300, 20), EFFECTS)
    table["y"], model = rng.poisson(np.exp(table.eta)), {"family": "poisson", "by": "g"}
    fit = quietly(bj.fit_table, "y ~ x", table, prior=population(), method=bj.Laplace(), **model)
    fit.save(tmp_path / "fit.bjx")
    false, listed = false_signs(bj.load(tmp_path / "fit.bjx").rank("x"), EFFECTS)
    assert false <= stats.binom(listed, 0.05).ppf(0.99) and listed >= 45
    for g in (0, 60, 89, 200):
        rows = table[table.g == g]
        loss = partial(weak_poisson_loss, rows.x.to_numpy(), rows.y.to_numpy())
        wanted = 2 * (optimize.minimize(loss, [0]).fun - optimize.minimize(loss, [0, 0]).fun)
        deviance = fit.posterior.diagnostics.likelihood_deviance[g, 1]
        assert_allclose(deviance, wanted, atol=0.01)


def test_a_learnt_population_keeps_the_list_s_rate():
    table, rng = groups(0, np.full(300, 20), EFFECTS)
    fit = quietly(
        bj.fit_table, "y ~ x", table.assign(y=rng.normal(table.eta)), "g", prior=bj.Pooled()
    )
    false, listed = false_signs(fit.rank("x"), EFFECTS)
    assert false <= stats.binom(listed, 0.05).ppf(0.99) and listed >= 45


def test_dispersions_move_to_their_trend_but_for_one_that_stands_apart():
    rng, x = np.random.default_rng(0), np.arange(12) % 2
    level = np.geomspace(5, 5000, 400)
    truth = np.exp(1 + 0.4 * np.log(level) + rng.normal(0, 0.4, 400))
    truth[-1], slopes = 0.5, np.where(np.arange(400) == 300, 3.0, 0)
    y = rng.negative_binomial(truth, truth / (truth + level * np.exp(np.outer(x, slopes))))
    X, method = np.column_stack([1 + 0 * x, x]), bj.Laplace()
    post = quietly(bj.fit, X, y.T, bj.Pooled(coef=False), "negative_binomial", method)
    assert np.median(np.abs(np.log(post.prior.trend) - 1 - 0.4 * np.log(level))) < 0.15
    assert 0.2 < post.prior.scale[0] < 0.5
    errors = np.log(post.dispersion.quantile(0.5) / truth)
    assert np.std(errors[:-1]) < 0.4 and abs(errors[-1]) < 1
    assert abs(post.coef.mean[300, 1] - 3) < 3 * post.coef.sd[300, 1]


@pytest.mark.slow
def test_correlated_responses_with_no_effect_seldom_make_a_list():
    rng, x, lists = np.random.default_rng(0), np.arange(10) % 2, []
    for _ in range(40):
        y = rng.normal(size=(10, 600))
        y[:, :200] += 2 * rng.normal(size=(10, 1))
        ranked = bj.fit_table(". ~ x", pd.DataFrame(y).add_prefix("g").assign(x=x)).rank("x")
        lists.append(ranked.s_value.min() <= 0.05)
    assert sum(lists) <= stats.binom(40, 0.05).ppf(0.99)
