"""`bj.fit_model` on NumPyro models whose posteriors are known."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayesjax as bj
from bayesjax.model.traced import LAPACK, _contents, one_matrix_at_a_time
from tests.support.data import quietly


def dice(counts, concentration, rolls):
    chances = numpyro.sample("chances", dist.Dirichlet(concentration))
    numpyro.deterministic("first_two", chances[:2].sum())
    numpyro.sample("counts", dist.Multinomial(rolls, chances), obs=counts)


def schools(effects, errors):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    theta = numpyro.sample("theta", dist.Normal(mu, tau).expand([8]))
    numpyro.sample("effects", dist.Normal(theta, errors), obs=effects)


def beyond(edge):
    """A unit Normal about edge + 6, whose log density is NaN below the edge."""
    x = numpyro.sample("x", dist.Normal(edge + 6, 1, validate_args=False))
    numpyro.factor("wall", 1e-9 * jnp.log(x - edge))


def test_constrained_and_deterministic_sites_have_their_conjugate_posteriors():
    counts, concentration = np.array([[0, 4, 16], [7, 7, 6]]), np.array([1.0, 2, 0.5])
    post = bj.fit_model(
        dice, {"counts": counts}, shared={"concentration": pd.Series(concentration), "rolls": 20}
    )
    assert post.ok.all()
    assert post.draws["chances"].shape == (2, 4, 500, 3)
    assert_allclose(post.sample(0, 5)["chances"].sum(axis=-1), np.ones((2, 5)))

    alpha, total = counts + concentration, 23.5
    error = 4 / np.sqrt(min(post.diagnostics.ess_bulk.min(), post.diagnostics.ess_tail.min()))
    for name, a in [("chances", alpha), ("first_two", alpha[:, :2].sum(axis=1))]:
        site, expected = post.sites[name], stats.beta(a, total - a)
        assert_allclose((site.mean - expected.mean()) / expected.std(), 0, atol=error)
        assert_allclose(expected.cdf(site.quantile(0.9)), 0.9, atol=0.3 * error)


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_a_funnel_is_right_or_flagged():
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    sharpness = np.array([1, 0.1])  # precise measurements leave no funnel
    data = {"effects": np.tile(effects, (2, 1)), "errors": np.outer(sharpness, errors)}
    post = quietly(bj.fit_model, schools, data)
    assert post.ok[-1]

    tau = np.geomspace(1e-4, 300, 1000)
    for i in np.flatnonzero(post.ok):
        # With mu and theta integrated out, the effects are jointly Normal.
        covariance = 25 + np.eye(8) * (data["errors"][i] ** 2 + tau[:, None, None] ** 2)
        log_mass = -(
            np.linalg.slogdet(covariance)[1] + np.linalg.inv(covariance) @ effects @ effects
        )
        below = special.softmax(log_mass / 2 + stats.halfcauchy(0, 5).logpdf(tau) + np.log(tau))
        levels = np.array([0.02, 0.1, 0.5, 0.9])
        found = np.interp(post.sites["tau"].quantile(levels)[:, i], tau, below.cumsum() - below / 2)
        assert (abs(found - levels) < 4 * np.sqrt(levels * (1 - levels) / 400)).all()


def test_a_start_with_no_finite_density_is_replaced_or_flagged():
    edge = np.array([-10, 0.5, 1e4, np.nan])
    with pytest.warns(bj.StatusWarning, match=r"invalid_data \(3\).*NaN.*data\['edge'\]"):
        post = bj.fit_model(beyond, {"edge": edge})
    assert_array_equal(post.ok[[0, 1, 3]], [True, True, False])
    mean, sd = post.sites["x"].mean, post.sites["x"].sd
    assert_allclose(mean[post.ok], edge[post.ok] + 6, atol=0.15)
    assert_allclose(sd[post.ok], 1, atol=0.1)
    assert np.isnan(post.draws["x"][~post.ok]).all()


@pytest.mark.parametrize(
    ("call", "names"),
    [
        ({"data": {"effects": np.ones((2, 8)), "errors": np.ones(8)}}, "shared"),
        ({"data": {"effects": np.ones((2, 8))}, "shared": {"effects": np.ones(8)}}, "both"),
        ({"data": {"effects": np.ones((2, 8))}, "method": bj.Exact()}, "Exact"),
    ],
)
def test_a_mistake_in_the_call_is_named(call, names):
    with pytest.raises(ValueError, match=names):
        bj.fit_model(schools, **call)


def test_a_discrete_latent_site_is_refused_by_name():
    def mixture(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("side", dist.Bernoulli(0.5))), obs=y)

    with pytest.raises(ValueError, match="side"):
        bj.fit_model(mixture, {"y": np.ones(2)})


def test_a_param_is_refused_by_name():
    def model(y):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("m", dist.Normal()), numpyro.param("s", 1.0)), obs=y
        )

    with pytest.raises(ValueError, match=r"'s' is a numpyro\.param"):
        bj.fit_model(model, {"y": np.ones(2)})


def test_a_model_is_compiled_again_only_if_what_it_reads_has_changed(compilations):
    outside = {"centres": np.zeros(2), "scale": 1.0}

    def model(y):
        m = numpyro.sample("m", dist.Normal(outside["centres"], outside["scale"]))
        numpyro.sample("y", dist.Normal(m), obs=y)

    def means():
        return bj.fit_model(model, {"y": np.full((1, 2), 2.0)}, bj.Laplace()).sites["m"].mean[0]

    assert_allclose(means(), [1, 1])
    compilations.clear()
    means()
    assert compilations == []
    outside["centres"][1] = 4
    assert_allclose(means(), [1, 3])
    outside["scale"] = 2.0
    assert_allclose(means(), [1.6, 2.4])


@pytest.mark.slow
def test_a_multivariate_normal_has_its_conjugate_posterior():
    def model(y, cov):
        m = numpyro.sample("m", dist.Normal(0, 1).expand([30]).to_event())
        numpyro.sample("y", dist.MultivariateNormal(m, cov), obs=y)

    rng = np.random.default_rng(0)
    roots, y = rng.normal(size=(16, 30, 60)), rng.normal(size=(16, 30))
    cov = roots @ roots.mT / 60
    post = bj.fit_model(model, {"y": y, "cov": cov}, bj.Laplace())
    expected = np.linalg.solve(np.eye(30) + cov, y[..., None])[..., 0]
    assert_allclose(post.sites["m"].mean, expected, atol=1e-8)


def test_no_lapack_call_is_left_batched():
    def fn(matrices):
        def value(A):
            looped = jax.lax.map(jnp.linalg.eigvalsh, A)
            return jnp.linalg.slogdet(A)[1].sum() + jnp.linalg.inv(A).sum() + looped.sum()

        return jax.grad(value)(matrices)

    roots = np.random.default_rng(0).normal(size=(3, 2, 4, 9)).astype(np.float32)
    mended = jax.vmap(one_matrix_at_a_time(fn))
    calls = [
        eqn
        for eqn in _contents(jax.make_jaxpr(mended)(roots @ roots.mT))
        if hasattr(eqn, "primitive") and eqn.primitive.name in LAPACK
    ]
    assert {eqn.invars[0].aval.ndim for eqn in calls} == {2}
    assert_allclose(*(jax.jit(f)(roots @ roots.mT) for f in (mended, jax.vmap(fn))), atol=1e-4)
