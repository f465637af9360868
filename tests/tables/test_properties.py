"""What must change nothing, and designs that identify only some of their terms."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesjax as bj

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
seeded = settings(max_examples=15, deadline=None, derandomize=True, database=None)
SEEDS = st.integers(0, 2**32 - 1)


def table(rng):
    """Groups of every fate: too small, lacking a level, with a constant column, and sound."""
    group = np.repeat(np.arange(6), [1, 3, 9, 12, 20, 30])
    frame = pd.DataFrame({"g": group, "x": rng.normal(size=75), "z": rng.normal(size=75)})
    frame["kind"] = np.where(
        group == 2, rng.choice(["b", "c"], 75), rng.choice(["a", "b", "c"], 75)
    )
    frame.loc[group == 3, "z"] = 2.5
    return frame.assign(y=frame.x + rng.normal(size=75))


def summary(frame, formula="y ~ x + z + kind"):
    return bj.fit_table(formula, frame, by="g").summary()


def assert_same(a, b):
    a, b = (each.sort_values(["g", "term"]).reset_index(drop=True) for each in (a, b))
    assert_frame_equal(a, b, rtol=1e-8, atol=1e-10)


@seeded
@given(SEEDS)
def test_the_order_of_rows_groups_and_columns(seed):
    rng = np.random.default_rng(seed)
    frame, renamed = table(rng), rng.permutation(6)
    moved = summary(
        frame.assign(g=renamed[frame.g]).sample(frac=1, random_state=rng), "y ~ kind + z + x"
    )
    assert_same(moved.assign(g=np.argsort(renamed)[moved.g]), summary(frame))


@seeded
@given(SEEDS, st.lists(st.integers(0, 45), max_size=3))
def test_splitting_into_pieces(seed, cuts):
    frame = table(np.random.default_rng(seed)).sample(frac=1, random_state=0)
    edges = [30, *(30 + cut for cut in sorted(cuts)), 75]
    fit = bj.fit_table("y ~ x + z + kind", frame[:30], by="g")
    for start, stop in pairwise(edges):
        fit = fit.update(frame[start:stop])
    assert_same(fit.summary(), summary(frame))


@seeded
@given(SEEDS, st.floats(-12, 12))
def test_a_column_s_units(seed, power):
    frame = table(np.random.default_rng(seed))
    scaled = summary(frame.assign(z=frame.z * 10**power))
    scaled.loc[scaled.term == "z", ["mean", "sd", "lower", "upper"]] *= 10**power
    assert_same(scaled, summary(frame))


@seeded
@given(SEEDS, st.sampled_from([np.inf, np.nan, 1e300, 0.0]))
def test_a_broken_group(seed, value):
    frame = table(np.random.default_rng(seed))
    both = summary(pd.concat([frame[-9:].assign(g=-1, x=value), frame]))
    assert (both.status[both.g == -1] != "ok").all()
    assert_frame_equal(both[both.g >= 0].reset_index(drop=True), summary(frame), check_exact=True)


@pytest.mark.slow
def test_aircraft_that_lack_an_origin_against_statsmodels(reference):
    import statsmodels.api as sm

    flights = pd.read_csv(reference / "real" / "flights_2013q1.csv").dropna()
    fit = bj.fit_table("arr_delay ~ dep_delay + origin", flights, by="tailnum")
    post, predicted = fit.posterior, fit.predict(flights)
    mean, (lower, upper) = post.coef.mean, post.coef.interval()
    X = np.column_stack(
        [np.ones(len(flights)), flights.dep_delay, *(flights.origin == o for o in ("JFK", "LGA"))]
    )
    partial = 0
    for i, (_, rows) in enumerate(sorted(flights.groupby("tailnum").indices.items())):
        if post.status[i] not in (bj.Status.OK, bj.Status.NOT_IDENTIFIED):
            continue
        peer = sm.OLS(flights.arr_delay.to_numpy()[rows], X[rows]).fit()
        identified = np.isclose(np.diagonal(np.linalg.pinv(X[rows]) @ X[rows]), 1)
        assert (np.isfinite(mean[i]) == identified).all() and post.ok[i] == identified.all()
        ours = np.column_stack([mean[i], lower[i], upper[i]])[identified]
        assert_allclose(
            ours, np.column_stack([peer.params, peer.conf_int()])[identified], 1e-8, 1e-8
        )
        assert_allclose(predicted["mean"].to_numpy()[rows], peer.fittedvalues, 1e-8, 1e-8)
        partial += not identified.all()
    assert partial > 2000
