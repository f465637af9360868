"""Who teaches a population, and when a pooled answer is flagged."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from bayesjax.routes.pooling.population import Search
from tests.support.data import flagged

ONES = np.ones((3, 1))


def ratings(noise):
    rng = np.random.default_rng(0)
    latent = 4.3 + 0.8 * rng.normal(size=(400, 1)) + noise * rng.normal(size=(400, 3))
    return np.clip(np.round(latent), 1, 5)


@pytest.mark.parametrize(("noise", "single"), [(0.5, 0), (0.1, 0), (0.5, 200)])
@pytest.mark.slow
def test_groups_that_tie_teach_the_population(noise, single):
    y = ratings(noise)
    y[:single, 1:] = np.nan
    post = bj.fit(ONES, y, bj.Pooled())
    assert post.ok.all()
    assert_allclose(post.prior.mean, np.nanmean(y, axis=1).mean(), atol=post.prior.main.means.std())


def test_ties_count_towards_the_pooled_noise():
    y = ratings(0.5)
    post = bj.fit(ONES, y, bj.Pooled(coef=False))
    assert post.ok.all()
    # Without them it would be a quarter higher.
    assert_allclose(post.prior.scale, np.sqrt(y.var(axis=1, ddof=1).mean()), rtol=0.1)


def test_a_population_that_fails_its_check_flags_every_group(monkeypatch):
    draws = Search.draws
    monkeypatch.setattr(Search, "draws", lambda *given: (draws(*given)[0], False))
    post = flagged(bj.fit, ONES, ratings(0.5), bj.Pooled())
    assert_array_equal(post.status, bj.Status.POOR_POOLING)


def test_a_later_group_that_contradicts_the_population_is_flagged():
    y = ratings(0.5)
    population = bj.fit(ONES, y, bj.Pooled()).prior
    y[0] += 30
    assert_array_equal(flagged(bj.fit, ONES, y, population).ok, np.arange(400) > 0)


@pytest.mark.slow
def test_genes_far_from_the_rest_keep_their_answers(optimised):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(22), np.arange(22) % 2])
    coef = np.column_stack([rng.normal(5, 1.5, 400), rng.normal(0, 0.05, 400)])
    coef[:2] = [[10.7, -8], [0.2, 8.2]]
    y = rng.negative_binomial(50, 50 / (50 + np.exp(coef @ X.T)))
    post = bj.fit(X, y, bj.Pooled(), "negative_binomial")
    assert post.ok.all() and post.prior.sd[1] < 0.08
    assert_allclose(post.coef.mean[:, 1], coef[:, 1], atol=0.3)


def test_a_group_that_its_rows_set_apart_keeps_its_answer_and_moves_no_other():
    y = ratings(0.5)
    before = bj.fit(ONES, y, bj.Pooled())
    y[0] = [2999.6, 3000, 3000.4]
    after = bj.fit(ONES, y, bj.Pooled())
    assert after.ok.all() and after.prior.share < 0.02
    assert_allclose([after.coef.mean[0, 0], after.sigma.mean[0]], [3000, 0.45], atol=0.15)
    moved = ((after.coef.mean - before.coef.mean) / before.coef.sd)[1:]
    assert abs(moved).max() < 0.2 and np.sqrt(np.mean(moved**2)) < 0.05


@pytest.mark.parametrize("coef", [["price"], "price", None])
def test_coef_is_true_or_false(coef):
    with pytest.raises(ValueError, match="coef must be True or False"):
        bj.Pooled(coef=coef)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3, 6])
def test_a_few_alike_groups_are_not_all_set_apart(count, optimised):
    y = np.random.default_rng(0).normal(size=(count, 400))
    post = bj.fit(np.ones((400, 1)), y, bj.Pooled())
    assert post.ok.all() and post.own_prior.share.max() < 0.05
    assert_allclose(post.coef.mean[:, 0], y.mean(1), atol=0.1)


@pytest.mark.parametrize("seed", [0, 30, 59, 183])
def test_a_group_in_the_populations_tail_gains_no_second_mode(seed):
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=(10, 20)).T, rng.normal(size=(20, 1))
    X, y = np.stack([np.ones_like(x), x], -1), 1 + x + level + rng.normal(size=(10, 20)).T
    pooled, alone = bj.fit(X, y, bj.Pooled()), bj.fit(X, y).coef
    assert pooled.ok.all()
    # Pooled noise can widen a group whose rows happen to agree, but not beyond the widest.
    assert np.all(pooled.coef.sd < alone.sd.max(0))
    assert np.all((pooled.coef.mean > alone.mean.min(0)) & (pooled.coef.mean < alone.mean.max(0)))
