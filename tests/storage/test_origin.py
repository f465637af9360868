"""No job saves over another's update."""

import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import bayesjax as bj
from bayesjax.storage.locks import locked

x, y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])
X, TABLE = np.column_stack([np.ones(6), x]), {"x": x, "y": y}
# How to make a fit of 6 rows, add 6 more, and count them.
KINDS = {
    "table": (
        lambda: bj.fit_table("y ~ x", TABLE),
        lambda fit: fit.update(TABLE),
        lambda fit: fit.posterior.n[0],
    ),
    "arrays": (lambda: bj.fit(X, y), lambda fit: fit.update(X, y), lambda fit: fit.n),
    "merged": (lambda: bj.fit(X, y), lambda fit: bj.fit(X, y).merge(fit), lambda fit: fit.n),
    "proportion": (
        lambda: bj.beta_binomial(2, 6),
        lambda fit: fit.update(2, 6),
        lambda f: f.trials,
    ),
}
make, more, count = KINDS["table"]


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make().save("fit.bjx")


@pytest.mark.parametrize(("make", "more", "count"), KINDS.values(), ids=KINDS)
def test_the_second_of_two_jobs_is_refused(make, more, count):
    make().save("fit.bjx")
    first, second = more(bj.load("fit.bjx")), more(more(more(bj.load("fit.bjx"))))
    first.save("fit.bjx")
    more(first).save("fit.bjx")
    second.save("other.bjx")
    with pytest.raises(FileExistsError, match=r"fit\.bjx has changed"):
        second.save("fit.bjx")
    assert count(bj.load("fit.bjx")) == 18 and not list(Path().glob(".bayesjax-*"))
    second.save("fit.bjx", force=True)
    assert count(bj.load("fit.bjx")) == 24


def test_the_file_is_known_under_any_name(tmp_path, monkeypatch):
    Path("link.bjx").symlink_to("fit.bjx")
    Path("below").mkdir()
    stale = pickle.loads(pickle.dumps(more(bj.load("link.bjx", functions={"f": abs}))))
    more(bj.load("fit.bjx")).save(tmp_path / "fit.bjx")
    monkeypatch.chdir("below")
    for name in ("../fit.bjx", "../link.bjx", tmp_path / "fit.bjx"):
        with pytest.raises(FileExistsError):
            stale.save(name)


def test_the_job_that_made_the_file_may_replace_it_but_not_update_it_blindly():
    (own := make()).save("fit.bjx")
    more(bj.load("fit.bjx")).save("fit.bjx")
    with pytest.raises(FileExistsError):
        more(own).save("fit.bjx")
    own.save("fit.bjx")
    assert count(bj.load("fit.bjx")) == 6


def test_a_copy_or_a_held_lock_is_no_conflict():
    with FileLock(".fit.bjx.lock"):
        fit = bj.load("fit.bjx")
        os.replace(shutil.copy("fit.bjx", "copy.bjx"), "fit.bjx")
        more(fit).save("fit.bjx")
    assert count(bj.load("fit.bjx")) == 12


def test_of_saves_at_the_same_moment_one_wins():
    fits, won = [more(bj.load("fit.bjx")) for _ in range(4)], []

    def save(fit):
        try:
            fit.save("fit.bjx")
        except FileExistsError:
            won.append(False)
        else:
            won.append(True)

    threads = [threading.Thread(target=save, args=(fit,)) for fit in fits]
    with locked("fit.bjx", suffix="saving"):
        for thread in threads:
            thread.start()
    for thread in threads:
        thread.join()
    assert sorted(won) == [False, False, False, True]
