"""A derivative of any order is that of the value, or there is none."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import bayesjax as bj

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(30), rng.normal(size=30)])
# It changes the units of the constant column too.
MOVE = np.column_stack([np.full(30, 0.5), rng.normal(size=30)])
Y = X @ [1, 0.5] + rng.normal(size=30)
HEADS = 1.0 * (Y > 1)
logistic = partial(bj.fit, family="bernoulli", method=bj.Laplace())


def by_laplace(t):
    post = logistic(X + t * MOVE, HEADS, bj.Weak())
    return post.coef.mean, post.coef.sd, post.log_evidence


def by_a_discounted_update(t):
    post = logistic(X, HEADS, bj.Independent(dist.Normal(t, 1 + t)))
    post = post.update(X[:9] + t * MOVE[:9], HEADS[:9], discount=0.7 + t)
    return post.coef.mean, post.coef.sd, post.log_evidence


def by_quantiles(t):
    post = bj.fit(X + t * MOVE, Y, bj.Conjugate(t, 1 + t, 3 + t, 1))
    return post.coef.quantile(0.1 + t), post.predict(X[:2]).interval(0.8 + t)


def by_the_bounds_on_sigma(t):
    post = bj.fit(X, Y, bj.Independent(dist.Normal(0, 1), sigma=dist.Uniform(0.2 + t, 0.8 + t)))
    return post.log_evidence, post.sigma.mean, post.sigma.quantile(0.3)


@pytest.mark.parametrize(
    "fn", [by_laplace, by_a_discounted_update, by_quantiles, by_the_bounds_on_sigma]
)
@pytest.mark.slow("bounds")
def test_first_and_second_derivatives_are_the_finite_differences(fn, x64):
    def slope(fn):
        return lambda t: jnp.stack(jax.jvp(fn, (t,), (1.0,)))

    both = jax.jit(slope(slope(lambda t: jnp.hstack(jax.tree.leaves(fn(t))))))
    (below, _), (_, found), (above, _) = map(both, 0.1 + np.array([-1e-4, 0, 1e-4]))
    assert_allclose(found, (above - below) / 2e-4, rtol=1e-5, atol=1e-5)


def test_a_second_derivative_in_reverse_is_that_of_unrolled_newton_steps(x64):
    def newton(log_sd):
        def cost(b):
            misfit = jnp.logaddexp(0, X @ b) - HEADS * (X @ b)
            return misfit.sum() + b @ b * jnp.exp(-2 * log_sd) / 2

        def step(_, b):
            return b - jnp.linalg.solve(jax.hessian(cost)(b), jax.grad(cost)(b))

        return jax.lax.fori_loop(0, 12, step, jnp.zeros(2))[1]

    def ours(log_sd):
        return logistic(X, HEADS, bj.Independent(dist.Normal(0, jnp.exp(log_sd)))).coef.mean[1]

    assert_allclose(*(jax.jit(jax.grad(jax.grad(fn)))(-1.0) for fn in (ours, newton)), rtol=1e-6)


def line(x, y):
    numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal(0, 2)) * x, 1), obs=y)


def normal(t):
    return bj.Independent(dist.Normal(0, t), sigma=dist.HalfNormal(1))


REFUSED = {
    "svi": lambda t: bj.fit(X, Y, normal(t), method=bj.SVI(), key=0).log_evidence,
    "default": lambda t: bj.fit(t * X, Y, family="student_t", key=0).linear([1, 1]).mean,
    "bounds": lambda t: logistic(X, HEADS, bj.Independent(dist.HalfNormal(t))).coef.mean[0],
    "draws": lambda t: bj.fit(X, Y, normal(t)).sample(0, 2).coef.sum(),
    "model": lambda t: bj.fit_model(line, {"x": t * X.T, "y": X.T}, bj.SVI(), key=0).b.mean[0],
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_result_with_no_derivative_says_so(name):
    with pytest.raises(TypeError, match="no derivative"):
        jax.make_jaxpr(jax.grad(REFUSED[name]))(1.0)


def test_it_is_refused_forwards_too_and_can_be_held_constant():
    fn = jax.jit(REFUSED["svi"])
    with pytest.raises(TypeError, match="no derivative"):
        jax.jit(jax.jacfwd(fn)).lower(1.0)
    assert jax.jit(jax.grad(lambda t: t + 0 * jax.lax.stop_gradient(fn(t))))(1.0) == 1


def test_a_mode_at_a_kink_and_the_checks_have_nan_and_leave_the_rest_alone(x64):
    def found(widths):
        post = logistic(X, HEADS, bj.Independent(dist.Laplace(0, widths[:, None])))
        return jnp.stack([post.coef.mean[:, 1], post.diagnostics.sd_ratio[:, 1]])

    widths, both = jnp.array([0.3, 5.0]), jax.jit(lambda w: (found(w), jax.jacrev(found)(w)))
    means, checks = both(widths)[1]
    change = (both(widths + 1e-4)[0] - both(widths - 1e-4)[0]) / 2e-4
    assert np.isnan(means[0, 0]) and np.isnan(np.diagonal(checks)).all()
    assert_allclose(means[1], [0, change[0, 1]], rtol=1e-5)
