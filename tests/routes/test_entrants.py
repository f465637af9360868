"""A user's own sampler, kernel or guide."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer.autoguide import AutoBNAFNormal

import bayesjax as bj
from tests.support.data import quietly, regressions

POINTS = np.random.default_rng(0).normal(size=(12, 3))


def test_the_inverse_multiquadric_against_derivatives(x64):
    pairs = np.triu_indices(len(POINTS), 1)
    h = np.median(np.sum((POINTS[pairs[0]] - POINTS[pairs[1]]) ** 2, axis=1))

    def kernel(a, b):
        return (1 + jnp.sum((a - b) ** 2) / h) ** -0.5

    def stein(a, b):
        first, second = jax.grad(kernel, (0, 1))(a, b)
        both = jnp.trace(jax.jacfwd(jax.grad(kernel), 1)(a, b))
        return kernel(a, b) * (a @ b) - first @ b - second @ a + both  # the score is -x

    for own, theirs in zip(*(bj.svgd_kernel(POINTS, k) for k in ("imq", kernel)), strict=True):
        assert_allclose(own, theirs, atol=1e-12)
    square = jax.vmap(jax.vmap(stein, (0, None)), (None, 0))(POINTS, POINTS).mean()
    assert_allclose(bj.stein_discrepancy(POINTS, -POINTS, "imq") ** 2, square)


def test_a_custom_route_is_checked_problem_by_problem():
    X, y, _ = regressions(n=30)

    def normal(key, log_density, start):
        """Laplace's, which is exact here; but half as wide if the first coefficient is large."""
        root = jnp.linalg.cholesky(jnp.linalg.inv(-jax.hessian(log_density)(start)))
        draws = jax.random.normal(key, (4000, len(start))) @ root.T
        return start[None] + draws * jnp.where(start[0] > 50, 0.5, 1)

    y[0] += 100 * X[0, :, 0]
    exact = bj.fit(X, y, family=bj.Gaussian(1.0))
    post = quietly(bj.fit, X, y, family=bj.Gaussian(1.0), method=bj.Custom(normal))
    assert_array_equal(post.status[:2], [bj.Status.POOR_APPROXIMATION, 0])
    assert_allclose(post.coef.sd[1:], exact.coef.sd[1:], rtol=4 / 8000**0.5)
    assert_allclose((post.coef.mean - exact.coef.mean) / exact.coef.sd, 0, atol=4 / 4000**0.5)
    with pytest.raises(ValueError, match=r"shape \(draws, 3\)"):
        bj.fit(X, y, family=bj.Gaussian(1.0), method=bj.Custom(lambda key, f, start: start))


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_a_flow_follows_a_banana_and_a_normal_does_not():
    methods = {"flow": bj.SVI(guide=AutoBNAFNormal), "normal": bj.SVI()}
    summary = bj.compare_on("banana", methods=methods, seeds=2).summary().set_index("method")
    assert summary.energy["flow"] < summary.energy["normal"] / 2
    assert summary.flagged["normal"] == 1


def test_a_kernel_of_the_user_s_moves_the_particles_and_is_traced():
    X, y, _ = regressions(n=30)
    method = bj.SVGD(kernel=lambda a, b: 1 + a @ b, init_shift=2, trace=True)
    post, exact = (quietly(bj.fit, X, y, family=bj.Gaussian(1.0), method=m) for m in (method, None))
    assert_allclose((post.coef.mean - exact.coef.mean) / exact.coef.sd, 0, atol=0.05)
    assert np.all(post.diagnostics.ksd_trace[:, -1] < post.diagnostics.ksd_trace[:, 0] / 5)


def pair(correlation):
    """Unit Normal marginals, whatever the correlation."""
    covariance = jnp.ones((2, 2)) * correlation + (1 - correlation) * jnp.eye(2)
    numpyro.sample("x", dist.MultivariateNormal(jnp.zeros(2), covariance))


def correlated(key, log_density, start):
    return jax.random.multivariate_normal(key, start, 0.95 + 0.05 * jnp.eye(2), (4000,))


class CorrelatedNormal(bj.Route):
    def normal(self, target, key):
        root = jnp.linalg.cholesky(0.95 + 0.05 * jnp.eye(2, dtype=target.dtype)).T
        return jnp.zeros(2), root @ target.frame.inverse_basis()


@pytest.mark.parametrize("method", [bj.Custom(correlated), CorrelatedNormal()], ids=str)
def test_right_marginals_with_a_wrong_correlation_are_flagged(method):
    with jax.numpy_rank_promotion("allow"):
        post = quietly(bj.fit_model, pair, {"correlation": [0.95, 0, 0.998]}, method)
    assert_allclose(post.sites["x"].sd, 1, atol=4 / 8000**0.5)
    assert_array_equal(post.status, [0, *[bj.Status.POOR_APPROXIMATION] * 2])
