"""What every route promises. A new route is one line in `ROUTES`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from tests.support import dense
from tests.support.data import B, K, flagged, regressions


@dataclass(frozen=True)
class Route:
    method: object
    error: float  # allowed in a mean, in posterior sds, and in an sd, as a share of it
    random: bool = False
    differentiable: bool = False


ROUTES = [
    Route(bj.Exact(), error=1e-9, differentiable=True),
    Route(bj.Laplace(), error=0.2, differentiable=True),  # its sigma is a mode, 0.16 sd low
    Route(bj.Importance(), error=0.1, random=True),
    Route(bj.Auto(), error=0.1, random=True),
    Route(bj.HMC(), error=0.1, random=True),
    Route(bj.NUTS(), error=0.1, random=True),
    Route(bj.MCMC(), error=0.1, random=True),
    Route(bj.SVI(), error=0.05, random=True),
    Route(bj.SVGD(), error=0.1, random=True),
]

# Enough rows for the posterior to be near Normal, so that every route can be right.
ROWS = 400
X, Y, W = regressions(n=ROWS)
X[3], Y[3], W[3] = X[2], Y[2], W[2]  # two identical problems
TRUTHS = list(map(dense.conjugate, X, Y, W))
NEW = X[0, :5]
SINGLE_ERROR = 1e-3  # what float32 adds


def each_route(routes):
    names = [type(route.method).__name__ for route in routes]
    return pytest.mark.parametrize("route", routes, ids=names, indirect=True)


@pytest.fixture(scope="module", params=ROUTES, ids=lambda route: type(route.method).__name__)
def route(request):
    return request.param


@pytest.fixture(scope="module")
def post(route):
    return fit(route)


def fit(route, X=X, y=Y, weights=W, key=0):
    return bj.fit(X, y, dense.prior("conjugate"), method=route.method, weights=weights, key=key)


def assert_near(marginal, index, expected, error):
    sd = expected.std()
    assert_allclose((marginal.mean[index] - expected.mean()) / sd, 0, atol=error)
    assert_allclose(marginal.sd[index] / sd, 1, atol=error)
    # A 5% quantile from draws has about twice the error of their mean.
    bounds = np.array(marginal.interval(0.9))[:, index]
    assert_allclose((bounds - expected.interval(0.9)) / sd, 0, atol=2.2 * error)
    assert_allclose(marginal.cdf(marginal.quantile(0.3)), 0.3, atol=max(error / 10, 1e-9))


def test_the_answer_is_the_exact_one(route, post):
    assert_array_equal(post.status, bj.Status.OK)
    for i, truth in enumerate(TRUTHS):
        coef = truth.linear(np.eye(K))
        assert_near(post.coef, i, coef, route.error)
        assert_near(post.linear(NEW), i, truth.linear(NEW), route.error)
        gap = post.coef.cov[i] - truth.shape * truth.df / (truth.df - 2)
        assert_allclose(gap / np.outer(coef.std(), coef.std()), 0, atol=2 * route.error)
        bounds = np.sqrt(truth.variance.interval(0.9))
        sd = truth.scale / np.sqrt(2 * truth.df)
        assert_allclose(post[i].sigma.interval(0.9), bounds, atol=2.2 * route.error * sd, rtol=0)


def test_the_evidence_is_the_exact_one(route, post):
    exact = fit(ROUTES[0]).log_evidence
    assert_allclose(post.log_evidence, exact, rtol=0, atol=1.5 * route.error)


@pytest.mark.slow("NUTS", "HMC", "SVGD", "Laplace", "Importance")
def test_leaving_rows_out_gives_the_exact_scores(route, post):
    own, exact = (each.loo(X, Y, weights=W) for each in (post, fit(ROUTES[0])))
    assert_allclose(own.pointwise, exact.pointwise, rtol=route.error / 4 + 1e-9)
    assert_allclose(own.se, np.sqrt(ROWS) * exact.pointwise.std(1), rtol=route.error / 4 + 1e-9)
    assert_allclose(own.mean, exact.mean, atol=route.error / 2)
    assert (own.pareto_k < 0.7).mean() > 0.99


def test_predictions_are_the_exact_ones(route, post):
    weights = W[0, :5]
    new, truth = post.predict(NEW, weights=weights), TRUTHS[0]
    line, response = truth.linear(NEW), truth.linear(NEW, 1 / weights)
    assert_allclose((new.mean[0] - line.mean()) / line.std(), 0, atol=route.error)
    assert_allclose(new.epistemic_var[0], line.var(), rtol=2 * route.error)
    # The noise hardly depends on the posterior's spread, so these are far closer.
    close = max(route.error / 4, 1e-8)
    assert_allclose(new.aleatoric_var[0], truth.variance.mean() / weights, rtol=close)
    assert_allclose(np.array(new.interval(0.9))[:, 0], response.interval(0.9), atol=close)
    assert_allclose(np.array(new.mean_interval(0.9))[:, 0], line.interval(0.9), atol=2 * close)
    assert_allclose(new.log_prob(Y[0, :5])[0], response.logpdf(Y[0, :5]), atol=2 * close)


def test_numpy_input_gives_float64_numpy_results_of_the_stated_shapes(route, post):
    new, draws = post.predict(NEW), post.sample(0, 7)
    results = {
        (B,): [post.sigma.mean, post.sigma.sd, *post.sigma.interval(), post.sigma.cdf(1.0)],
        (B, K): [post.coef.mean, post.coef.sd, post.coef.quantile(0.5), post.coef.cdf(0.0)],
        (B, K, K): [post.coef.cov],
        (B, 5): [new.mean, new.aleatoric_var, new.epistemic_var, *new.interval()],
        (B, 7): [draws.sigma],
        (B, 7, K): [draws.coef],
        (B, 7, 5): [new.sample(0, 7)],
    }
    for shape, arrays in results.items():
        assert {(type(a), a.dtype.name, a.shape) for a in arrays} == {
            (np.ndarray, "float64", shape)
        }
    assert_array_equal(post.n, [ROWS] * B)
    assert {leaf.shape[0] for leaf in jax.tree.leaves(post.diagnostics)} == {B}
    assert post.method == route.method


def test_results_are_immutable_pytrees_of_problems(post):
    with pytest.raises(AttributeError):
        post.status = None
    picked = jax.tree.map(lambda leaf: leaf[[2, 0]], post)
    assert_allclose(picked.coef.sd, post.coef.sd[[2, 0]])
    assert_allclose(post[2].coef.interval(), np.array(post.coef.interval())[:, 2])


@pytest.mark.slow("NUTS", "HMC")
def test_a_problem_alone_equals_the_same_in_a_batch(route):
    keys = jax.random.split(jax.random.key(1), B)
    batch, alone = fit(route, key=keys), fit(route, X[1], Y[1], W[1], keys[1])
    # Far closer than two runs with different keys would be.
    assert_allclose(alone.coef.mean, batch.coef.mean[1], rtol=0, atol=1e-5 * route.error + 1e-13)


@pytest.mark.slow("NUTS", "HMC")
def test_padded_rows_and_a_new_key_need_no_compiling(route, post, compilations):
    y, weights = Y.copy(), W.copy()
    y[0, :50], weights[0, 50:100] = np.nan, 0
    again = fit(route, y=y, weights=weights, key=5)
    assert compilations == []
    assert again.n[0] == ROWS - 100
    truth = dense.conjugate(X[0, 100:], Y[0, 100:], W[0, 100:])
    assert_near(again.coef, 0, truth.linear(np.eye(K)), route.error)
    assert (again.coef.mean[1:] != post.coef.mean[1:]).all() == route.random


@pytest.mark.slow("NUTS", "HMC")
def test_a_bad_problem_leaves_its_neighbours_alone(route, post):
    spoilt = X.copy()
    spoilt[1, 0, 1] = np.inf
    result = flagged(fit, route, spoilt)
    assert_array_equal(result.usable, [True, False, True, True])
    assert result.status[1] == bj.Status.INVALID_DATA
    assert np.isnan([result.coef.mean[1], result.coef.sd[1], *result.sample(0, 7).coef[1]]).all()
    assert np.isnan(result.predict(NEW).mean[1]).all()
    assert_array_equal(result.coef.mean[[0, 2, 3]], post.coef.mean[[0, 2, 3]])


def test_draws_depend_on_the_key_and_on_the_problem(route, post):
    draws = post.sample(1, 7).coef
    assert_array_equal(post.sample(1, 7).coef, draws)
    assert not np.allclose(post.sample(2, 7).coef, draws)
    assert not np.allclose(draws[2], draws[3])
    assert (post.coef.mean[2] != post.coef.mean[3]).all() == route.random


@pytest.mark.slow("HMC", "NUTS", "SVGD")
def test_float32_on_request_for_numpy_input(route):
    post = bj.fit(X, Y, dense.prior("conjugate"), method=route.method, weights=W, dtype="float32")
    assert (type(post.coef.mean), post.coef.mean.dtype) == (np.ndarray, np.float32)
    assert_allclose(
        post.coef.sd[0], TRUTHS[0].linear(np.eye(K)).std(), rtol=route.error + SINGLE_ERROR
    )


@pytest.mark.slow("HMC", "SVGD")
def test_float32_under_jit_and_vmap(route):
    keys = jax.random.split(jax.random.key(0), B)
    spoilt = jnp.asarray(Y).at[1, 0].set(jnp.inf)
    post = jax.jit(jax.vmap(lambda *data: fit(route, *data)))(X, spoilt, W, keys)
    assert isinstance(post.coef.mean, jax.Array)
    assert post.coef.mean.dtype == post.sigma.sd.dtype == jnp.float32
    assert_array_equal(post.usable, [True, False, True, True])
    truth, error = TRUTHS[0].linear(np.eye(K)), route.error + SINGLE_ERROR
    assert_allclose((np.asarray(post.coef.mean)[0] - truth.mean()) / truth.std(), 0, atol=error)
    assert_allclose(np.asarray(post.coef.sd)[0], truth.std(), rtol=error)


@each_route([route for route in ROUTES if route.random])
def test_a_random_route_needs_a_key_when_traced(route):
    with pytest.raises(ValueError, match="key"):
        jax.jit(lambda y: fit(route, y=y, key=None))(Y)


@each_route([route for route in ROUTES if route.differentiable])
def test_the_gradient_over_good_problems_is_right_beside_a_bad_one(route, x64):
    spoilt = X.copy()
    spoilt[1, 0, 1] = np.inf

    def total(tilt):
        post = fit(route, spoilt, Y + tilt * X[..., 2] ** 2)
        return jnp.where(post.ok, (post.coef.mean + post.coef.sd).sum(axis=-1), 0).sum()

    def expected(tilt):
        posts = (dense.conjugate(X[i], Y[i] + tilt * X[i, :, 2] ** 2, W[i]) for i in (0, 2, 3))
        return sum(post.mean.sum() + post.linear(np.eye(K)).std().sum() for post in posts)

    slope = (expected(0.1 + 1e-5) - expected(0.1 - 1e-5)) / 2e-5
    assert_allclose(jax.jit(jax.grad(total))(0.1), slope, rtol=1e-6 + route.error / 10)
