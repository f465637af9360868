"""Put the sweep's figures and tables into the docs, between their marker comments."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.sweep.figures import at_base, draw_scaling, draw_tradeoff
from benchmarks.sweep.measure import LEAST_MS, MOST_TIMED, NOISE

PAGE, FIGURES = "docs/choosing-a-route.md", "docs/figures"


def publish(results: dict[str, Any], root: Path) -> None:
    rows = pd.DataFrame(results["rows"])
    (root / FIGURES).mkdir(parents=True, exist_ok=True)
    draw_tradeoff(rows, root / FIGURES / "tradeoff.png")
    draw_scaling(rows, root / FIGURES / "scaling.png")
    defaults = at_base(rows[rows.setting == ""], "family")
    families = list(defaults.groupby("family", sort=False))
    source = _source(results, rows)
    parts = [source, "![Each route's error against its time](figures/tradeoff.png)"]
    parts += ["Filled marks are the default settings, and hollow ones are other budgets."]
    for family, own in families:
        parts += [f"### The {family} family", _table(_line(row) for row in own.itertuples())]
    parts += ["### Sizes", "![Error and time as each size varies](figures/scaling.png)"]
    budgets = rows[rows.setting != ""]
    if len(budgets):
        lines = ({"Family": row.family} | _line(row) for row in budgets.itertuples())
        parts += ["### Other budgets", _table(lines)]
    rewrite(root / PAGE, parts)


def publish_gallery(results: dict[str, Any], root: Path) -> None:
    rows, spreads = (pd.DataFrame(results[name]) for name in ("targets", "spreads"))

    def cell(row: Any) -> str:
        return f"{row.energy:.2f}, {row.ok}" + f" (**{row.wrong}**)" * bool(row.wrong)

    def across(rows: pd.DataFrame, by: str, column: str, cell: Any) -> str:
        return _table(
            {"Route": name} | {str(getattr(row, column)): cell(row) for row in own.itertuples()}
            for name, own in rows.groupby(by, sort=False)
        )

    runs, ok, wrong = rows[["runs", "ok", "wrong"]].sum()
    total = f"Of {ok:,} `ok` answers in {runs:,} runs, {wrong} are wrong."
    rewrite(root / PAGE, [across(rows, "route", "target", cell), total], "gallery")
    spreads["kernel"] = [f'`SVGD(kernel="{name}")`' for name in spreads.kernel]
    variances = across(spreads, "kernel", "size", lambda row: f"{row.variance:.2f}")
    rewrite(root / PAGE, [variances], "spreads")


def rewrite(page: Path, parts: list[str], mark: str = "sweep") -> None:
    block = re.compile(rf"(<!-- {mark} -->\n).*?(<!-- /{mark} -->)", re.DOTALL)
    body = "\n" + "\n\n".join(parts) + "\n\n"
    text, count = block.subn(lambda m: m[1] + body + m[2], page.read_text(encoding="utf-8"))
    if count != 1:
        raise ValueError(f"{page} must have one pair of <!-- {mark} --> and <!-- /{mark} -->")
    page.write_text(text, encoding="utf-8")


def _source(results: dict[str, Any], rows: pd.DataFrame) -> str:
    base, hardware = rows.iloc[0], results["hardware"]
    return (
        f"Problems of {base.n} rows and {base.k} columns, with predictors correlated at "
        f"{base.correlation}. Errors are medians over {base.problems} of them.\nTimes leave out "
        f"compiling, and are from a batch that takes at least {LEAST_MS / 1000} s or has "
        f"{MOST_TIMED:,} problems."
        f"\nMeasured by `{results['command']}` on {hardware['cores']} cores of "
        f"{hardware['processor']}, with JAX {results['versions']['jax']}."
    )


def _milliseconds(row: Any) -> str:
    each = row.ms
    return "" if row.route == NOISE else f"{each:,.0f}" if each >= 10 else f"{each:.2g}"


def _line(row: Any) -> dict[str, str]:
    noise, setting = row.route == NOISE, f" `{row.setting}={row.value}`" * bool(row.setting)
    return {
        "Route": "(noise of finite draws)" if noise else row.route + setting,
        "ms a problem": _milliseconds(row),
        "Mean error": f"{row.mean_error:.3f}",
        "sd ratio": f"{row.sd_ratio:.2f}",
        "Wasserstein": f"{row.wasserstein:.3f}",
        "Interval mass": f"{row.interval_mass:.3f}",
        "Accurate": "" if noise else f"{row.accurate:.0%}",
        "Flagged": "" if noise else f"{row.flagged / row.scored:.0%}",
    }


def _table(rows: Iterable[dict[str, str]]) -> str:
    rows = list(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    rule = ["---" if name in ("Route", "Family") else "---:" for name in names]
    lines = [names, rule, *([row.get(name, "") for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
