"""ArviZ's own functions work on what is exported."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from tests.support import dense
from tests.support.data import regressions

az = pytest.importorskip("arviz")
pyplot.switch_backend("agg")
X, Y, W = regressions(n=400)


@pytest.mark.parametrize("method", [bj.Exact(), bj.MCMC()], ids=lambda m: type(m).__name__)
def test_summary_trace_and_loo(method):
    post = bj.fit(X, Y, dense.prior("conjugate"), method=method, weights=W)
    exported = post.to_arviz(X, Y, weights=W)
    assert exported.posterior["coef"].dims == ("chain", "draw", "problem", "term")
    means = az.summary(exported, var_names="coef", round_to="none")["mean"].to_numpy(float)
    assert_allclose((means.reshape(4, 3) - post.coef.mean) / post.coef.sd, 0, atol=0.07)
    az.plot_trace(exported, var_names="sigma")
    assert pyplot.gcf().axes[-1].lines or pyplot.gcf().axes[0].lines
    pyplot.close("all")
    exact = bj.fit(X, Y, dense.prior("conjugate"), weights=W).loo(X, Y, weights=W)
    loo = az.loo(exported, pointwise=True)
    assert_allclose(
        getattr(loo, "elpd_i" if hasattr(loo, "elpd_i") else "loo_i"),
        exact.pointwise.ravel(),
        atol=0.05,
    )
    if method.needs_key:
        assert_array_equal(exported.posterior["coef"][:, :, 1], post.draws.coef[1])
        assert not exported.sample_stats["diverging"].any()


def test_a_table_s_labels_are_coordinates():
    table = pd.DataFrame({"shop": np.tile(["b", "a"], 200), "x": X[0, :, 1], "y": Y[0]})
    fit = bj.fit_table("y ~ x", table, by="shop")
    exported = fit.to_arviz(table)
    slope = exported.posterior["coef"].sel(group="b", term="x")
    assert abs(slope.mean() - fit["b"].coef.mean[1]) < 0.07 * fit["b"].coef.sd[1]
    assert exported.log_likelihood["of_group"].values.tolist() == table.shop.tolist()
