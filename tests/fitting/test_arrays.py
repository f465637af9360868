"""What `bj.fit` takes, what it gives back, and what it refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from tests.support.data import D_MEAN, D_X, D_Y, K, N, flagged, regressions

X, Y, W = regressions()


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"X": X[0, 0]}, "X"),
        ({"X": X[..., :0]}, "k >= 1"),
        ({"y": Y[:, 1:]}, r"\by\b"),
        ({"y": Y[..., None]}, r"\by\b"),
        ({"y": Y[1:]}, "broadcast"),
        ({"y": Y.astype(complex)}, r"\by\b"),
        ({"X": X.astype(str)}, "X"),
        ({"weights": W[:, 1:]}, "weights"),
        ({"offset": W[:, 1:]}, "offset"),
        ({"trials": W}, "trials"),
        ({"family": "gausian"}, "gaussian"),
        ({"family": "poisson", "prior": bj.Jeffreys()}, "poisson"),
        ({"family": "poisson", "method": bj.Exact()}, "poisson"),
        ({"prior": "flat"}, "prior"),
        ({"prior": bj.Jeffreys}, "prior"),
        ({"prior": bj.Conjugate(0, 1, np.ones(5), 1)}, "broadcast"),
        ({"method": "exactly"}, "method"),
        ({"dtype": np.int32}, "dtype"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_mistake_in_the_call_is_named_before_anything_compiles(change, names, compilations):
    with pytest.raises((ValueError, TypeError), match=names):
        bj.fit(**{"X": X, "y": Y, **change})
    assert compilations == []


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (lambda post: post.coef.interval(95), "level"),
        (lambda post: post.sigma.quantile(1.5), r"\bq\b|quantile"),
        (lambda post: post.predict(X[..., :2]), "column"),
        (lambda post: post.predict(X).interval(0), "level"),
        (lambda post: post.linear(np.eye(K + 1)), r"\bA\b"),
        (lambda post: post.update(X[..., :2], Y), "column"),
        (lambda post: post.merge(bj.fit(X[..., :1], Y)), "coefficients"),
        (lambda post: post.sample(0, -1), "num_draws"),
    ],
)
def test_a_mistake_in_using_a_posterior_is_named(call, names):
    with pytest.raises(ValueError, match=names):
        call(bj.fit(X, Y))


@pytest.mark.usefixtures("reducer")
def test_a_negative_weight_flags_its_problem_alone():
    weights = W.copy()
    weights[2, 0] = -1
    assert_array_equal(flagged(bj.fit, X, Y, weights=weights).usable, [True, True, False, True])


def test_the_one_warning_counts_the_problems_and_points_at_the_caller():
    weights = W.copy()
    weights[[1, 3], 2:] = 0
    with pytest.warns(bj.StatusWarning, match=r"2 of 4") as caught:
        post = bj.fit(X, Y, weights=weights)
    assert bj.Status(int(post.status[1])).name.lower() in str(caught[0].message)
    assert [warning.filename for warning in caught] == [__file__]


def test_lists_are_arrays():
    assert_allclose(bj.fit(D_X.tolist(), D_Y.tolist()).coef.mean, D_MEAN, atol=1e-7)


@pytest.mark.usefixtures("reducer")
def test_any_memory_layout_is_read_rightly_and_left_unchanged():
    wide = np.zeros((len(X), 2 * N, K), dtype=">f8")
    wide[:, ::-2] = X
    wide.flags.writeable = False
    y, weights = np.asfortranarray(Y), W.copy()
    expected = bj.fit(X, Y, weights=W).coef.mean
    assert_allclose(bj.fit(wide[:, ::-2], y, weights=weights).coef.mean, expected, rtol=1e-12)
    assert_array_equal([y, weights], [Y, W])


@pytest.mark.usefixtures("reducer")
def test_float32_numpy_input_is_computed_in_float64_unless_asked():
    single = X.astype(np.float32), Y.astype(np.float32)
    expected = bj.fit(*(values.astype(float) for values in single)).coef.mean
    assert_allclose(bj.fit(*single).coef.mean, expected, rtol=1e-12)
    narrow = bj.fit(*single, dtype=np.float32)
    assert narrow.coef.mean.dtype == narrow.coef.interval()[0].dtype == np.float32
    assert_allclose(narrow.coef.mean, expected, atol=1e-4)


def test_one_jax_input_makes_the_results_jax_arrays_of_its_precision(x64):
    for dtype in (jnp.float32, jnp.float64):
        mean = bj.fit(X, jnp.asarray(Y, dtype)).coef.mean
        assert isinstance(mean, jax.Array)
        assert mean.dtype == dtype


def test_a_problem_too_ill_conditioned_for_float32_is_flagged():
    shifted = X.copy()
    shifted[1, :, 1] += 1e6
    assert bj.fit(shifted, Y).ok.all()
    post = flagged(bj.fit, jnp.asarray(shifted), jnp.asarray(Y))
    assert_array_equal(post.ok, [True, False, True, True])
