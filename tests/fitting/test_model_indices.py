"""An index that is out of bounds in a NumPyro model, where JAX itself says nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from bayesjax.fitting.arguments import Arguments
from bayesjax.fitting.models import prepare
from tests.support.data import quietly

G, Y = np.arange(6) % 3, np.array([0.0, 5, 10, 1, 6, 11])


def model_of(read, shape=(3,)):
    def model(g, y=None):
        a = numpyro.sample("a", dist.Normal(0, 10).expand(shape).to_event())
        numpyro.sample("y", dist.Normal(read(a, g), 1), obs=y)

    return model


def prepared(model, data, shared=None):
    return prepare(model, Arguments.of(data, shared), None, np.dtype(float), False)


plain = model_of(lambda a, g: a[g])
READS = {
    "take": lambda a, g: jnp.take(a, g),
    "along an axis": lambda a, g: jnp.take_along_axis(a, g, 0),
    "in a loop": lambda a, g: jax.lax.map(lambda i: a[i], g),
    "under vmap": lambda a, g: jax.vmap(lambda i: a[i])(g),
    "through a table": lambda a, g: a[jnp.array([0, 1, 2])[g]],
    "under a softmax": lambda a, g: jax.nn.softmax(jnp.outer(a, a)[g])[:, 0],
    "a sum by group": lambda a, g: jax.ops.segment_sum(jnp.tile(a, 2), g, 3).repeat(2),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_every_way_to_index_is_checked(read):
    with pytest.raises(ValueError, match=r"problem 1, the index 3, from 'g', is out of bounds"):
        prepared(model_of(read), {"g": [G, G + 1], "y": [Y, Y]})


def test_the_error_names_the_axis_the_site_and_a_negative_or_shared_index():
    with pytest.raises(ValueError, match=r"index -4, from 'g',.*axis 1.*\(5, 3\).*site 'a'"):
        prepared(model_of(lambda a, g: a[4, g], (5, 3)), {"y": [Y]}, {"g": G - 4})
    with pytest.raises(ValueError, match="the index 3 is out"):
        prepared(model_of(lambda a, g: a[3] + g), {"g": [G], "y": [Y]})


def test_an_index_that_is_guarded_masked_or_from_the_end_passes():
    def read(a, g):
        guarded = jnp.take(a, g, mode="clip") + a.at[g].get(mode="fill", fill_value=0)
        masked = jnp.where(g < 3, a[g], 0) + (g < 3) * jnp.take(a, g)
        return guarded + masked + a[g - 4] + jnp.interp(1.0 * g, jnp.arange(3.0), a)

    assert prepared(model_of(read), {"g": [G + 1], "y": [Y]}).program.indexes


def test_a_table_and_its_new_rows():
    table = pd.DataFrame({"shop": ["p"] * 6 + ["q"] * 5, "g": [*G, *G[:5]], "y": [*Y, *Y[:5]]})
    wrong = table.assign(g=table.g + (table.shop == "q"))
    message = r"shop.*q.*the index 3, from 'g',"
    with pytest.raises(ValueError, match=message):
        bj.fit_model(plain, wrong, bj.Laplace(), by="shop")
    fit = bj.fit_model(plain, table, bj.Laplace(), by="shop")
    assert_allclose(fit.posterior.sites["a"].mean[0], (Y[:3] + Y[3:]) / 2.01, atol=1e-6)
    for ask in (fit.predict, fit.loo):
        with pytest.raises(ValueError, match=message):
            ask(wrong)


def test_a_problem_is_padded_with_its_own_rows():
    data = {"g": [G[:4], G[:0], G], "y": [np.full(4, np.nan), Y[:0], Y]}
    post = quietly(bj.fit_model, plain, data, bj.Laplace())
    assert_array_equal(post.status, [bj.Status.INVALID_DATA, bj.Status.NO_DATA, 0])
    assert_allclose(post.sites["a"].mean[2], (Y[:3] + Y[3:]) / 2.01, atol=1e-6)


def test_a_traced_problem_is_flagged():
    g = jnp.stack([G, G + 1])
    post = jax.jit(lambda g: bj.fit_model(plain, {"g": g, "y": np.stack([Y, Y])}, bj.Laplace()))(g)
    assert_array_equal(post.status, [0, bj.Status.INVALID_DATA])
    means = post.sites["a"].mean
    assert_allclose(means, [(Y[:3] + Y[3:]) / 2.01, [np.nan] * 3], atol=1e-3)
    twice = jax.tree.map(np.asarray, post)[np.zeros(2, int)]
    new = jax.jit(lambda g: twice.predict({"g": g}).mean)
    assert_allclose(new(g), [means[0, G], [np.nan] * 6], atol=1e-3)
