"""What only a real process and a real terminal show."""

import os
import subprocess
import sys

import pytest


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
        [sys.executable, "-m", "bayesjax", *command, "--prior", "zellner"],
        stdout=theirs,
        env=environment,
        check=True,
    )
    text = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert r"\x1b[31m[bold]red" in text and "\x1b" not in text
    assert "0.7592 " in text and "33 more rows" in text
    assert list((tmp_path / "cache" / "bayesjax" / "compiled").iterdir())
