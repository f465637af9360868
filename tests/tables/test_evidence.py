"""Comparing formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesjax as bj

FORMULAS = ["sales ~ 1", "sales ~ price"]


def test_probabilities_are_zellner_s_bayes_factors_on_the_same_rows(shops):
    shops.loc[0, "price"] = np.nan
    with pytest.warns(bj.DataWarning, match="1 row from every formula"):
        found = bj.compare_models(FORMULAS, shops, by="shop", model_prior=[1, 3])
    for i, (_, rows) in enumerate(shops.dropna().groupby("shop")):
        n, r2 = len(rows), rows.sales.corr(rows.price) ** 2
        odds = 3 * (1 + n) ** ((n - 2) / 2) / (1 + n * (1 - r2)) ** ((n - 1) / 2)
        assert_allclose(found.probability[i], np.array([1, odds]) / (1 + odds))
    assert found.summary().n.tolist() == [40, 40, 39, 39, 40, 40]


def test_loo_and_the_averaged_prediction(line):
    prior, formulas = bj.Conjugate(0, 1, 1, 1), ["y ~ 1", "y ~ x"]
    found, X = bj.compare_models(formulas, line, prior=prior), np.vander(line.x, 2, True)
    others = bj.fit(X, line.y, prior, weights=1 - np.eye(6))
    assert_allclose(found.loo[0, 1], np.trace(others.predict(X).log_prob(line.y)))
    new, weights = found.predict(line[5:], 0.9), found.probability[0]
    each = [fit.predict(line[5:], 0.9).iloc[0] for fit in found.fits.values()]
    parts = [stats.t(7, p["mean"], (p.upper - p["mean"]) / stats.t(7).ppf(0.95)) for p in each]
    mean = weights @ [part.mean() for part in parts]
    assert_allclose(new["mean"], mean)
    assert_allclose(weights @ [part.cdf(new.upper.item()) for part in parts], 0.95)
    variance = weights @ [part.moment(2) for part in parts] - mean**2
    assert_allclose(new.aleatoric_sd**2 + new.epistemic_sd**2, variance)


def test_what_cannot_be_compared(shops):
    for formulas, options, message in [
        (FORMULAS, {"prior": bj.Jeffreys()}, "no evidence"),
        (["sales ~ 1", "units ~ 1"], {}, "another response"),
        (["sales ~ 1", "sales ~ 0 + price"], {}, "no intercept"),
    ]:
        with pytest.raises(bj.InputError, match=message):
            bj.compare_models(formulas, shops, **options)
