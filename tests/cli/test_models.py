"""Other families and methods through the command line."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesjax as bj
from bayesjax.cli import settings


def fitted(run, data, *options):
    result = run("fit", "-", *options, input=data.to_csv(index=False))
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


def test_settings_are_those_of_python():
    assert settings.method("NUTS(num_chains=2, num_draws=50)") == bj.NUTS(
        num_chains=2, num_draws=50
    )
    assert settings.family("student_t(df=3)") == bj.StudentT(3)
    prior = settings.prior('independent({x: normal(-3, scale=2), "*": flat}, half_cauchy(5))')
    assert (prior.coef["x"].loc, prior.coef["x"].scale, prior.coef["*"]) == (-3, 2, None)
    assert (type(prior.sigma).__name__, prior.sigma.scale) == ("HalfCauchy", 5)


def test_binomial_by_laplace_under_a_flat_prior_is_maximum_likelihood(run):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40), "o": rng.normal(size=40)})
    data["m"] = rng.integers(20, 50, 40)
    data["y"] = rng.binomial(data.m, 1 / (1 + np.exp(-data.x - data.o)))
    model = ["--family", "binomial", "--method", "laplace", "--prior", "independent(flat)"]
    ours = fitted(run, data, "-f", "y ~ x", "--trials", "m", "--offset", "o", *model)
    counts, X = np.column_stack([data.y, data.m - data.y]), sm.add_constant(data.x)
    theirs = sm.GLM(counts, X, sm.families.Binomial(), offset=data.o).fit()
    assert_allclose(ours[["mean", "sd"]].T, [theirs.params, theirs.bse], rtol=1e-4)


@pytest.mark.slow
def test_epilepsy_by_patient_and_a_group_s_draws_are_its_own(run, reference):
    data = pd.read_csv(reference / "real" / "epilepsy.csv")
    options = ["-f", "seizures ~ visit", "--by", "patient", "--family", "poisson"]
    everyone = fitted(run, data, *options)
    assert everyone.patient.nunique() == 59 and set(everyone.status) == {"ok"}
    assert everyone.rhat.max() <= 1.01
    options += ["--method", "importance(num_points=4096)"]  # the default draws nothing here
    everyone, some = fitted(run, data, *options), data[data.patient > 20]
    expected = everyone[everyone.patient > 20].reset_index(drop=True)
    assert_frame_equal(fitted(run, some, *options), expected, rtol=1e-6)
    reseeded = fitted(run, some, *options, "--seed", 1)
    assert 0 < (abs(reseeded["mean"] - expected["mean"]) / expected.sd).max() < 0.3
