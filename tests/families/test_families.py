"""The families at extreme values, their settings, and checks that can fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from bayesjax.families.base import as_family
from bayesjax.families.poisson import Poisson
from bayesjax.numerics.blocks import Values
from benchmarks.families import log_density
from tests.support.data import flagged, quietly
from tests.support.families import CASES, TRIALS, X, arguments

ETA = np.array([-12.0, -2, 0, 0.7, 3, 11])
OWN = np.array([0.3, 1, 9.9, 10.1, 1e4, 2.5])
ORDINAL = arguments("ordinal")
NAMES = np.array(["poor", "fair", "good", "best"])
RATINGS = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": NAMES[ORDINAL["y"].astype(int) - 1]})


def test_every_family_has_a_case():
    ours = [name for name, kind in bj.Family.known().items() if "bayesjax" in kind.__module__]
    assert sorted(CASES) == ours


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.family == name])
def test_extreme_values_keep_their_digits(name, x64):
    family, eta = as_family(name), ETA / 4 if name == "beta" else ETA
    expected = CASES[name].response(eta, [OWN])
    y, trials = expected.ppf([0.5, 0.01, 0.3, 0.9, 0.999, 0.2]), TRIALS if family.columns else 1
    at = Values(
        eta=eta, weight=np.ones(6), trials=np.full(6, trials * 1.0), sigma=OWN, dispersion=OWN
    )

    def evaluate(y, at):
        density = family.log_prob(y, at) + family.log_constant(y, at)
        return density, family.mean(at), family.variance(at), family.cdf(y, at)

    density, mean, variance, cdf = jax.jit(jax.vmap(evaluate))(y * 1.0, at)
    assert_allclose(density, log_density(expected, y), atol=1e-8)
    assert_allclose([mean, variance], [expected.mean(), expected.var()], rtol=1e-9)
    assert_allclose(cdf, expected.cdf(y), atol=1e-6)


def test_counts_are_drawn_rightly_at_large_rates(x64):
    keys, rate = jax.random.split(jax.random.key(0), 20_000), 1e9
    draws = jax.jit(jax.vmap(lambda key: Poisson().sample(key, Values(eta=jnp.log(rate)))))(keys)
    assert_allclose([(draws.mean() - rate) / rate**0.5, draws.var() / rate - 1], 0, atol=0.04)


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ("log_prob", "total"),
        ("mean", "mean"),
        ("variance", "variance"),
        ("cdf", "cdf"),
        ("sample", "draws"),
    ],
)
def test_check_family_names_a_part_that_is_wrong(part, named):
    right = getattr(as_family("bernoulli"), part)
    wrong = type(
        "Wrong", (type(as_family("bernoulli")),), {part: lambda _, *a: right(*a) * 0.9 + 0.2}
    )
    with pytest.raises(AssertionError, match=f"wrong: .*{named}"):
        bj.check_family(wrong())


def test_a_family_must_be_whole_and_may_not_take_a_built_in_name():
    with pytest.raises(TypeError, match="cdf"):
        type("Half", (bj.Family,), {"support": "real"})()
    with pytest.raises(ValueError, match="built-in"):
        type("Gamma", (bj.Family,), {})


@pytest.mark.parametrize("df", [0, -1, np.inf, np.nan])
def test_student_t_refuses_a_bad_df(df):
    with pytest.raises(ValueError, match="df"):
        bj.StudentT(df=df)


@pytest.mark.parametrize(("name", "value"), [("gamma", 0), ("beta", 1), ("ordinal", 2.5)])
@pytest.mark.slow("beta", "gamma")
def test_a_response_outside_the_support_is_flagged(name, value):
    given = arguments(name)
    given["y"][7] = value
    assert flagged(bj.fit, **given, method=bj.Laplace()).status == bj.Status.OUT_OF_SUPPORT


@pytest.mark.parametrize("levels", [[1], [2, 2], [1, 1.5], ["a", "a"], 5, range(101)])
def test_bad_levels_are_refused(levels):
    with pytest.raises(ValueError, match="levels"):
        bj.Ordinal(levels)


@pytest.mark.slow
def test_rows_that_are_left_out_add_no_level():
    weights = np.arange(len(X)) > 0
    padded = ORDINAL | {"y": ORDINAL["y"] * weights, "family": "ordinal", "weights": weights}
    assert quietly(bj.fit, **padded, method=bj.Laplace()).family == ORDINAL["family"]
    with pytest.raises(ValueError, match="levels="):
        jax.jit(lambda y: bj.fit(X, y, family="ordinal", key=0))(ORDINAL["y"])


def test_ordinal_origins_move_only_the_cutpoints():
    base = quietly(bj.fit, **ORDINAL, method=bj.Laplace())
    moved = quietly(
        bj.fit,
        **ORDINAL | {"X": ORDINAL["X"] + [2000, 0], "family": "ordinal"},
        method=bj.Laplace(),
    )
    assert_allclose([moved.coef.mean, moved.coef.sd], [base.coef.mean, base.coef.sd], rtol=1e-6)
    assert_allclose(
        moved.cutpoints.mean - 2000 * moved.coef.mean[0, 0], base.cutpoints.mean, atol=1e-3
    )
    ones = flagged(bj.fit, **ORDINAL | {"X": ORDINAL["X"] * [1, 0] + [0, 1]}, method=bj.Laplace())
    assert ones.status == bj.Status.NOT_IDENTIFIED


def test_named_levels_take_their_order_from_the_call_or_from_a_categorical():
    def summary(table, family):
        return quietly(
            bj.fit_table, "y ~ a + b", table, family=family, method=bj.Laplace()
        ).summary()

    ordered = RATINGS.assign(y=pd.Categorical(RATINGS.y, NAMES, ordered=True))
    found = summary(RATINGS, bj.Ordinal(NAMES))
    assert_array_equal(found.term[1:3], ["b", "(cutpoints)[poor|fair]"])
    assert_allclose(
        found["mean"][:2], quietly(bj.fit, **ORDINAL, method=bj.Laplace()).coef.mean[0], rtol=1e-6
    )
    assert found.equals(summary(ordered, "ordinal"))
    for unordered in (RATINGS, RATINGS.astype({"y": "category"})):
        with pytest.raises(bj.InputError, match="no order"):
            summary(unordered, "ordinal")
    with pytest.raises(bj.InputError, match="best"):
        summary(RATINGS, bj.Ordinal(NAMES[:3]))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ({"sigma": "~ a", "family": "poisson"}, "gaussian"),
        ({"sigma": "~ offset(a)"}, "offset"),
        ({"sigma": "~ a", "prior": bj.Pooled()}, "Pooled"),
        ({"family": "heteroscedastic"}, "sigma='~ x'"),
        ({"sigma": 2.0}, "Gaussian"),
    ],
)
def test_a_mistake_about_sigma_is_named(call, named):
    with pytest.raises((TypeError, ValueError), match=named):
        bj.fit_table("b ~ a", RATINGS, **call)
