"""What only a real process and a real terminal show."""

import os
import subprocess
import sys
import threading

import pytest

from bayesjax.engine.progress import report
from bayesjax.tables import progress


def test_help_loads_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayesjax", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--formula" in done.stdout and "typer" in loaded
    assert not loaded & {"jax", "numpy", "pandas", "pyarrow", "duckdb"}


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's cache folder and terminals")
def test_a_terminal_gets_a_short_safe_table_and_compiled_code_is_kept(table, tmp_path):
    command = table("\x1b[31m[bold]red", *(f"key{i}" for i in range(20)))
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    ours, theirs = os.openpty()
    subprocess.run(
        [sys.executable, "-m", "bayesjax", *command], stdout=theirs, env=environment, check=True
    )
    text = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert r"\x1b[31m[bold]red" in text and "\x1b" not in text
    assert "0.8857 " in text and "33 more rows" in text
    assert list((tmp_path / "cache" / "bayesjax" / "compiled").iterdir())


def test_progress_shows_only_for_long_work_on_a_terminal(capsys, monkeypatch):
    def work(quiet_seconds):
        monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
        with progress.showing_progress("Fitting"):
            report("Sampling", 1, 4)
            for thread in threading.enumerate():
                if isinstance(thread, threading.Timer) and quiet_seconds == 0:
                    thread.join()
        return capsys.readouterr().err

    monkeypatch.setenv("TERM", "xterm")
    assert work(0) == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert work(3600) == ""
    shown = work(0)
    assert "Sampling" in shown and "25%" in shown
