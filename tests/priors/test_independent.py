"""Mistakes in an `Independent` prior. Its answers are tested with the samplers."""

import numpy as np
import numpyro.distributions as dist
import pytest

import bayesjax as bj
from tests.support.data import K, regressions

NORMAL = dist.Normal(0, 1)


@pytest.mark.parametrize(
    ("prior", "names"),
    [
        (lambda: bj.Independent(2.5), "NumPyro distribution"),
        (lambda: bj.Independent([NORMAL] * (K + 1)), "coefficients"),
        (lambda: bj.Independent(dist.Normal(np.zeros(K + 2), 1)), "coefficients"),
        (lambda: bj.Independent(dist.Normal(0, -1, validate_args=False)), "scale"),
        (lambda: bj.Independent(dist.Poisson(1)), "continuous"),
        (lambda: bj.Independent(dist.ImproperUniform(dist.constraints.positive, (), ())), "proper"),
        (lambda: bj.Independent(NORMAL, cutpoints=NORMAL), "cutpoints"),
        (lambda: bj.Independent(NORMAL, sigma=1.0), "sigma"),
        (lambda: bj.Independent({"x": NORMAL}), "term"),
    ],
)
def test_a_bad_prior_is_refused_by_name(prior, names):
    X, y, _ = regressions()
    with pytest.raises((TypeError, ValueError), match=names):
        bj.fit(X, y, prior())
