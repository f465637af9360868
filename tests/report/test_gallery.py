"""The gallery's truths, and the comparison of routes on any target."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import stats

import bayesjax as bj
from bayesjax.report.joint import JointDistances

COV = np.array([[1.0, 1.8], [1.8, 4.0]])


def tilted(x):
    return -x @ np.linalg.inv(COV) @ x / 2


def independent(key, log_density, start):
    """The right marginals, and no correlation."""
    return jax.random.normal(key, (4000, 2)) * np.sqrt(np.diag(COV))[None]


def perfect(key, log_density, start):
    return jax.random.normal(key, (4000, 2)) @ np.linalg.cholesky(COV).T


@pytest.mark.parametrize("name", bj.gallery)
def test_the_exact_draws_are_of_the_model(name):
    """By Stein's identity, E[f score + f'] = 0 for a bounded f that vanishes at any edge."""
    target = bj.gallery[name]
    draws = dict(target.draws(2**14))
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        gradient = jax.grad(lambda point: log_density(target.model, (), {}, point)[0])
        scores = jax.jit(jax.vmap(gradient))(draws)
    for site, x in draws.items():
        f = np.tanh(x / (unit := np.median(np.abs(x), axis=0)))
        for terms in (
            f * np.asarray(scores[site]) + (1 - f**2) / unit,
            f**2 * np.asarray(scores[site]) + 2 * f * (1 - f**2) / unit,
        ):
            assert np.all(np.abs(terms.mean(0)) < 3 * terms.std(0) / len(x) ** 0.5), site
    if name != "funnel":
        own = np.column_stack([a.reshape(len(a), -1) for a in draws.values()])
        assert_allclose(own.std(0), target.truth().form.sd[0], rtol=0.04)


def test_the_energy_distance_against_scipy():
    x, y = np.random.default_rng(0).normal([[0], [1]], [[1], [3]], (2, 300))
    found = JointDistances(y[None, :, None], None).of(x[None, :100, None])["energy"]
    assert_allclose(found, stats.energy_distance(x[:100] / y.std(), y / y.std()))


@pytest.fixture(scope="module")
def found():
    draws = np.random.default_rng(0).multivariate_normal([0, 0], COV, 20_000)
    methods = {
        "independent": bj.Custom(independent),
        "perfect": bj.Custom(perfect, evaluations=7),
        "svi": [4, 100],
    }
    return bj.compare_on(tilted, init=np.ones(2), methods=methods, reference=draws, seeds=4)


def test_joint_distances_see_what_marginals_do_not(found):
    summary, noise = found.summary().set_index("method"), found.noise
    assert summary.wasserstein["independent"] < 0.05 and summary.tail_error["independent"] < 0.2
    for measure in ("energy", "ksd"):
        assert summary[measure]["independent"] > 3 * noise[measure]
        assert 0.4 < summary[measure]["perfect"] / noise[measure] < 2.5


def test_a_row_for_each_budget_and_seed(found):
    runs = found.runs()
    assert len(runs) == 16 and list(runs.budget[8::4]) == [4, 100]
    assert list(runs.evaluations[4::4]) == [7, 32, 800] and runs.mean_error[:4].nunique() == 4
    assert list(found.posteriors) == ["independent", "perfect", "svi (4)", "svi (100)"]


def test_the_elbo_rises_to_the_evidence(found):
    trace = found.traces()
    assert set(trace.method) == {"svi"} and len(trace) == 100
    assert_allclose(trace.value[50:].mean(), np.linalg.slogdet(2 * np.pi * COV)[1] / 2, atol=0.15)


def test_the_page_has_every_figure(found, tmp_path):
    found.report(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<svg") == 5


@pytest.mark.parametrize(
    ("call", "names"),
    [
        ({"model": "bananna"}, "Did you mean 'banana'"),
        ({"model": tilted}, "init="),
        ({"model": lambda x: x, "init": np.ones(2)}, "one number"),
        ({"model": "banana", "methods": "exact"}, "Exact"),
        ({"model": "banana", "methods": {"laplace": [1, 2]}}, "no budget"),
        ({"model": "banana", "reference": np.ones((500, 3))}, r"need shape \(draws, 2\)"),
        ({"model": "banana", "reference": {"a": np.ones(500)}}, "no draws of 'b'"),
        ({"model": "banana", "reference": bj.gallery["two_modes"].truth()}, "parameters"),
    ],
)
def test_a_mistake_is_named(call, names):
    with pytest.raises(ValueError, match=names):
        bj.compare_on(**call)


@pytest.mark.slow("banana", "heavy_tails", "eight_schools", "correlated_normal", "logistic")
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("name", [name for name in bj.gallery if name != "funnel"])
def test_the_default_route_is_right(name):
    runs = bj.compare_on(name, methods="auto", seeds=4).runs()
    assert set(runs.status) == {"ok"}
    assert runs.mean_error.max() < 0.2 and np.abs(runs.sd_ratio - 1).max() < 0.2
