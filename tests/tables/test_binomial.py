"""The ways that R users write a binomial response."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesjax as bj

DATA = pd.DataFrame({"x": range(5), "s": [4, 15, 27, 29, 45], "n": [49, 49, 49, 44, 49]})
DATA["p"] = DATA.s / DATA.n


def fit(formula, data=DATA, **roles):
    return bj.fit_table(formula, data, family="binomial", method=bj.Laplace(), **roles)


@pytest.mark.parametrize(
    ("formula", "data", "roles"),
    [
        ("cbind(s, n - s) ~ x", DATA, {}),
        ("cbind(s, n - s) ~ . - p", DATA, {}),
        ("p ~ x", DATA, {"weights": "n"}),
        ("I(s / n) ~ x", DATA, {"weights": "n"}),
        ("I(p * n) ~ x", DATA, {"trials": "n"}),
        ("p ~ x", DATA.round(3), {"weights": "n"}),
        ("p ~ x", DATA.astype("float32"), {"weights": "n"}),
    ],
)
def test_each_form_is_the_fit_with_trials(formula, data, roles, tmp_path):
    fit(formula, data, **roles).save(tmp_path / "fit.bjx")
    found = bj.load(tmp_path / "fit.bjx")
    mean = found.posterior.coef.mean[0]
    assert_allclose(mean, fit("s ~ x", trials="n").posterior.coef.mean[0], rtol=1e-9)
    assert_allclose(mean, [-2.053, 1.042], atol=0.06)
    assert_allclose(found.predict({"x": 2, "n": 1})["mean"], expit(-2.053 + 2 * 1.042), atol=0.01)


def test_a_proportion_that_no_count_gives_is_flagged():
    with pytest.warns(bj.StatusWarning):
        assert np.isnan(fit("p ~ x", DATA.assign(p=0.5), weights="n").posterior.coef.mean).all()


def test_with_trials_cbind_is_several_responses():
    assert list(fit("cbind(s, n - s) ~ x", trials="n")) == ["s", "n - s"]


def test_no_trials_at_all_names_the_three_ways():
    with pytest.raises(bj.InputError, match=r"`trials`.*cbind.*`weights`"):
        fit("p ~ x")
