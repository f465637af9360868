"""No command loses or repeats rows, or writes over its input."""

import os
import stat
import sys
import threading
from pathlib import Path

import pytest

import bayesjax as bj
from bayesjax.cli import fitting, writing
from bayesjax.storage.atomic import replacing
from bayesjax.storage.locks import locked


def test_an_update_waits_for_another_and_keeps_its_rows(table, run, monkeypatch, line_csv):
    run(*table("a"), "--save", "fit.bjx")
    Path("link.bjx").symlink_to("fit.bjx")
    waiting = threading.Event()
    monkeypatch.setattr(fitting, "say", lambda _: waiting.set())
    second = threading.Thread(target=run, args=("update", "link.bjx", line_csv("c")))
    with locked("fit.bjx", pytest.fail):
        old = bj.load("fit.bjx")
        second.start()
        waiting.wait()
        old.update(line_csv("b")).save("fit.bjx")
    second.join()
    assert list(bj.load("fit.bjx")) == ["a", "b", "c"]


@pytest.fixture
def line_csv(table):
    def write(key):
        table(key)
        return Path("data.csv").rename(f"{key}.csv")

    return write


def test_a_file_is_added_once_unless_forced(table, run):
    run(*table("a"), "--save", "fit.bjx")
    for words, given in [(["data.csv"], None), (["-"], Path("data.csv").read_bytes())]:
        result = run("update", "fit.bjx", *words, input=given)
        assert (result.exit_code, bj.load("fit.bjx")["a"].n) == (0, 6)
        assert "already has" in result.stderr and "Added 0 rows" in result.stderr
    run("update", "fit.bjx", "data.csv", "--force")
    assert bj.load("fit.bjx")["a"].n == 12


@pytest.mark.parametrize("link", [os.link, os.symlink, None])
@pytest.mark.parametrize(
    ("command", "flag", "name"),
    [
        ("fit", "--out", "e.csv"),
        ("fit", "--report", "e.html"),
        ("fit", "--save", "e.bjx"),
        ("compare", "--out", "e.csv"),
        ("compare", "--report", "e.html"),
        ("predict", "--out", "e.csv"),
        ("update", "--out", "e.csv"),
        ("update", "--save", "e.bjx"),
    ],
)
def test_no_output_may_be_the_input(table, run, command, flag, name, link):
    table("a")
    Path("in").mkdir()
    source = Path("data.csv").rename("in/data.csv" if link else name)
    if link:
        link(source, name)
    for data in ["in", "in/*.csv", source] if link else [source]:
        words = [data, "-f", "y ~ x"] if command in ("fit", "compare") else ["fit.bjx", data]
        result = run(command, *words, flag, name)
        assert (result.exit_code, "would overwrite the data" in result.stderr) == (2, True)


def test_redirections_are_seen(table, monkeypatch):
    table("a")
    with open("data.csv") as source, open("data.csv", "a") as sink, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", source)
        writing.check_out("other.csv", "-")
        with pytest.raises(bj.InputError, match="overwrite"):
            writing.check_out("data.csv", "-")
        patch.setattr(sys, "stdout", sink)
        for data in ("-", "data.csv", "*.csv"):
            with pytest.raises(bj.InputError, match="Standard output"):
                writing.check_out(None, data)


@pytest.mark.parametrize("data", [".", "**/*.csv"])
def test_results_never_join_a_folder_of_text(table, run, data):
    table("a")
    assert run("fit", data, "-f", "y ~ x", "--out", "results.csv").exit_code == 2


def test_a_draft_is_made_in_the_file_s_own_folder_and_is_as_private(tmp_path):
    file = tmp_path / "fit.bjx"
    file.touch(0o600)
    with pytest.raises(KeyError), replacing(file) as draft:
        assert (draft.parent, stat.S_IMODE(draft.stat().st_mode)) == (tmp_path, 0o600)
        raise KeyError
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("--prior", "zellner(g={x: 1})", "g takes one value for all the terms. Write it as g=10"),
        ("--prior", "conjugate(0, 1, {x: 1}, 1)", "df takes one value"),
        ("--prior", "pooled(coef=[x])", "coef=true or coef=false"),
        ("--method", "nuts(chains=2)", "Did you mean 'num_chains'"),
        ("--method", "nuts(num_chains=many)", "num_chains=4"),
        ("--prior", "independent(normal(mu=0))", "The settings are loc, scale"),
        ("--prior", "conjugate(mean=0)", "needs mean=..., precision=..."),
        ("--family", "student_t(df={x: 1})", "df=4"),
        ("--formula", "y ~ bs(x, degree=1500)", "degree must be"),
    ],
)
def test_a_bad_setting_is_named(table, run, flag, text, message):
    result = run(*table("a"), flag, text)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_python_job_does_not_save_over_a_command_s_update(table, run, line_csv):
    run(*table("a"), "--save", "fit.bjx")
    stale = bj.load("fit.bjx").update(line_csv("b"))
    run("update", "fit.bjx", line_csv("c"))
    with pytest.raises(FileExistsError):
        stale.save("fit.bjx")
    assert list(bj.load("fit.bjx")) == ["a", "c"]
