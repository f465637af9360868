"""Several responses to one design."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesjax as bj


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
