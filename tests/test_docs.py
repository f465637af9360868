"""Run the examples of the README and of each docs page, in order, in an empty folder.

A `python` block runs in a namespace that the whole page shares, and an `output` block after it must
be what it printed. In a `console` block, each line that starts with `$ bayesjax` runs and must exit
with 0. Other blocks are only shown. Examples in docstrings run too, with `np` and `bj` at hand.
"""

import doctest
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import pytest

import bayesjax as bj

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "bayesjax").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
BLOCK = re.compile(r"^```(python|console|output)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:\.\d+)?)\b")
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line[2:], comments=True) for line in lines if line.startswith("$ bayesjax")]


def assert_shows(printed, shown):
    """The same words, and numbers within 5% and two units of their last digit."""
    ours, theirs = NUMBER.split(printed), NUMBER.split(shown)
    assert " ".join(ours[::2]).split() == " ".join(theirs[::2]).split(), printed
    for own, stated in zip(ours[1::2], theirs[1::2], strict=True):
        unit = 10.0 ** -len(stated.partition(".")[2]) if "." in stated else 0
        assert abs(float(own) - float(stated)) <= 0.05 * abs(float(stated)) + 2 * unit, printed


@pytest.mark.filterwarnings("ignore::bayesjax.StatusWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch, capsys, pytestconfig):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, source = block.groups()
        printed = capsys.readouterr().out
        if language == "output":
            assert_shows(printed, source)
        if language == "python":
            # Leading blank lines make a traceback's line numbers those of the page.
            padded = "\n" * text.count("\n", 0, block.start(2)) + source
            with jax.numpy_rank_promotion("allow"):  # JAX's default, as a reader has it
                exec(compile(padded, str(page), "exec"), namespace)
            continue
        for command in commands(source):
            done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
            assert done.returncode == 0, f"{shlex.join(command)}\n{done.stderr}"
    for figure in tmp_path.glob("*.png"):
        if pytestconfig.getoption("--figures") and f"figures/{figure.name}" in text:
            shutil.copy(figure, ROOT / "docs" / "figures")


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(name), extraglobs={"np": np, "bj": bj})
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []
