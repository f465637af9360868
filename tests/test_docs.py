"""Run the examples of the README and of each docs page, in order, in an empty folder.

A `python` block runs in a namespace that the whole page shares. In a `console` block, each line
that starts with `$ bayesjax` runs and must exit with 0. Other blocks are only shown.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line[2:], comments=True) for line in lines if line.startswith("$ bayesjax")]


@pytest.mark.filterwarnings("ignore::bayesjax.StatusWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, source = block.groups()
        if language == "python":
            # Leading blank lines make a traceback's line numbers those of the page.
            padded = "\n" * text.count("\n", 0, block.start(2)) + source
            with jax.numpy_rank_promotion("allow"):  # JAX's default, as a reader has it
                exec(compile(padded, str(page), "exec"), namespace)
            continue
        for command in commands(source):
            done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
            assert done.returncode == 0, f"{shlex.join(command)}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []
