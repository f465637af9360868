"""Formulas with bars: what they mean, and what a table's fit then offers."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from bayesjax.cli import settings
from bayesjax.reading.options import ReadOptions
from bayesjax.tables.rows import first_rows, later_rows
from bayesjax.tables.spec import TableSpec
from tests.support.data import quietly

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "school": np.repeat([f"s{i}" for i in range(20)], 8),
        "room": np.tile([1, 1, 2, 2], 40),
        "year": np.tile(np.arange(2000.0, 2008), 20),
        "kind": RNG.choice(["a", "b"], 160),
    }
)
SLOPES = np.repeat(RNG.normal(2, 1, 20), 8)
DATA["y"] = (
    np.repeat(RNG.normal(50, 4, 20), 8) + SLOPES * (DATA.year - 2003.5) + RNG.normal(size=160)
)
FORMULA, FIRST_STAGE = "y ~ year + (1 + year | school)", bj.Importance(2048)


def read(formula, data=DATA, by=None):
    return first_rows(TableSpec.of(formula, by, None), data, ReadOptions())


@pytest.mark.parametrize(
    ("bars", "expected"),
    [
        ("(year | school)", {"school": (("Intercept", "year"), (2,))}),
        ("(year || school)", {"school": (("Intercept", "year"), (1, 1))}),
        ("(1 | school) + (0 + year | school)", {"school": (("Intercept", "year"), (1, 1))}),
        ("(0 + kind | C(school))", {"school": (("kind[a]", "kind[b]"), (2,))}),
        ("(kind | school:room)", {"school:room": (("Intercept", "kind[T.b]"), (2,))}),
        ("(1 | school/room)", dict.fromkeys(["school", "school:room"], (("Intercept",), (1,)))),
        ("(1 | school) + (1 | room)", dict.fromkeys(["school", "room"], (("Intercept",), (1,)))),
    ],
)
def test_bars_mean_what_they_do_in_lme4(bars, expected):
    rows = read(f"y ~ year + {bars}")[1]
    assert rows.terms == ["Intercept", "year"]
    assert {g.name: (g.terms, g.sets) for g in rows.extras["varying"].groupings} == expected


@pytest.mark.parametrize(
    ("factor", "name", "keys"),
    [
        ("factor(room)", "room", [DATA.room]),
        ("as.factor(school)", "school", [DATA.school]),
        ("interaction(school, room, drop=TRUE)", "school:room", [DATA.school, DATA.room]),
        ("floor(year / 2)", "floor(year / 2)", [DATA.year // 2]),
        ("factor(year > 2003):kind", "year > 2003:kind", [DATA.year > 2003, DATA.kind]),
    ],
)
def test_a_factor_may_be_computed(factor, name, keys):
    spec, rows = read(f"y ~ 1 + (1 | {factor})")
    expected = DATA.groupby(keys).ngroup()
    assert list(spec.levels) == [name]
    assert_array_equal(rows.extras["varying"].index[:, 0], expected)
    later = later_rows(spec, {}, DATA[::-7], ReadOptions(), response=False)
    assert_array_equal(later.extras["varying"].index[:, 0], expected[::-7])


MEASURED = DATA.assign(x=RNG.normal(size=160), g=np.arange(160) % 5, whole=RNG.permutation(160))


@pytest.mark.parametrize(
    ("bar", "meant"),
    [
        ("(g | x)", "(x | g)"),
        ("(1 + kind || x)", "(x | kind)"),
        ("(0 + C(g) | whole)", "(whole | g)"),
        ("(g | exp(x))", "(exp(x) | g)"),
        ("(g | rounded)", "(rounded | g)"),
        ("(school | year)", "(year | school)"),
    ],
)
def test_a_swapped_bar_is_named(bar, meant, tmp_path):
    table = MEASURED.assign(rounded=MEASURED.x.round(1))
    table.to_csv(tmp_path / "a.csv")
    for data in (table, tmp_path / "a.csv"):
        with pytest.raises(bj.InputError, match=re.escape(f"did you mean {meant}?")):
            bj.fit_table(f"y ~ 1 + {bar}", data)


@pytest.mark.parametrize(
    ("bar", "count"),
    [("(1 | whole)", 160), ("(g | C(x))", 160), ("(0 + x | whole)", 160), ("(room | g)", 5)],
)
def test_a_bar_that_may_be_meant_is_kept(bar, count):
    assert read(f"y ~ 1 + {bar}", MEASURED)[1].extras["varying"].index.max() == count - 1


def test_each_group_numbers_its_own_levels_and_a_later_table_finds_them():
    data = DATA[(DATA.room == 1) | (DATA.school > "s5")]
    spec, rows = read("y ~ . - kind + (1 | school)", data, "room")
    assert rows.terms == ["Intercept", "year"]
    expected = data.groupby("room").school.rank("dense") - 1
    assert_array_equal(rows.extras["varying"].index[:, 0], expected)
    new = {
        "room": [2, 2, 1, 1],
        "school": ["s7", "s1", "s1", None],
        "year": [0] * 4,
        "kind": ["a"] * 4,
    }
    found = later_rows(spec, {}, new, ReadOptions(), response=False).extras["varying"]
    assert_array_equal(found.index[:, 0], [1, -1, 1, np.nan])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ year | school", "in brackets"),
        ("y ~ year:(1 | school)", "a term by itself"),
        ("y ~ log((1 | school))", "a term by itself"),
        ("y ~ (0 | school)", "needs terms to vary"),
        ("y ~ (1 | log(2))", "write columns after the bar"),
        ("y ~ (1 | log(year - 2001.5))", "undefined on row 1"),
        ("y ~ (1 | floor(room / 2))", "is in `by`"),
        ("y ~ (1 | school) + (year | school)", "varies by school twice"),
        ("y ~ (1 | room)", "is in `by`"),
        ("y ~ (1 | schol)", "school"),
    ],
)
def test_a_mistake_names_its_cause(formula, message):
    with pytest.raises(bj.InputError, match=message):
        bj.fit_table(formula, DATA, by="room")


@pytest.fixture(scope="module")
def fit():
    return bj.fit_table(FORMULA, DATA, method=FIRST_STAGE)


def test_raw_years_agree_with_statsmodels(fit):
    from statsmodels.formula.api import mixedlm

    centred = DATA.assign(year=DATA.year - 2003.5)
    theirs = mixedlm("y ~ year", centred, groups="school", re_formula="year").fit()
    summary, effects = fit.summary().set_index("term"), fit.effects("school")
    assert list(summary.index[2:]) == [
        "(sigma)",
        "sd(Intercept | school)",
        "sd(year | school)",
        "cor(Intercept, year | school)",
    ]
    assert (summary.status == "ok").all()
    # Theirs are point estimates, so they are only near a posterior's means.
    expected = [theirs.fe_params.year, theirs.scale**0.5, theirs.cov_re.year.year**0.5]
    own = summary.loc[["year", "(sigma)", "sd(year | school)"]]
    assert_allclose((own["mean"] - expected) / own.sd, 0, atol=0.5)
    assert summary["mean"].iloc[-1] < -0.999
    assert list(effects.columns[:3]) == ["school", "term", "mean"]
    slopes = effects[effects.term == "year"]
    expected = [theirs.random_effects[school].year for school in slopes.school]
    assert_allclose((slopes["mean"] - expected) / slopes.sd, 0, atol=0.15)


def test_a_computed_factor_is_fitted_and_saved(fit, tmp_path):
    pupils = DATA.assign(pupil=2 * DATA.school.rank(method="dense") + DATA.room - 1)
    formula = "y ~ year + (1 + year | factor(floor(pupil / 2)))"
    bj.fit_table(formula, pupils, method=FIRST_STAGE).save(tmp_path / "fit.bjx")
    found = bj.load(tmp_path / "fit.bjx").effects("factor(floor(pupil/2))")
    assert found["floor(pupil / 2)"].unique().tolist() == list(range(1, 21))
    assert_allclose(found["mean"], fit.effects()["mean"])


def test_a_level_in_another_letter_case_is_not_a_new_level(fit):
    with pytest.raises(bj.InputError, match=r"'S3' differs from 's3'.*similar"):
        fit.predict({"school": "S3", "year": 2003})


def test_the_command_reads_a_prior_within_a_prior():
    prior = settings.prior('multilevel(common=weak, sd={"year | school": half_normal(2)}, cor=1)')
    assert isinstance(prior.common, bj.Weak) and prior.sd["year | school"].scale == 2


def test_units_and_origins_change_nothing(fit):
    moved = DATA.assign(year=(DATA.year - 2000) * 12, y=DATA.y / 1000)
    before = fit.summary().iloc[[1, 2, 4]]
    after = bj.fit_table(FORMULA, moved, method=FIRST_STAGE).summary().iloc[[1, 2, 4]]
    assert_allclose(after["mean"] * [12_000, 1000, 12_000], before["mean"], rtol=1e-3)


def test_it_is_saved_and_the_command_gives_its_effects(fit, tmp_path):
    from typer.testing import CliRunner

    from bayesjax.cli.app import app

    fit.save(path := tmp_path / "fit.bjx")
    done = CliRunner().invoke(app, ["effects", str(path), "--out", str(tmp_path / "out.csv")])
    assert done.exit_code == 0
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv"), fit.effects(), check_dtype=False
    )
    assert len(bj.plot_effects(bj.load(path), "school", "year").get_yticklabels()) == 20
    with pytest.raises(bj.InputError, match="Name one of the factors"):
        fit.effects("room")
    with pytest.raises(bj.InputError, match="cannot take more rows"):
        fit.update(DATA)


def test_prediction_leaving_out_and_export(fit, tmp_path):
    import arviz

    new = fit.predict({"school": ["s3", "new", None], "year": [2003.5] * 3})
    assert new.status.tolist() == ["ok", "ok", "missing_input"]
    assert_allclose(new["mean"][:2], [DATA.y[DATA.school == "s3"].mean(), DATA.y.mean()], atol=0.15)
    assert new.epistemic_sd[1] > 8 * new.epistemic_sd[0]
    exported = fit.to_arviz(DATA)
    assert exported.posterior.school_effects.sel(school_level="s3", school_term="year").size == 2000
    theirs = arviz.loo(exported)
    elpd = theirs.elpd_loo if hasattr(theirs, "elpd_loo") else theirs.elpd  # renamed in ArviZ 1
    assert_allclose(fit.loo(DATA).elpd[0], elpd, atol=1.5)
    bj.write_report(fit, tmp_path / "page.html", DATA)
    assert "year | school" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_groups_of_unlike_sizes_and_many_responses_equal_fits_alone(tmp_path):
    data = DATA.assign(part=np.where(DATA.school.isin(["s1", "s2", "s3", "s4"]), "few", "many"))
    data, formula = data.assign(z=2 * data.y), "y ~ year + (1 | school)"
    bj.fit_table(formula, data, by="part").save(tmp_path / "fit.bjx")
    fit = bj.load(tmp_path / "fit.bjx")
    both = quietly(bj.fit_table, "cbind(y, z) ~ year + (1 | school)", data[data.part == "many"])
    alone, effects = both["y"].effects(), fit.effects()
    assert effects.groupby("part").size().tolist() == [4, 16]
    own = effects[effects.part == "many"].reset_index()
    assert_array_equal(own.school, alone.school)
    assert_allclose((own["mean"] - alone["mean"]) / alone.sd, 0, atol=0.1)
    assert_allclose(both["z"].effects()["mean"], 2 * alone["mean"], atol=0.2 * alone.sd.max())
    rows = data[::9]
    predicted, mine = fit.predict(rows), rows.part == "few"
    assert_allclose(
        fit["few"].predict(rows[mine].drop(columns="part"))["mean"], predicted["mean"][mine]
    )
    assert fit.loo(data).n.tolist() == [32, 128] and len(fit.contrast("year")) == 2
    verdict = bj.compare_models(["y ~ year", formula], data[data.part == "many"])
    assert verdict.probability[0, 1] > 0.99
