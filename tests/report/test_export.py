"""ArviZ's own functions work on what is exported."""

from datetime import date, time
from decimal import Decimal

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray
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


DAYS = np.array(["2024-03-01", "2024-03-02"], "datetime64[ns]")
GAPS = np.array([1, 2], "timedelta64[D]")


@pytest.mark.parametrize(
    ("keys", "saved"),
    [
        ([date(2024, 3, 1), date(2024, 3, 2)], DAYS),
        (pd.to_datetime(DAYS), DAYS),
        (pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo"), DAYS),
        (pd.to_timedelta(GAPS), GAPS),
        ([time(9), time(17)], ["09:00:00", "17:00:00"]),
        ([Decimal("0.5"), Decimal("1.5")], ["0.5", "1.5"]),
        ([False, True], [False, True]),
    ],
)
def test_any_key_goes_into_a_netcdf_file(keys, saved, tmp_path):
    table = pd.DataFrame({"g": pd.Index(keys).repeat(200), "x": X[0, :, 1], "y": Y[0]})
    bj.fit_table("y ~ x", table, by="g").to_arviz(table).to_netcdf(path := str(tmp_path / "a.nc"))
    with xarray.open_datatree(path, decode_timedelta=True) as found:
        assert_array_equal(found.posterior["group"], saved)
        assert_array_equal(found.log_likelihood["of_group"], np.repeat(saved, 200))


def test_any_site_s_name_goes_into_a_netcdf_file(tmp_path):
    def model():
        for mean, name in enumerate(["a/mu", "a_mu", "draw"]):
            numpyro.sample(name, dist.Normal(np.full(2, mean), 0.01))

    bj.fit_model(model, method=bj.Laplace()).to_arviz().to_netcdf(path := str(tmp_path / "a.nc"))
    with xarray.open_datatree(path) as found:
        means = [found.posterior[name].mean() for name in ("a_mu_", "a_mu", "draw_")]
    assert_allclose(means, [0, 1, 2], atol=0.01)
