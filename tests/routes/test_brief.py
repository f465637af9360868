"""A few small problems are padded and compiled quickly, which changes only their rounding."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesjax as bj
from bayesjax.routes import brief


def clustered(levels, each, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(levels), each), rng.normal(size=levels * each)
    eta = rng.normal(0.5, 0.4, levels)[g] + rng.normal(0.5, 0.2, levels)[g] * x
    return {"g": g, "x": x, "y": rng.normal(eta), "n": rng.poisson(np.exp(eta))}


def on_arrays(data, response, family, varies):
    X = np.column_stack([np.ones(len(data["x"])), data["x"]])
    varying = [bj.Varying(X[:, :1], data["g"])] if varies else None
    return bj.fit(X, data[response], family=family, varying=varying)


JOBS = {
    "arrays": lambda data: on_arrays(data, "n", "poisson", False).coef.interval(),
    "groups": lambda data: bj.fit_table("n ~ x", data, by="g", family="poisson").summary(),
    "multilevel": lambda data: bj.fit_table("y ~ x + (1 | g)", data).summary(),
    "pooled": lambda data: bj.fit_table("y ~ x", data, by="g", prior=bj.Pooled()).summary(),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_tenth_more_rows_and_groups_compile_nothing(job, compilations):
    JOBS[job](clustered(10, 30))
    compilations.clear()
    JOBS[job](clustered(11, 33))
    assert compilations == []


@pytest.mark.slow("y-gaussian-True")
@pytest.mark.parametrize(
    ("response", "family", "varies"),
    [("n", "poisson", False), ("y", "gaussian", True), ("n", "poisson", True)],
)
def test_the_answer_and_its_shapes_are_those_of_a_large_job(response, family, varies, monkeypatch):
    data = clustered(10, 30)
    quick = on_arrays(data, response, family, varies)
    monkeypatch.setattr(brief, "MAX_VALUES", 0)
    full = on_arrays(data, response, family, varies)
    assert quick.ok and full.ok
    assert jax.tree.structure(quick) == jax.tree.structure(full)
    assert list(map(np.shape, jax.tree.leaves(quick))) == list(map(np.shape, jax.tree.leaves(full)))
    for name, own in full.blocks.items():
        assert_allclose(quick.blocks[name].mean, own.mean, atol=2e-3 * own.sd.min())
        assert_allclose(quick.blocks[name].sd, own.sd, rtol=2e-3)
    for a, b in zip(jax.tree.leaves(quick.data), jax.tree.leaves(full.data), strict=True):
        assert_allclose(a, b, rtol=1e-3, atol=1e-6)
