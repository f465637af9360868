"""A run that is stopped and resumed equals an unbroken one."""

import multiprocessing
import os
import signal

import jax
import pytest
from numpy.testing import assert_array_equal

import bayesjax as bj
from bayesjax.engine import tiles
from bayesjax.storage import checkpoint
from tests.storage.kinds import W, X, Y
from tests.support import dense


def fit(method, folder=None, y=Y, key=0):
    return bj.fit(
        X, y, dense.prior("conjugate"), method=method, weights=W, key=key, checkpoint=folder
    )


@pytest.fixture(autouse=True)
def one_problem_a_piece(monkeypatch):
    monkeypatch.setattr(tiles, "PIECE_VALUES", 1)


def count_saves(patch, then=lambda: None):
    saves, save = [], checkpoint.save

    def counting(*arguments):
        if len(saves) == 2:
            then()
        saves.append(save(*arguments))

    patch(checkpoint, "save", counting)
    return saves


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("method", [bj.MCMC(), bj.SVI(), bj.SVGD()], ids=lambda m: type(m).__name__)
@pytest.mark.slow("MCMC")
def test_only_the_unfinished_pieces_run_again(method, tmp_path, monkeypatch):
    with monkeypatch.context() as first, pytest.raises(KeyboardInterrupt):
        count_saves(first.setattr, interrupt)
        fit(method, tmp_path)
    saves = count_saves(monkeypatch.setattr)
    jax.tree.map(assert_array_equal, fit(method, tmp_path), fit(method))
    assert len(saves) == len(Y) - 2


def killed(folder):
    tiles.PIECE_VALUES = 1
    count_saves(setattr, lambda: os.kill(os.getpid(), signal.SIGKILL))
    fit(bj.MCMC(), folder)


def resumed(folder):
    tiles.PIECE_VALUES = 1
    jax.tree.map(assert_array_equal, fit(bj.MCMC(), folder), fit(bj.MCMC()))


def exit_code(function, folder):
    """In a new process, since this one holds programs compiled at two levels of optimisation."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=(folder,))
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
@pytest.mark.slow
def test_after_a_kill_and_with_a_damaged_piece(tmp_path):
    assert exit_code(killed, tmp_path) == -signal.SIGKILL
    first, _ = sorted(tmp_path.glob("*.bjx"))
    first.write_bytes(b"damaged")
    assert exit_code(resumed, tmp_path) == 0


def test_another_run_s_folder_is_refused(tmp_path):
    fit(bj.SVI(), tmp_path / "run")
    with pytest.raises(ValueError, match="other data"):
        fit(bj.SVI(), tmp_path / "run", y=Y + 1e-9)
    for changed in ({"method": bj.SVI(num_steps=99)}, {"method": bj.SVI(), "key": 1}):
        with pytest.raises(ValueError, match="other settings"):
            fit(folder=tmp_path / "run", **changed)
    with pytest.raises(ValueError, match="other files"):
        fit(bj.SVI(), tmp_path)


def test_a_folder_is_refused_once_the_code_reads_another_value(tmp_path, monkeypatch):
    scale = 1.0

    class Scaled(bj.Route, listed=False):
        def normal(self, target, key):
            return jax.numpy.zeros(target.size), scale * jax.numpy.eye(target.size)

    monkeypatch.setattr(checkpoint, "save", lambda *_: interrupt())
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(Scaled(), tmp_path)
    scale = 2.0
    with pytest.raises(ValueError, match="other code"):
        fit(Scaled(), tmp_path)
