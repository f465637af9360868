"""No copy of a user's rows outlives its process for long."""

import os
import signal
import subprocess
import sys
import tempfile

import pytest

from bayesjax.storage.temporary import CONTENTS, PREFIX, scratch_folder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
# The real entry point, with a command that holds rows and a draft until its input ends.
HOLDING = """
import sys
from bayesjax.cli import app, main
from bayesjax.storage.atomic import replacing
from bayesjax.storage.temporary import scratch_folder

@app.app.command()
def hold(out: str):
    with scratch_folder() as folder, replacing(out):
        (folder / "rows").write_text("private")
        print(flush=True)
        sys.stdin.read()

main()
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))

    def started(hangup="SIG_DFL"):
        code = f"import signal; signal.signal(signal.SIGHUP, signal.{hangup}){HOLDING}"
        command = [sys.executable, "-c", code, "hold", tmp_path / "out.csv"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    return started


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_nothing(start, tmp_path, name):
    with start() as process:
        assert list(tmp_path.rglob("rows"))
        process.send_signal(signal.Signals[name])
        assert process.wait() == -signal.Signals[name]
    assert list(tmp_path.rglob("*")) == [tmp_path / "tmp"]


def test_nohup_still_ignores_a_hangup(start, tmp_path):
    with start("SIG_IGN") as process:
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 0 and (tmp_path / "out.csv").exists()


def test_the_next_run_clears_a_killed_one_s_folder_and_no_other(start, tmp_path):
    with start() as live, start() as killed, scratch_folder() as own:
        killed.kill(), killed.wait()
        assert len(list(tmp_path.rglob("rows"))) == 2
        (elsewhere := tmp_path / "elsewhere" / CONTENTS).mkdir(parents=True)
        os.symlink(elsewhere.parent, link := tmp_path / "tmp" / f"{PREFIX}link")
        with scratch_folder():
            assert len(list(tmp_path.rglob("rows"))) == 1 and own.exists()
    assert live.returncode == 0 and list(elsewhere.parent.iterdir()) == [elsewhere]
    assert list((tmp_path / "tmp").iterdir()) == [link]
