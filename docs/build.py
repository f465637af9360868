"""For MkDocs: the pages that are made from the README, the changelog and the docstrings."""

import ast
import json
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
HEADINGS = {
    "Fitting": ("fitting", "tables", "reduce", "loading"),
    "Results": ("results",),
    "Families": ("families", "contract"),
    "Priors": ("priors",),
    "Routes": ("routes",),
    "Comparisons and plots": ("report",),
    "Statuses, errors and blocks": ("numerics", "reading", "storage"),
}
# Classes that calls return, and that nobody imports.
RETURNED = (
    "results.marginals.Marginal",
    "results.prediction.Prediction",
    "results.proportion.BetaPosterior",
    "tables.result.GroupFit",
)
ON_INTERNALS = ("architecture", "file-format")
EXAMPLE = re.compile(r"^>>> .*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)


class FencedExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


def _heading(path: str) -> int:
    return next(i for i, own in enumerate(HEADINGS.values()) if path.partition(".")[0] in own)


def _entry(path: str, named: set[str]) -> str:
    """With the members that the manual names. Only results list those that they inherit."""
    inherits = path.startswith(("results.", "tables."))
    named = named - {"save"} if path.endswith("Prediction") else named
    options = {"filters": [f"^({'|'.join(sorted(named))})$"], "inherited_members": inherits}
    return f"::: bayesjax.{path}\n    options: {json.dumps(options)}"


def _reference() -> str:
    pages = (page for page in (ROOT / "docs").glob("*.md") if page.stem not in ON_INTERNALS)
    manual = "".join(page.read_text("utf-8") for page in pages)
    named = set(re.findall(r"[.`]([a-z]\w*)[(`]", manual))
    imports: Any = ast.parse((ROOT / "bayesjax" / "__init__.pyi").read_text("utf-8")).body
    paths = [*(f"{line.module}.{line.names[0].name}" for line in imports), *RETURNED]
    parts = ["# API reference", "Each is `bj.<name>`, but for the classes that are only returned."]
    for number, own in groupby(sorted(paths, key=_heading), _heading):
        parts += [f"## {list(HEADINGS)[number]}", *(_entry(path, named) for path in own)]
    return "\n\n".join(parts)


def _moved(name: str) -> str:
    """A page from the top folder, with its links as they are from `docs`."""
    text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
    return text.replace("](CHANGELOG.md", "](changelog.md").replace(
        "[Apache 2.0](LICENSE)", "Apache 2.0"
    )


def on_files(files: Any, config: Any) -> Any:
    pages = {"index": _moved("README.md"), "changelog": _moved("CHANGELOG.md"), "api": _reference()}
    for name, text in pages.items():
        files.append(File.generated(config, f"{name}.md", content=text))
    return files
