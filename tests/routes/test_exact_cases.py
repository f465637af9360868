"""Mistakes that users have met in other libraries, each with its known answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesjax as bj
from tests.support import dense
from tests.support.data import D_MEAN, D_RSS, D_X, D_Y, K, flagged, regressions, unit_prior

pytestmark = [
    pytest.mark.usefixtures("reducer"),
    pytest.mark.filterwarnings("error::bayesjax.StatusWarning"),
]

SEVEN_PLACES = {"atol": 1e-7, "rtol": 0}
TWICE = D_X[:, [0, 1, 1]]


def test_six_points():
    post = bj.fit(D_X, D_Y)
    assert_allclose(post.coef.mean, D_MEAN, **SEVEN_PLACES)
    assert post.params.df == 4
    assert_allclose(4 * post.params.scale**2, D_RSS, **SEVEN_PLACES)


def test_prediction_far_from_the_origin():
    new = bj.fit(D_X + np.array([0, 100]), D_Y).predict(np.array([[1, 102.5]]))
    expected = stats.t(4, 3.5, 1.0488088)
    assert_allclose(np.ravel(new.interval(0.9)), expected.interval(0.9), atol=1e-6)
    assert_allclose(new.aleatoric_var + new.epistemic_var, expected.var(), atol=1e-6)


def test_a_timestamp_as_predictor():
    post = bj.fit(D_X + np.array([0, 1.7e9]), D_Y)
    assert post.ok
    assert_allclose(post.coef.mean[1], D_MEAN[1], **SEVEN_PLACES)


def test_evidence():
    assert_allclose(bj.fit(D_X, D_Y, unit_prior()).log_evidence, -12.087342, atol=1e-6)


def test_weights_are_precisions_and_not_counts():
    weights = np.full(6, 4.0)
    post = bj.fit(D_X, D_Y, unit_prior(), weights=weights)
    assert_allclose(post.log_evidence, -12.6201787, **SEVEN_PLACES)
    assert bj.fit(D_X, D_Y, weights=weights).params.df == 4


def test_one_row_leaves_an_unseen_coefficient_at_its_prior():
    post = bj.fit(np.array([[1.0, 1, 0]]), np.array([3.0]), unit_prior())
    assert_allclose(post.coef.mean, [1, 1, 0], atol=1e-14)
    assert_allclose(post.params.precision[2], [0, 0, 1], atol=1e-14)


def test_a_missing_response():
    post = bj.fit(D_X, np.append(D_Y[:5], np.nan))
    assert_allclose(post.coef.mean, [1.4, 0.8])
    assert (post.params.df, post.n) == (3, 5)


def test_a_constant_response_under_a_proper_prior():
    post = bj.fit(D_X, np.full(6, 7.0), unit_prior())
    assert_allclose(post.coef.mean, [4.6526946, 0.6287425], **SEVEN_PLACES)


@pytest.mark.parametrize("coef", [(0.1, 0.7), (7.0, 0.0), (0.0, 0.0)])
def test_a_perfect_fit_gives_the_coefficients_and_says_the_noise_is_unknown(coef):
    post = flagged(bj.fit, D_X, D_X @ coef)
    assert post.status == bj.Status.PERFECT_FIT
    assert_allclose(post.coef.mean, coef, atol=1e-14)


@pytest.mark.parametrize("rows", [0, 1, K])
def test_a_group_with_too_few_rows_is_flagged_alone(rows):
    X, y, w = regressions()
    w[1, rows:] = 0
    post = flagged(bj.fit, X, y, weights=w)
    assert_array_equal(post.ok, [True, False, True, True])
    assert post.n[1] == rows
    assert not np.isfinite(post.coef.sd[1]).any()
    dense.assert_matches(post[2], dense.jeffreys(X[2], y[2], w[2]))


def test_an_empty_group_returns_a_proper_prior():
    X, y, w = regressions()
    w[1] = 0
    post = bj.fit(X, y, dense.prior("conjugate"), weights=w)
    assert post.n[1] == 0
    dense.assert_matches(post[1], dense.Dense(dense.MEAN, dense.PRECISION, dense.DF, dense.SCALE))
    assert_allclose(post.log_evidence[1], 0, atol=1e-12)


def test_arrays_with_no_rows_return_a_proper_prior():
    post = bj.fit(np.empty((0, K)), np.empty(0), dense.prior("conjugate"))
    dense.assert_matches(post, dense.Dense(dense.MEAN, dense.PRECISION, dense.DF, dense.SCALE))


@pytest.mark.parametrize("name", dense.SOLVERS)
@pytest.mark.parametrize("where", ["X", "y", "weights", "offset"])
def test_an_infinite_value_flags_its_group_alone(where, name):
    X, y, w = regressions()
    data = {"X": X, "y": y, "weights": w, "offset": np.zeros_like(y)}
    data[where][1, 5] = np.inf
    post = flagged(bj.fit, prior=dense.prior(name), **data)
    assert_array_equal(post.usable, [True, False, True, True])
    assert np.isnan(post.coef.mean[1]).all()
    dense.assert_matches(post[2], dense.SOLVERS[name](X[2], y[2], w[2]))


def test_a_repeated_column_under_a_proper_prior_shares_the_slope():
    assert_allclose(bj.fit(TWICE, D_Y, unit_prior()).coef.mean[1:], 0.4923547, **SEVEN_PLACES)


@pytest.mark.parametrize("multiple", [1.0, 0.1, -3e6])
def test_a_repeated_column_under_jeffreys_leaves_what_is_identified(multiple):
    post, plain = flagged(bj.fit, TWICE * [1, 1, multiple], D_Y), bj.fit(D_X, D_Y)
    assert post.status == bj.Status.NOT_IDENTIFIED
    assert post.params.df == 4
    assert_allclose(post.coef.mean, [D_MEAN[0], np.nan, np.nan], **SEVEN_PLACES)
    assert_allclose(post.coef.sd, [plain.coef.sd[0], np.nan, np.nan])

    combinations = post.linear(np.array([[0, 1, multiple], [0, 1, -multiple]]))
    assert_allclose(combinations.mean, [D_MEAN[1], np.nan], **SEVEN_PLACES)
    assert_allclose(combinations.sd, [plain.coef.sd[1], np.nan])


@pytest.mark.parametrize("position", [0, 1, 2])
def test_an_all_zero_column_leaves_the_other_coefficients_as_they_were(position):
    post, plain = flagged(bj.fit, np.insert(D_X, position, 0, axis=1), D_Y), bj.fit(D_X, D_Y)
    assert post.status == bj.Status.NOT_IDENTIFIED
    assert_allclose(post.coef.mean, np.insert(D_MEAN, position, np.nan), **SEVEN_PLACES)
    assert_allclose(post.coef.interval(), np.insert(plain.coef.interval(), position, np.nan, 1))
    assert_allclose(post.sigma.mean, plain.sigma.mean)

    rows = np.insert(D_X[:2], position, [0, 1], axis=1)  # the second needs the lost coefficient
    assert_allclose(post.predict(rows).mean, [D_MEAN[0], np.nan], **SEVEN_PLACES)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.bool_])
def test_integers_and_booleans_are_cast_before_any_arithmetic(dtype):
    X, y, w = regressions()
    if dtype is np.bool_:
        X, y, w = X > 0.5, y > np.median(y, axis=1, keepdims=True), w > 0
    else:
        X, y, w = ((100 + 2 * values).astype(dtype) for values in (X, y, w))
    post = bj.fit(X, y, weights=w)
    assert post.coef.mean.dtype == np.float64
    dense.assert_matches(post[0], dense.jeffreys(*(v[0].astype(float) for v in (X, y, w))))
