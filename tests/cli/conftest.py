import pytest
from typer.testing import CliRunner

from bayesjax.cli.app import app

LINE = [(0, 1), (1, 3), (2, 2), (3, 5), (4, 4), (5, 6)]


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Writes data.csv in an empty working folder, with the same six points for each key."""
    monkeypatch.chdir(tmp_path)

    def write(*keys, extra=""):
        rows = "".join(f'"{key}",{x},{y}\n' for key in keys for x, y in LINE)
        (tmp_path / "data.csv").write_text(f"g,x,y\n{rows}{extra}", encoding="utf-8")
        return ["fit", "data.csv", "--formula", "y ~ x", "--by", "g"]

    return write


@pytest.fixture
def run():
    """Runs the command in this process."""
    return lambda *words, **options: CliRunner().invoke(
        app, list(map(str, words)), catch_exceptions=False, **options
    )
