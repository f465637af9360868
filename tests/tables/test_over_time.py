"""Fits over time, against fresh fits of each window."""

import duckdb
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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
    for window in (7, "7", "3m", "2 months", "1,5 d", "1 5d", "1/2 d", "1m 15d", "", "1y"):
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


STEPS = np.arange(60)
LINE = TABLE[["x", "y"]]
TENTHS = (STEPS / 10).astype(np.float32)
EPOCH = pd.Timestamp("2024-03-01")


def local(start, freq="D"):
    return pd.date_range(start, periods=60, freq=freq, tz="Europe/Berlin")


@pytest.mark.parametrize(
    ("time", "window"),
    [
        (jnp.array(1_700_000_000 + STEPS), 10),
        (1_700_000_000 + STEPS, jnp.array(10)),
        (1_700_000_000_000_000_000 + STEPS, 10),
        (1.7e9 + STEPS / 10, 1),
        (TENTHS, 1),
        (np.cumsum(np.full(60, 0.1, np.float32)), 1),
        (STEPS * 0.03, np.float32(0.3)),
        ((4e6 + STEPS / 2).astype(np.float32), 5),
    ],
)
def test_a_window_has_its_rows_whatever_holds_the_times(time, window):
    X, y = np.vander(LINE.x, 2, increasing=True), LINE.y.to_numpy()
    assert_allclose(bj.fit(X, y, time=time, window=window).n, np.minimum(STEPS + 1, 10))


def test_large_times_keep_their_digits_under_jit():
    X, y, time = np.vander(LINE.x, 2, increasing=True), LINE.y.to_numpy(), 1_700_000_000 + STEPS

    def counts(traced, window):
        return [bj.fit(X, y, time=each, window=window).n for each in (traced, time * 1.0)]

    assert_allclose(jax.jit(counts)(time, 10), [np.minimum(STEPS + 1, 10)] * 2)
    assert jax.jit(lambda span: bj.fit(X, y, time=time * 1.0, window=span).ok[-1])(10)
    with pytest.raises(ValueError, match=r"float32.*within 128"):
        bj.fit(X, y, time=time.astype(np.float32), half_life=10)


@pytest.mark.parametrize("span", ["window", "half_life"])
@pytest.mark.parametrize(
    ("time", "length"),
    [
        (TENTHS, 0.7),
        (1_700_000_000_000_000_000 + STEPS, 7),
        (EPOCH + pd.to_timedelta(100 * STEPS, "ns"), "700ns"),
        (EPOCH + pd.to_timedelta(STEPS, "us"), "7 us"),
        (local("2024-03-01"), "7d"),
        (local("2024-10-01 09:00"), pd.Timedelta(weeks=1)),
        (local("2024-10-27", "h"), "7h"),
        (pd.to_timedelta(STEPS, "D"), "7d"),
        (pd.to_timedelta(STEPS, "D"), 7),
        (pd.to_timedelta(STEPS, "min"), "0h 7m"),
    ],
)
def test_a_span_of_seven_steps_in_any_column(time, length, span, tmp_path):
    wanted = bj.fit_table("y ~ x", LINE.assign(t=STEPS), time="t", **{span: 7})
    scores, table = wanted.score(LINE.assign(t=STEPS)).rows().log_score, LINE.assign(t=time)
    table.to_csv(tmp_path / "a.csv")
    for data in (table, pl.from_pandas(table), tmp_path / "a.csv"):
        bj.fit_table("y ~ x", data, time="t", **{span: length}).save(tmp_path / "a.bjx")
        fit = bj.load(tmp_path / "a.bjx")
        assert_allclose(fit.posterior.coef.mean, wanted.posterior.coef.mean, atol=1e-5)
        assert_allclose(fit.score(table).rows().log_score, scores, 1e-4)


def test_sql_intervals_are_durations(tmp_path):
    relation = duckdb.from_df(LINE.assign(t=pd.to_timedelta(36 * STEPS, "h")))
    relation.write_parquet(path := str(tmp_path / "a.parquet"))
    for data in (relation, path):
        fit = bj.fit_table("y ~ x", data, time="t", window="15d")
        assert_allclose(pa.table(fit.groups)["t"], 1.5 * STEPS)
        assert_allclose(fit.posterior.n, np.minimum(STEPS + 1, 10))


def test_a_day_is_25_hours_when_the_clocks_go_back():
    table = LINE.assign(t=local("2024-10-25 12:00", "h"))
    for window in ("1d", "24h"):
        counts = pl.from_pandas(table).rolling("t", period=window).agg(pl.len())["len"]
        assert_allclose(bj.fit_table("y ~ x", table, time="t", window=window).posterior.n, counts)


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


def test_traced_times_that_float32_has_merged_are_flagged():
    def statuses(time):
        return bj.fit(np.ones((120, 1)), np.arange(120.0) % 7, time=time, window=10).status

    found = jax.jit(statuses)(np.c_[[0, 1.7e9]] + np.arange(120.0))
    assert (found[0, 1:] == bj.Status.OK).all() and (found[1] == bj.Status.INVALID_DATA).all()


def test_a_dict_of_arrow_columns_keeps_its_time_zone():
    days = pa.array(pd.date_range("2024-03-15", periods=30, tz="Europe/London"))
    fit = quietly(bj.fit_table, "y ~ 1", {"t": days, "y": np.arange(30.0)}, time="t", window="7d")
    assert fit.posterior.n.max() == 7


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
