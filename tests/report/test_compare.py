"""Comparing routes: the measures against closed forms, and the page."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import bayesjax as bj
from bayesjax.cli.app import app
from tests.support import dense
from tests.support.data import regressions

X, Y, W = regressions(n=400)
MODEL = {"prior": dense.prior("conjugate"), "weights": W}
COLUMNS = (
    "method seconds compile_seconds evaluations mean_error sd_ratio wasserstein interval_mass "
    "tail_error energy flagged good"
)
NAMES = ["<b>bold</b>", "$x_$", "서울"]


@pytest.fixture(scope="module")
def found():
    return bj.compare(
        X, Y, methods=["exact", "hmc", "svi_mean_field", bj.Laplace()], seeds=3, **MODEL
    )


def test_a_row_for_each_route(found):
    summary = found.summary().set_index("method", drop=False)
    assert list(summary) == COLUMNS.split()
    assert_allclose(
        summary.loc["exact", "mean_error":"tail_error"].to_numpy(float),
        [0, 1, 0, 0.95, 0],
        atol=1e-9,
    )
    assert summary.flagged["svi_mean_field"] == len(Y)
    assert found.worst().sd_ratio[2] <= summary.sd_ratio["svi_mean_field"] < 0.9
    assert found.accurate()["svi_mean_field"] == 0
    assert found.fastest() == "exact"
    assert 0.005 < found.noise["mean_error"] < 3 / 4000**0.5


def test_the_measures_against_scipy(found):
    post, truth = (
        found.posteriors["svi_mean_field"][0],
        dense.conjugate(X[0], Y[0], W[0]).linear(np.eye(3)),
    )
    own, q = stats.norm(post.coef.mean, post.coef.sd), np.linspace(0, 1, 20001)[1:-1, None]
    rows = found.details().query("method == 'svi_mean_field' and problem == 0")[:3]
    assert_allclose(rows.mean_error, abs(own.mean() - truth.mean()) / truth.std(), atol=1e-9)
    assert_allclose(rows.sd_ratio, own.std() / truth.std())
    assert_allclose(
        rows.wasserstein, abs(own.ppf(q) - truth.ppf(q)).mean(0) / truth.std(), rtol=0.03
    )
    ends = [[0.01], [0.99]]
    assert_allclose(rows.tail_error, abs(own.ppf(ends) - truth.ppf(ends)).max(0) / truth.std())
    assert_allclose(rows.interval_mass, np.diff(truth.cdf(own.interval(0.95)), axis=0)[0])


def test_the_fastest_route_must_be_ok_and_a_tie_is_said(found):
    exact = found.trials["exact"]

    def among(**changes):
        trials = {name: replace(exact, **own) for name, own in changes.items()}
        return replace(found, trials=trials)

    def taking(seconds, **more):
        return {"times": np.full(3, seconds), **more}

    flagged, once = np.full_like(exact.status, 12), np.zeros_like(exact.status)
    once[0, 0] = 12
    assert among(a=taking(1, status=flagged), b=taking(5), c=taking(2)).tied() == ["c"]
    for a, b in ((1, 1.1), (1.1, 1)):
        near = among(a=taking(a), b=taking(b), c=taking(2))
        assert near.fastest() == "a" and "cannot be told apart: 'a'" in near.verdict
    assert "a is too near" in among(a=taking(1, status=once), b=taking(5)).verdict


def test_a_reference_can_be_fitted_once(found):
    again = bj.compare(X, Y, methods="svi_mean_field", reference=found.reference, seeds=1, **MODEL)
    assert_allclose(
        again.details().sd_ratio, found.details().query("method == 'svi_mean_field'").sd_ratio, 0.05
    )
    with pytest.raises(ValueError, match="fit it to all"):
        bj.compare(X, Y, methods="exact", reference=found.reference[:1], **MODEL)


def test_a_large_batch_is_sampled_by_the_key_and_says_so():
    many = regressions(batch=(50,))[:2]
    a, b, c = (bj.compare(*many, methods="exact", max_problems=4, key=key) for key in (0, 0, 1))
    assert a.subject.labels == b.subject.labels != c.subject.labels
    assert "sample of 4 problems, out of 50" in repr(a)


@pytest.mark.slow
def test_without_a_closed_form_the_reference_is_nuts(optimised):
    found = bj.compare(
        X[:2], Y[:2] > np.median(Y[:2], 1, keepdims=True), family="bernoulli", methods="laplace"
    )
    assert isinstance(found.reference.method, bj.NUTS) and found.reference.ok.all()
    assert 0 < found.noise["mean_error"] < 0.05


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = [], "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if re.search("href|src", name)]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    "command", [["fit"], ["compare", "--method", "exact", "--method", "laplace"]]
)
@pytest.mark.slow("command1")
def test_a_page_stands_alone_and_the_user_s_names_stay_text(command, tmp_path):
    frame = pd.DataFrame(X[:3, :, 1:].reshape(-1, 2), columns=NAMES[:2])
    frame.assign(y=Y[:3].ravel(), g=np.repeat([f"{n} 서울" for n in NAMES], 400)).to_csv(
        tmp_path / "d.csv"
    )
    words = [str(tmp_path / "d.csv"), "-f", "y ~ `<b>bold</b>` + `$x_$`", "--by", "g"]
    words += ["--report", str(tmp_path / "page.html")]
    assert CliRunner().invoke(app, [*command, *words], catch_exceptions=False).exit_code == 0
    page = Page(tmp_path / "page.html")
    assert page.tags.count("svg") >= 3 and not {"b", "script", "link"} & set(page.tags)
    assert all(name in page.text for name in NAMES)
    assert all(link.startswith(("#", "data:")) for link in page.links)
