"""What code that wraps a fit in JAX's own tools relies on."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from tests.support import dense
from tests.support.data import B, K, quietly, regressions

X, Y, _ = (jnp.asarray(a) for a in regressions(n=60))
NORMAL = bj.Independent(dist.Normal(0, 2.0), dist.HalfNormal(2.0))
FITS = {
    "jeffreys": lambda y: bj.fit(X, y),
    "conjugate": lambda y: bj.fit(X, y, dense.prior("conjugate")).update(X[:, :1], y[:, :1]),
    "zellner": lambda y: bj.fit(X, y, bj.Zellner()),
    "known noise": lambda y: bj.fit(X, y, family=bj.Gaussian(1.0)),
    "quadrature": lambda y: bj.fit(X, y, NORMAL),
    "laplace": lambda y: bj.fit(X, y > X[..., 1], family="bernoulli", method=bj.Laplace()),
    "hmc": lambda y: bj.fit(X, y, method=bj.HMC(), key=0),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow("quadrature", "hmc", "laplace")
def test_clean_data_make_no_nan(name):
    with jax.debug_nans(True):
        post = quietly(FITS[name], Y)
        found = [post.coef.sd, *post.coef.interval(), post.predict(X[0]).mean]
        assert np.isfinite(post.sample(0, 2).coef).all()
    assert all(np.isfinite(each).all() for each in found)


OTHERS = {"ols": lambda y: bj.ols(X, y), "beta": lambda y: bj.beta_binomial(y, 3.0)}


@pytest.mark.parametrize("name", FITS | OTHERS)
def test_the_shape_of_a_result_can_be_printed(name):
    assert "ShapeDtypeStruct" in repr(jax.eval_shape((FITS | OTHERS)[name], Y))


PRIORS = {
    "precision": lambda a: bj.Conjugate.isotropic(0, a, 1, 1),
    "scale": lambda a: bj.Conjugate(0, dense.PRECISION, 1, a),
    "diagonal": lambda a: bj.Conjugate.diagonal(0, np.ones(K), a, 1),
    "g": bj.Zellner,
    "sigma": lambda a: bj.Independent(dist.Normal(0, 1), dist.HalfNormal(a)),
    "one of a list": lambda a: bj.Independent([None, dist.Normal(0, a), dist.Normal(1, 2)]),
    "joint": lambda a: bj.Independent(
        dist.MultivariateNormal(np.ones(K) * a[..., None], np.eye(K)), dist.HalfNormal(1)
    ),
}


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.slow("joint", "sigma", "one of a list")
def test_a_prior_with_one_batched_argument_passes_through_vmap(name):
    values = np.linspace(0.5, 2, B)
    found = jax.jit(jax.vmap(lambda *given: bj.fit(*given).coef.mean))(X, Y, PRIORS[name](values))
    expected = bj.fit(np.asarray(X[2]), np.asarray(Y[2]), PRIORS[name](values[2])).coef.mean
    assert_allclose(found[2], expected, rtol=1e-3)


@pytest.mark.slow
def test_a_traced_batch_in_tiles_equals_the_same_whole(monkeypatch):
    def means(X, y):
        return bj.fit(X, y, family="student_t", method=bj.Laplace()).coef.mean

    seven = jnp.concatenate([X, X[:3]]), jnp.concatenate([Y, 2 * Y[:3]])
    whole = jax.jit(means)(X, Y)
    monkeypatch.setattr("bayesjax.engine.tiles.PROGRAM_VALUES", 2**12)
    tiled = jax.jit(means).lower(*seven)
    assert "dynamic_update_slice" in tiled.as_text()
    assert_allclose(tiled.compile()(*seven)[:B], whole, rtol=1e-4)


def test_the_demos_flights_under_jit_agree_with_the_table(x64):
    pytest.importorskip("duckdb")
    from bayesjax.cli.demo import FORMULA, read_flights

    flights = read_flights().to_pandas().dropna(subset="tailnum")
    table = quietly(bj.fit_table, FORMULA, flights, by="tailnum")
    aircraft = pd.Categorical(flights.tailnum, list(table)).codes
    place = flights.groupby("tailnum").cumcount().to_numpy()
    padded = np.full((len(table), place.max() + 1, 4), np.nan)
    padded[aircraft, place] = flights.assign(one=1)[["one", "dep_delay", "distance", "arr_delay"]]
    post = jax.jit(bj.fit)(jnp.asarray(padded[..., :3]), jnp.asarray(padded[..., 3]))
    assert len(post) > 4000
    assert_array_equal(post.status, table.posterior.status)
    assert_allclose(post.coef.mean, table.posterior.coef.mean, rtol=1e-7, atol=1e-9)
    assert_allclose(post.coef.sd, table.posterior.coef.sd, rtol=1e-7)
