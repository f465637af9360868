"""A quick share of the accuracy workloads, which `python -m benchmarks` runs in full."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from benchmarks import accuracy, calibration, families
from benchmarks.reference import posteriordb

pytestmark = pytest.mark.usefixtures("optimised")


@pytest.mark.parametrize(
    ("route", "name"),
    [
        ("mcmc", "kilpisjarvi_mod-kilpisjarvi"),  # its two coefficients correlate at 0.99999
        ("nuts", "kilpisjarvi_mod-kilpisjarvi"),
        ("mcmc", "dogs-dogs"),
    ],
)
@pytest.mark.slow
def test_posteriordb(reference, route, name):
    row = accuracy.against_reference(route, name, posteriordb(reference, name))
    assert row["passed"], row


@pytest.mark.slow
def test_against_the_exact_route_from_heavy_tails_to_many_rows():
    rows = accuracy.against_exact("mcmc", each=4)
    assert all(row["passed"] for row in rows), rows


@pytest.mark.parametrize("family", ["student_t", "binomial"])
@pytest.mark.slow
def test_calibration(family):
    row = calibration.calibrate("auto", family, count=100)
    assert row["passed"], row


def test_calibration_fails_a_route_that_returns_the_prior():
    prior_draws = np.random.default_rng(1).normal(size=(100, calibration.DRAWS, calibration.K))
    p_value = calibration.least_p_value(calibration.simulate("binomial", 100), prior_draws, None)
    assert p_value < calibration.LEAST_P


@pytest.mark.parametrize("family", ["student_t", "binomial", "negative_binomial"])
@pytest.mark.slow
def test_weights_against_importance_sampling_from_the_prior(family):
    rng = np.random.default_rng(0)
    weights = np.zeros((1, 40))
    weights[0, :3] = 0.3, 1.0, 2.5
    data = replace(calibration.simulate(family, 1), weights=weights)
    post = data.fit("mcmc")[0]

    coef, extra = rng.normal(size=(200_000, 3)), rng.lognormal(*calibration.LOG_EXTRA, (200_000, 1))
    w, eta = weights[0, :3], coef @ data.X[0, :3].T + data.offset[0, :3]
    scale, power = (extra / np.sqrt(w), 1) if family == "student_t" else (extra, w)
    rows = families.response(family, eta, scale, data.trials[0, :3])
    mass = np.exp(np.sum(power * families.log_density(rows, data.y[0, :3]), axis=1))
    mean = np.average(coef, axis=0, weights=mass)
    sd = np.sqrt(np.average((coef - mean) ** 2, axis=0, weights=mass))
    error = 4 * np.sqrt(1 / post.diagnostics.ess_bulk.min() + (mass**2).sum() / mass.sum() ** 2)
    assert post.ok
    assert_allclose((post.coef.mean - mean) / sd, 0, atol=error)
    assert_allclose(post.coef.sd, sd, rtol=error)


@pytest.mark.parametrize("family", ["binomial", "negative_binomial"])
@pytest.mark.slow("negative")
def test_a_response_outside_the_support_flags_its_problem_alone(family):
    data = calibration.simulate(family, 4)
    data.y[1, 0], data.y[2, 0] = -1, 0.5
    data.y[3, 0] = data.trials[3, 0] + 1 if family == "binomial" else 0
    post = data.fit("auto")
    outside = [False, True, True, family == "binomial"]
    assert_array_equal(post.status, np.where(outside, bj.Status.OUT_OF_SUPPORT, bj.Status.OK))
    assert_array_equal(np.isnan(post.coef.mean).all(axis=1), outside)
