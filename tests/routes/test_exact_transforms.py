"""The exact route inside a caller's jit, vmap, grad and scan."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from tests.support import dense
from tests.support.data import B, K, N, regressions

pytestmark = pytest.mark.usefixtures("x64")


def slopes(function, arguments, step=1e-6):
    """The gradient in each array, by central differences."""
    gradients = []
    for position, argument in enumerate(arguments):

        def moved(nudge, position=position, argument=argument):
            return function(*arguments[:position], argument + nudge, *arguments[position + 1 :])

        nudges = step * np.eye(np.size(argument)).reshape(-1, *np.shape(argument))
        differences = [(moved(nudge) - moved(-nudge)) / (2 * step) for nudge in nudges]
        gradients.append(np.reshape(differences, np.shape(argument)))
    return gradients


def assert_same_gradients(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, equal_nan=False)


def summary(post):
    """A number that depends on the centre, the spread and the noise."""
    return post.coef.mean.sum(-1) + post.coef.sd.sum(-1) + post.params.scale


def dense_summary(post):
    return post.mean.sum() + post.linear(np.eye(K)).std().sum() + post.scale


def test_every_method_of_the_posterior_works_when_traced():
    X, y, w = regressions()

    def everything(X, y, w):
        post = bj.fit(X, y, dense.prior("conjugate"), weights=w)
        new = post.predict(X, weights=w)
        return [
            post.coef.cov,
            post.coef.cdf(post.coef.mean + post.coef.sd),
            (post.sigma.mean, post.sigma.sd),
            post.linear(X).sd,
            (new.aleatoric_var, new.epistemic_var, new.log_prob(y)),
            new.interval(0.8)[0],
            post.merge(post).log_evidence,
            post.loo(X, y, weights=w).log_prob(y),
        ]

    traced, eager = jax.jit(jax.vmap(everything))(X, y, w), everything(X, y, w)
    for got, wanted in zip(jax.tree.leaves(traced), jax.tree.leaves(eager), strict=True):
        assert_allclose(got, wanted, rtol=1e-9, equal_nan=False)


def test_a_posterior_passes_into_and_out_of_jit():
    X, y, w = regressions()
    post = jax.jit(jax.vmap(lambda X, y, w: bj.fit(X, y, weights=w)))(X, y, w)
    dense.assert_matches(post[1], dense.jeffreys(X[1], y[1], w[1]))
    on_host = bj.fit(X, y, weights=w)
    assert_allclose(jax.jit(lambda post: post.coef.sd)(on_host), post.coef.sd, rtol=1e-10)


def test_gradient_of_the_evidence_in_the_prior_and_the_data():
    def evidence(X, y, w, mean, root, df, scale):
        return bj.fit(X, y, bj.Conjugate(mean, root @ root.T, df, scale), weights=w).log_evidence

    def expected(X, y, w, mean, root, df, scale):
        return dense.log_evidence(X, y, w, mean, root @ root.T, df, scale)

    gradient = jax.jit(jax.grad(evidence, range(7)))
    prior = dense.MEAN, np.linalg.cholesky(dense.PRECISION), dense.DF, dense.SCALE
    data = regressions(batch=())
    assert_same_gradients(gradient(*data, *prior), slopes(expected, (*data, *prior)))

    # Two rows for three columns, padded in both ways: the data's own factor is singular.
    X, y, w = (values.copy() for values in data)
    X[2:5], y[5:8], w[8:] = np.nan, np.nan, 0
    actual = gradient(X, y, w, *prior)
    wanted = slopes(expected, (X[:2], y[:2], w[:2], *prior))
    assert_same_gradients([*(part[:2] for part in actual[:3]), *actual[3:]], wanted)
    for part in actual[:3]:
        assert_array_equal(part[2:], 0)


@pytest.mark.parametrize("name", dense.SOLVERS)
def test_a_flagged_neighbour_never_reaches_the_gradient_of_the_good_problems(name):
    X, y, w = regressions(batch=(6,))
    w[0, -2:] = 0  # padding in the good problem
    X[1, 3, 1] = np.inf
    w[2] = 0
    X[3, :, 2] = X[3, :, 1]
    y[4] = X[4] @ np.ones(K)
    w[5, 2:] = 0

    def total(X, y, w, unit):
        post = bj.fit(X, y * unit, dense.prior(name), weights=w)
        return jnp.where(post.ok & (jnp.arange(6) == 0), summary(post), 0).sum()

    def expected(X, y, w, unit):
        return dense_summary(dense.SOLVERS[name](X, y * unit, w))

    *by_problem, by_unit = jax.jit(jax.grad(total, range(4)))(X, y, w, 1.0)
    wanted = slopes(expected, (X[0, :-2], y[0, :-2], w[0, :-2], 1.0))
    actual = [*(part[0, :-2] for part in by_problem), by_unit]
    if name == "zellner":  # a nudged intercept is no longer constant, so its prior jumps
        actual[0], wanted[0] = actual[0][:, 1:], wanted[0][:, 1:]
    assert_same_gradients(actual, wanted)
    for part in by_problem:
        assert_array_equal(part[1:], 0)


def test_gradient_of_an_interval_in_the_degrees_of_freedom():
    X, y, w = regressions(batch=())

    def upper_bounds(df):
        post = bj.fit(X, y, bj.Conjugate(dense.MEAN, dense.PRECISION, df, dense.SCALE), weights=w)
        return post.coef.interval(0.9)[1].sum() + post.sigma.quantile(0.95)

    def expected(df):
        post = dense.conjugate(X, y, w, df=df)
        return post.linear(np.eye(K)).ppf(0.95).sum() + np.sqrt(post.variance.ppf(0.95))

    assert_same_gradients([jax.jit(jax.grad(upper_bounds))(3.0)], slopes(expected, (3.0,), 1e-4))


def test_second_derivatives_of_the_evidence():
    X, y, w = regressions(batch=())
    padding = np.arange(N) >= 9

    def evidence(point):
        prior = bj.Conjugate(0.0, jnp.exp(point[0]), 3.0, point[1])
        return bj.fit(X + point[2], y, prior, weights=np.where(padding, 0, w)).log_evidence

    def expected(point):
        prior = np.zeros(K), np.exp(point[0]) * np.eye(K), 3.0, point[1]
        return dense.log_evidence(X[:9] + point[2], y[:9], w[:9], *prior)

    point, step = np.array([0.3, 1.2, 0.1]), 1e-4
    rows = [
        slopes(expected, (point + nudge,), step)[0] - slopes(expected, (point - nudge,), step)[0]
        for nudge in step * np.eye(3)
    ]
    hessian = jax.jit(jax.hessian(evidence))(point)
    assert_allclose(hessian, np.array(rows) / (2 * step), rtol=1e-4, atol=1e-5)


def test_a_posterior_is_a_scan_carry_that_starts_flagged():
    X, y, _ = regressions()

    @jax.jit
    def row_by_row(X, y):
        def step(post, row):
            return post.update(row[0][:, None], row[1][:, None]), post.n

        first = bj.fit(X[:, :1], y[:, :1])
        return jax.lax.scan(step, first, (X[:, 1:].swapaxes(0, 1), y[:, 1:].T))

    post, counts = row_by_row(X, y)
    assert post.ok.all()
    assert_array_equal(counts[:, 0], np.arange(1, N))
    for i in range(B):
        dense.assert_matches(post[i], dense.jeffreys(X[i], y[i], np.ones(N)))


@pytest.mark.parametrize("rows", [2, 12])
@pytest.mark.slow("12", "2")
def test_derivatives_through_a_shared_design_under_vmap(rows, x64):
    X, y, _ = regressions()
    design, y = X[0, :rows], y[:, :rows]

    def sds(tilt):
        return bj.fit(
            design * (1 + tilt * X[1, :rows]), y + tilt * y**2, bj.Conjugate(0, 1, 3, 1)
        ).coef.sd

    tilts = np.array([0.0, 0.1, 0.2, 0.3])
    values, slopes = jax.jvp(jax.jit(jax.vmap(sds)), (tilts,), (np.ones(4),))
    assert_allclose(values, [sds(t) for t in tilts], rtol=1e-12)
    assert_allclose(slopes, [(sds(t + 1e-6) - sds(t - 1e-6)) / 2e-6 for t in tilts], atol=1e-7)
    assert_allclose(jax.grad(lambda t: sds(t).sum())(0.1), slopes[1].sum(), rtol=1e-9)
