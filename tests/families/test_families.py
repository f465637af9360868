"""Each family's distribution of a response, against SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesjax as bj
from bayesjax.model.families import FAMILIES
from bayesjax.reduce.rows import Rows
from benchmarks.families import log_density, response

pytestmark = pytest.mark.usefixtures("x64")

ETA = np.array([-12.0, -2, 0, 0.7, 3, 11])
EXTRA = np.array([0.3, 1, 9.9, 10.1, 1e4, 2.5])
WEIGHTS = np.array([1, 0.5, 2, 1, 4, 1])
TRIALS = np.array([5.0, 1, 20, 1e6, 7, 300])


def setting(name):
    """The package's family and rows, and SciPy's distribution of their responses."""
    family = FAMILIES[name]
    trials = TRIALS if name == "binomial" else np.ones(6)
    expected = response(name, ETA, EXTRA if family.discrete else EXTRA / np.sqrt(WEIGHTS), trials)
    y = expected.ppf([0.5, 0.01, 0.3, 0.9, 0.999, 0.2])
    return family, Rows(X=None, y=y, weights=WEIGHTS, offset=None, trials=trials), expected


@pytest.mark.parametrize("name", FAMILIES)
def test_density_moments_and_distribution_function(name):
    family, rows, expected = setting(name)

    @jax.jit
    def evaluate(eta, log_extra, rows):
        return (
            family.kernel(eta, log_extra, rows) + family.constant(rows),
            family.mean(eta, rows),
            family.variance(eta, log_extra, rows),
            family.cdf(eta, log_extra, rows),
        )

    density, mean, variance, cdf = evaluate(ETA, np.log(EXTRA), rows)
    assert_allclose(density, log_density(expected, rows.y), atol=1e-8)
    assert_allclose(mean, expected.mean(), rtol=1e-9)
    assert_allclose(variance, expected.var(), rtol=1e-9)
    assert_allclose(cdf, expected.cdf(rows.y), atol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_draws(name):
    family, rows, expected = setting(name)
    count = 20_000
    draw = jax.jit(jax.vmap(lambda key: family.sample(key, ETA, np.log(EXTRA), rows)))
    draws = np.asarray(draw(jax.random.split(jax.random.key(0), count)))
    for edge in expected.ppf([[0.05], [0.5], [0.9]]):
        assert_allclose((draws <= edge).mean(axis=0), expected.cdf(edge), atol=2 / np.sqrt(count))


@pytest.mark.parametrize("df", [0, -1, np.inf, np.nan])
def test_student_t_refuses_a_bad_df(df):
    with pytest.raises(ValueError, match="df"):
        bj.StudentT(df=df)
