"""Who teaches a population, and when a pooled answer is flagged."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from bayesjax.routes.pooling import hyperposterior
from tests.support.data import flagged, quietly

ONES = np.ones((3, 1))


def ratings(noise):
    rng = np.random.default_rng(0)
    latent = 4.3 + 0.8 * rng.normal(size=(400, 1)) + noise * rng.normal(size=(400, 3))
    return np.clip(np.round(latent), 1, 5)


@pytest.mark.parametrize(("noise", "single"), [(0.5, 0), (0.1, 0), (0.5, 200)])
def test_groups_that_tie_teach_the_population(noise, single):
    y = ratings(noise)
    y[:single, 1:] = np.nan
    post = bj.fit(ONES, y, bj.Pooled())
    assert post.ok.all()
    assert_allclose(post.prior.mean, np.nanmean(y, axis=1).mean(), atol=post.prior.means.std())


def test_ties_count_towards_the_pooled_noise():
    y = ratings(0.5)
    post = bj.fit(ONES, y, bj.Pooled(coef=False))
    assert post.ok.all()
    # Without them it would be a quarter higher.
    assert_allclose(post.prior.scale, np.sqrt(y.var(axis=1, ddof=1).mean()), rtol=0.1)


def test_a_population_that_has_not_settled_flags_every_group(monkeypatch):
    monkeypatch.setattr(hyperposterior, "MAX_STEPS", 1)
    post = flagged(bj.fit, ONES, ratings(0.5), bj.Pooled())
    assert_array_equal(post.status, bj.Status.POOR_POOLING)


def test_a_later_group_that_contradicts_the_population_is_flagged():
    y = ratings(0.5)
    population = bj.fit(ONES, y, bj.Pooled()).prior
    y[0] += 30
    assert_array_equal(flagged(bj.fit, ONES, y, population).ok, np.arange(400) > 0)


@pytest.mark.slow
def test_genes_far_from_the_rest_are_right_or_flagged():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(22), np.arange(22) % 2])
    coef = np.column_stack([rng.normal(5, 1.5, 400), rng.normal(0, 0.05, 400)])
    coef[:2] = [[10.7, -8], [0.2, 8.2]]
    y = rng.negative_binomial(50, 50 / (50 + np.exp(coef @ X.T)))
    post = quietly(bj.fit, X, y, bj.Pooled(), "negative_binomial", bj.Laplace())
    trusted = post.status != bj.Status.POOR_POOLING
    assert_allclose(post.coef.mean[trusted, 1], coef[trusted, 1], atol=0.5)


@pytest.mark.parametrize("coef", [["price"], "price", None])
def test_coef_is_true_or_false(coef):
    with pytest.raises(ValueError, match="coef must be True or False"):
        bj.Pooled(coef=coef)
