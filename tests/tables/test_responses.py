"""Several responses to one design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesjax as bj
from tests.support.data import quietly


def test_each_response_is_its_own_fit(shops):
    shops.loc[5, "units"] = np.nan
    with pytest.warns(bj.DataWarning, match="1 missing response"):
        fit = bj.fit_table("cbind(sales, log(units)) ~ price + kind", shops, by="shop")
    summary, new = fit.summary(), fit.predict(shops[:4])
    assert list(fit.groups) == ["shop", "response"]
    for name, rows in {"sales": shops, "log(units)": shops.dropna()}.items():
        alone = bj.fit_table(f"{name} ~ price + kind", rows, by="shop")
        own = summary[summary.response == name].drop(columns="response").reset_index(drop=True)
        assert_frame_equal(own, alone.summary())
        assert_frame_equal(
            new[new.response == name].drop(columns="response"), alone.predict(shops[:4])
        )
        assert_allclose(
            fit["east", name].predict(shops[:4])["mean"], alone["east"].predict(shops[:4])["mean"]
        )


def test_a_dot_is_every_other_column(shops):
    fit = bj.fit_table(". - day - size ~ kind", shops[:60], by="shop").update(shops[60:])
    whole = bj.fit_table("cbind(price, units, sales) ~ kind", shops, by="shop")
    assert_frame_equal(fit.summary(), whole.summary())
    with pytest.raises(bj.InputError, match=r"write `\. - size ~"):
        bj.fit_table(". - day ~ kind", shops, by="shop")
    with pytest.raises(bj.InputError, match="Did you mean 'size'"):
        bj.fit_table(". - sise ~ kind", shops, by="shop")


def test_responses_of_another_family_share_a_design_and_equal_their_own_fits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.normal(size=32), **{name: rng.poisson(3, 32) * 1.0 for name in "ba"}}
    )
    table.loc[3, "a"], table.loc[5, "x"] = np.nan, np.nan
    model = {"family": "poisson", "method": bj.Laplace()}
    with pytest.warns(bj.DataWarning):
        both, alone = (quietly(bj.fit_table, f"{y} ~ x", table, **model) for y in ".a")
    assert list(both) == ["b", "a"]
    assert both.posterior.n.tolist() == [31, 30]
    assert_allclose(both["a"].coef.mean, alone.posterior.coef.mean[0])
