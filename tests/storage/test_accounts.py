"""Two accounts that share a folder."""

import os
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from bayesjax.storage.atomic import make_shared_folder, write_text
from bayesjax.storage.locks import locked
from bayesjax.storage.temporary import CONTENTS, PREFIX, clear_abandoned

FIRST, SECOND, TEAM = 60001, 60002, 60003
pytestmark = pytest.mark.skipif(
    not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only the superuser can change account"
)


@contextmanager
def account(user, umask=0o022):
    """With a group of its own, and the team's."""
    groups, group, old = os.getgroups(), os.getegid(), os.umask(umask)
    os.setgroups([TEAM]), os.setegid(user), os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0), os.setegid(group), os.setgroups(groups), os.umask(old)


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chown(name, 0, TEAM), os.chmod(name, 0o770)
        yield Path(name)


@pytest.mark.parametrize("mode", [None, 0o644])
def test_they_take_turns(folder, mode):
    def wait():
        raise TimeoutError

    with account(FIRST, 0o077):
        (held := locked(folder / "fit.bjx")).__enter__()
        if mode:
            (folder / ".fit.bjx.lock").chmod(mode)
    with account(SECOND):
        with pytest.raises(TimeoutError), locked(folder / "fit.bjx", wait):
            pass
        held.__exit__(None, None, None)
        with locked(folder / "fit.bjx", pytest.fail):
            pass


@pytest.mark.parametrize(("group", "after"), [(TEAM, (TEAM, 0o660)), (FIRST, (SECOND, 0o600))])
def test_a_replaced_file_keeps_its_group_or_opens_to_no_other(folder, group, after):
    (file := folder / "fit.bjx").touch()
    os.chown(file, FIRST, group), file.chmod(0o660)
    with account(SECOND):
        write_text(file, "new")
    assert (file.stat().st_gid, stat.S_IMODE(file.stat().st_mode)) == after


@pytest.mark.parametrize(
    ("parent", "umask", "shared"),
    [(0o770, 0o022, True), (0o777, 0o022, True), (0o770, 0o077, False), (0o1777, 0o022, False)],
)
def test_a_checkpoint_is_as_shared_as_its_parent(folder, parent, umask, shared):
    folder.chmod(parent)
    with account(FIRST, umask):
        make_shared_folder(folder / "runs" / "one")
    with account(SECOND):
        assert os.access(folder / "runs" / "one", os.W_OK, effective_ids=True) == shared


def test_another_account_s_scratch_folder_is_left(folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with account(FIRST):
        (theirs := folder / f"{PREFIX}dead" / CONTENTS).mkdir(parents=True)
    clear_abandoned()
    assert theirs.exists()
    with account(FIRST):
        clear_abandoned()
    assert not list(folder.iterdir())
