"""The Stein kernel against its definition, and the route against known posteriors."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import bayesjax as bj
from tests.support import dense
from tests.support.data import flagged, quietly, regressions

POINTS = np.random.default_rng(0).normal(size=(7, 3))
MEDIAN = np.median(pdist(POINTS, "sqeuclidean"))


def radial(a, b, h=MEDIAN):
    return jnp.exp(-jnp.sum((a - b) ** 2) / h)


def pairwise(fn):
    return jax.vmap(jax.vmap(fn, (None, 0)), (0, None))(POINTS, POINTS)


@pytest.mark.parametrize("name", ["default", "textbook"])
def test_the_kernel_and_its_repulsion_are_as_defined(name, x64):
    def kernel(a, b):
        if name == "textbook":
            return radial(a, b, MEDIAN / np.log(7))
        return radial(a, b) + 1 + (a - POINTS.mean(0)) @ (b - POINTS.mean(0))

    matrix, repulsion = bj.svgd_kernel(POINTS, name)
    assert_allclose(matrix, pairwise(kernel), atol=1e-12)
    assert_allclose(repulsion, pairwise(jax.grad(kernel)).sum(0), atol=1e-12)


def test_the_discrepancy_is_as_defined(x64):
    def stein(a, b):
        first, second = jax.grad(radial, (0, 1))(a, b)
        mixed = jnp.trace(jax.jacfwd(jax.grad(radial), 1)(a, b))
        return a**3 @ b**3 * radial(a, b) - a**3 @ second - b**3 @ first + mixed

    assert_allclose(bj.stein_discrepancy(POINTS, -(POINTS**3)) ** 2, pairwise(stein).mean())


def test_steps_find_both_modes_of_a_mixture():
    def log_density(x):
        return jnp.logaddexp(-2 * jnp.sum((x - 2) ** 2), -2 * jnp.sum((x + 2) ** 2))

    start, adam = jax.random.normal(jax.random.key(0), (100, 1)), optax.adam(0.05)
    particles = jax.lax.fori_loop(
        0,
        500,
        lambda _, state: bj.svgd_step(log_density, state[0], adam, state[1]),
        (start, adam.init(start)),
    )[0]
    assert 0.35 < np.mean(particles > 0) < 0.65
    assert_allclose([np.abs(particles).mean(), np.abs(particles).std()], [2, 0.5], atol=0.1)


@pytest.mark.slow
def test_a_model_with_two_modes_keeps_both_where_a_normal_guide_is_flagged():
    def model(centre):
        parts = dist.Normal(jnp.stack([-centre, centre]), 0.5)
        numpyro.sample("x", dist.MixtureSameFamily(dist.Categorical(jnp.ones(2) / 2), parts))

    x = quietly(bj.fit_model, model, {"centre": [2.0]}, bj.SVGD()).draws["x"]
    assert 0.4 < np.mean(x > 0) < 0.6
    assert_allclose([np.abs(x).mean(), np.abs(x).std()], [2, 0.5], atol=0.1)
    assert not flagged(bj.fit_model, model, {"centre": [2.0]}, bj.SVI()).ok.any()


X, Y, W = regressions(n=400)
MODEL = {"prior": dense.prior("conjugate"), "weights": W}


def test_identical_particles_far_from_the_mode_separate_and_arrive():
    post = bj.fit(X, Y, method=bj.SVGD(init_scale=0, init_shift=2), **MODEL)
    exact = bj.fit(X, Y, **MODEL)
    assert_allclose((post.coef.mean - exact.coef.mean) / exact.coef.sd, 0, atol=0.1)
    assert_allclose(post.coef.sd, exact.coef.sd, rtol=0.1)


def test_the_textbook_kernel_collapses_and_is_flagged():
    method = bj.SVGD(kernel="textbook", num_particles=16, optimizer=optax.adam(0.05))
    post = flagged(bj.fit, X, Y, method=method, **MODEL)
    assert_array_equal(post.status, bj.Status.COLLAPSED)
    assert np.all(post.coef.sd < 0.9 * bj.fit(X, Y, **MODEL).coef.sd)
