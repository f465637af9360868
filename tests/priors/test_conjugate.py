"""The ways of writing a conjugate prior, and Zellner's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesjax as bj
from tests.support import dense
from tests.support.data import K, N, regressions


def test_isotropic_and_diagonal_read_one_vector_in_their_own_ways():
    X, y, w = regressions(batch=())
    precisions = np.array([0.1, 2.0, 30.0])  # as many as there are columns, so a guess could err
    rest = dense.DF, dense.SCALE
    sweep = bj.fit(X, y, bj.Conjugate.isotropic(dense.MEAN, precisions, *rest), weights=w)
    for i, precision in enumerate(precisions):
        dense.assert_matches(sweep[i], dense.conjugate(X, y, w, precision=precision * np.eye(K)))
    single = bj.fit(X, y, bj.Conjugate.diagonal(dense.MEAN, precisions, *rest), weights=w)
    dense.assert_matches(single, dense.conjugate(X, y, w, precision=np.diag(precisions)))


def test_scalars_stand_for_every_coefficient():
    X, y, w = regressions()
    post = bj.fit(X, y, bj.Conjugate(2, 0.5, 4, 3), weights=w)
    expected = dense.conjugate(X[0], y[0], w[0], np.full(K, 2.0), 0.5 * np.eye(K), 4, 3)
    dense.assert_matches(post[0], expected)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("df", -1),
        ("df", np.nan),
        ("scale", -1),
        ("scale", 0),
        ("mean", np.nan),
        ("mean", np.zeros(K + 1)),
        ("precision", -1),
        ("precision", np.ones(K)),
        ("precision", np.eye(K + 1)),
        ("precision", np.diag([1.0, -1, 1])),
        ("precision", np.triu(np.ones((K, K)))),
    ],
)
def test_a_bad_prior_is_refused_by_name(field, value):
    X, y, _ = regressions()
    with pytest.raises(ValueError, match=field):
        bj.fit(X, y, bj.Conjugate(**{"mean": 0, "precision": 1, "df": 1, "scale": 1, field: value}))


def test_zellner_refuses_a_negative_g():
    with pytest.raises(ValueError, match=r"\bg\b"):
        bj.Zellner(-1)


@pytest.mark.usefixtures("reducer")
@pytest.mark.parametrize("g", [None, 7.0])
@pytest.mark.slow("portable")
def test_zellner_bayes_factor_against_the_intercept_alone(g):
    X, y, w = regressions()
    full, null = (bj.fit(columns, y, bj.Zellner(g), weights=w) for columns in (X, X[..., :1]))
    unexplained = [
        (N - K)
        * dense.jeffreys(X[i], y[i], w[i]).scale ** 2
        / (w[i] @ (y[i] - np.average(y[i], weights=w[i])) ** 2)
        for i in range(len(X))
    ]
    g = g or N
    expected = (N - K) / 2 * np.log1p(g) - (N - 1) / 2 * np.log1p(g * np.array(unexplained))
    assert_allclose(full.log_evidence - null.log_evidence, expected, rtol=1e-9)


@pytest.mark.usefixtures("reducer")
def test_under_zellner_a_shift_of_y_moves_only_the_intercept_wherever_it_is():
    X, y, w = regressions()
    base = bj.fit(X, y, bj.Zellner(), weights=w)
    moved = bj.fit(X[..., ::-1] * [1, 1, 4], y + 1000, bj.Zellner(), weights=w)
    assert_allclose(moved.coef.mean[:, ::-1] * [4, 1, 1] - [1000, 0, 0], base.coef.mean, atol=1e-9)
    assert_allclose(moved.coef.sd[:, ::-1] * [4, 1, 1], base.coef.sd, rtol=1e-9)
