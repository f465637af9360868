"""Rows that arrive in pieces give the posterior of one fit."""

from itertools import permutations

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from tests.support import dense
from tests.support.data import B, N, flagged, quietly, regressions

PIECES = [slice(0, 2), slice(2, 7), slice(7, N)]  # the first has fewer rows than columns


def piece(rows):
    X, y, w = regressions()
    return {
        "X": X[:, rows],
        "y": y[:, rows] + 1,
        "weights": w[:, rows],
        "offset": 1 + 0 * y[:, rows],
    }


def assert_is_one_fit(post, name):
    X, y, w = regressions()
    assert post.ok.all()
    assert_array_equal(post.n, N)
    for i in range(B):
        dense.assert_matches(post[i], dense.SOLVERS[name](X[i], y[i], w[i]))
    if name == "conjugate":
        assert_allclose(post.log_evidence, list(map(dense.log_evidence, X, y, w)), rtol=1e-10)


@pytest.mark.usefixtures("reducer")
@pytest.mark.parametrize("name", dense.SOLVERS)
@pytest.mark.slow("portable")
def test_updates_in_any_order(name):
    for first, *rest in permutations(PIECES):
        start = post = quietly(bj.fit, prior=dense.prior(name), **piece(first))
        for rows in rest:
            post = post.update(**piece(rows))
        assert_is_one_fit(post, name)
        assert jax.tree.structure(post) == jax.tree.structure(start)


@pytest.mark.parametrize("name", dense.SOLVERS)
def test_merges_in_any_order_count_the_prior_once(name):
    parts = [quietly(bj.fit, prior=dense.prior(name), **piece(rows)) for rows in PIECES]
    for a, b, c in permutations(parts):
        assert_is_one_fit(a.merge(b).merge(c), name)


def test_merge_refuses_different_priors():
    X, y, _ = regressions()
    post = bj.fit(X, y, bj.Conjugate(0, 1, 1, 1))
    for other in (bj.Jeffreys(), bj.Conjugate(0, 2, 1, 1), bj.Conjugate(0, 1, 1, 3)):
        with pytest.raises(ValueError, match="prior"):
            post.merge(bj.fit(X, y, other))


def test_the_default_g_follows_the_rows_seen_so_far():
    X, y, w = regressions()
    post = bj.fit(prior=bj.Zellner(), **piece(slice(0, 7))).update(**piece(slice(7, N)))
    dense.assert_matches(post[0], dense.zellner(X[0], y[0], w[0], g=N))


def test_params_are_the_prior_for_the_next_rows():
    X, y, w = regressions()
    first = bj.fit(prior=dense.prior("conjugate"), **piece(slice(0, 7)))
    second = bj.fit(prior=first.params, **piece(slice(7, N)))
    dense.assert_matches(second[0], dense.conjugate(X[0], y[0], w[0]))
    whole = dense.log_evidence(X[0], y[0], w[0])
    assert_allclose(first.log_evidence[0] + second.log_evidence[0], whole)


def test_more_rows_mend_a_column_that_was_all_zero():
    X, y, w = regressions()
    X[:, :7, 2] = 0
    post = flagged(bj.fit, X[:, :7], y[:, :7], weights=w[:, :7])
    post = post.update(X[:, 7:], y[:, 7:], weights=w[:, 7:])
    assert post.ok.all()
    dense.assert_matches(post[0], dense.jeffreys(X[0], y[0], w[0]))


@pytest.mark.parametrize("discount", [1.0, 0.6])
def test_a_discount_raises_the_earlier_likelihood_to_its_power(discount):
    X, y, w = regressions()
    first = bj.fit(prior=dense.prior("conjugate"), **piece(slice(0, 7)))
    post = first.update(**piece(slice(7, N)), discount=discount)
    expected = dense.conjugate(X[0], y[0], w[0] * np.where(np.arange(N) < 7, discount, 1))
    df = dense.DF + 7 * discount + (N - 7)
    expected.df, expected.scale = df, expected.scale * np.sqrt(expected.df / df)
    dense.assert_matches(post[0], expected)


@pytest.mark.parametrize("discount", [-0.1, 1.5, np.nan])
def test_a_discount_outside_zero_to_one_is_refused(discount):
    X, y, _ = regressions()
    with pytest.raises(ValueError, match="discount"):
        bj.fit(X, y).update(X, y, discount=discount)
