"""Fits over time, against fresh fits of each window."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.regression.rolling import RollingOLS

import bayesjax as bj
from tests.support.data import quietly

pytestmark = pytest.mark.filterwarnings("ignore::bayesjax.StatusWarning")
RNG = np.random.default_rng(0)
# With gaps and ties, and in no order.
TABLE = pd.DataFrame(
    {"g": RNG.choice(["a", "b"], 60), "t": RNG.integers(0, 40, 60), "x": RNG.normal(size=60)}
)
TABLE = TABLE.assign(y=RNG.normal(TABLE.x * TABLE.t / 10), w=RNG.uniform(0.5, 2, 60))
SPANS = [{"window": 12}, {"half_life": 9}, {}]


def by_hand(rows, t, window=np.inf, half_life=np.inf):
    """The means, their scales and the df under Jeffreys' prior, with the noise's scale."""
    rows = rows[(rows.t <= t) & (rows.t > t - window)]
    X, power = np.vander(rows.x, 2, increasing=True), 0.5 ** ((t - rows.t.to_numpy()) / half_life)
    w, df = power * rows.w.to_numpy(), power.sum() - 2
    cov = np.linalg.inv(X.T * w @ X)
    mean = cov @ X.T @ (w * rows.y)
    variance = w @ (rows.y - X @ mean) ** 2 / df
    return mean, variance * cov, df, variance


@pytest.mark.parametrize("span", SPANS, ids=str)
def test_each_time_has_the_fit_of_its_own_rows(span):
    fit = bj.fit_table("y ~ x", TABLE, "g", time="t", weights="w", **span)
    assert fit.groups.equals(
        TABLE[["g", "t"]].drop_duplicates().sort_values(["g", "t"], ignore_index=True)
    )
    found = fit.summary().query("term == 'x' and status == 'ok'")
    assert len(found) > 30
    for row in found.itertuples():
        mean, cov, df, _ = by_hand(TABLE[TABLE.g == row.g], row.t, **span)
        assert_allclose(
            [row.mean, row.upper], stats.t(df, mean[1], cov[1, 1] ** 0.5).ppf([0.5, 0.975]), 1e-6
        )


def test_a_row_is_scored_from_earlier_times_alone(tmp_path):
    bj.fit_table("y ~ x", TABLE, "g", time="t", weights="w", window=12).save(tmp_path / "f.bjx")
    score = bj.load(tmp_path / "f.bjx").score(TABLE, keep="g")
    rows = score.rows().join(TABLE.drop(columns="g"))
    assert set(rows.status[rows.t == rows.groupby("g").t.transform("min")]) == {"no_data"}
    for row in rows[rows.status == "ok"].itertuples():
        own, x = TABLE[TABLE.g == row.g], np.array([1, row.x])
        mean, cov, df, variance = by_hand(own, own.t[own.t < row.t].max(), 12)
        wanted = stats.t(df, mean @ x, (x @ cov @ x + variance / row.w) ** 0.5).logpdf(row.y)
        assert_allclose(row.log_score, wanted)
    assert_allclose(score.summary().log_score, rows.groupby("g").log_score.mean())


def test_dates_as_people_save_them_give_what_numbers_do(tmp_path):
    wanted = bj.fit_table("y ~ x", TABLE, "g", time="t", weights="w", window=12).summary()["mean"]
    dated = TABLE.assign(t=pd.Timestamp("2024-03-20 07:00") + pd.to_timedelta(14 * TABLE.t, "h"))
    dated.to_csv(tmp_path / "d.csv", sep=";", date_format="%d/%m/%Y %H:%M")
    for data, window in ((dated, pd.Timedelta(days=7)), (tmp_path / "d.csv", "1 week")):
        found = bj.fit_table("y ~ x", data, "g", time="t", weights="w", window=window)
        assert_allclose(found.summary()["mean"], wanted)
    for window in (7, "7", "3m", "2 months"):
        with pytest.raises(bj.InputError, match="duration"):
            bj.fit_table("y ~ x", dated, "g", time="t", window=window)
    tenths = bj.fit_table(
        "y ~ x", TABLE.assign(t=TABLE.t / 10), "g", time="t", weights="w", window=1.2
    )
    assert_allclose(tenths.summary()["mean"], wanted)
    assert (
        len(bj.plot_over_time(found, group="b").lines[0].get_xdata())
        == TABLE[TABLE.g == "b"].t.nunique()
    )


def test_arrays_under_jit_against_statsmodels(x64):
    X, y = np.vander(TABLE.x, 2, increasing=True), np.stack([TABLE.y, -TABLE.y])
    y[1, 20] = np.inf
    post = jax.jit(lambda X, y, w: bj.fit(X, y, window=w))(jnp.asarray(X), jnp.asarray(y), 10.0)
    theirs = RollingOLS(y[0], X, 10).fit()
    assert_allclose(post.coef.mean[0, 9:], theirs.params[9:])
    assert_allclose(post.coef.sd[0, 9:], theirs.bse[9:] * (8 / 6) ** 0.5)
    # A bad row spoils the windows that hold it, and no later one.
    assert list(np.flatnonzero(post.status[1] == bj.Status.INVALID_DATA)) == list(range(20, 30))
    assert_allclose(post.coef.mean[1, 30:], -theirs.params[30:])


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("span", SPANS, ids=str)
def test_a_million_steps_in_float32_do_not_drift(span):
    rng, n = np.random.default_rng(0), 1_000_000
    rows = pd.DataFrame({"t": np.arange(n), "x": rng.normal(size=n), "w": 1.0})
    rows["y"] = rng.normal(2 * rows.x) + 1e6 * (rows.t == 5) * bool(span)
    X = np.vander(rows.x, 2, increasing=True)
    last = quietly(bj.fit, X, rows.y, time=rows.t, dtype=np.float32, **span)[-1]
    mean, cov, df, _ = by_hand(rows, n - 1, **span)
    assert_allclose(last.coef.mean, mean, atol=1e-5)
    assert_allclose(last.coef.sd**2, np.diag(cov) * df / (df - 2), 1e-4)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"window": 3}, "`time`"),
        ({"time": "t", "window": 3, "half_life": 3}, "not both"),
        ({"time": "t", "window": 0}, "above 0"),
        ({"time": "t", "window": "3 days"}, "holds numbers"),
        ({"time": "g"}, "numbers or dates"),
        ({"time": "t", "family": "poisson"}, "gaussian"),
        ({"time": "t", "prior": bj.Pooled()}, "later times"),
    ],
)
def test_a_mistake_is_named(options, names):
    with pytest.raises(ValueError, match=names):
        bj.fit_table("y ~ x", TABLE, **options)
