"""The page for a comparison of routes."""

from typing import Any

import numpy as np

from bayesjax.reading.errors import counted
from bayesjax.report.findings import Findings
from bayesjax.report.markup import Rounded, Section, page, svg
from bayesjax.report.plots import routes
from bayesjax.report.plots.style import grid, grid_size, plain

MAX_MARGINALS = 6
_MEANINGS = {
    "seconds": "The time to fit them all, once compiled.",
    "compile_seconds": "What the first call took on top. Shared code counts for its first user.",
    "evaluations": "Of the log density or its gradient, for one problem, without the checks.",
    "mean_error": "The distance between the means, in the reference's sds. Best is 0.",
    "sd_ratio": "The route's sd over the reference's. Best is 1; below that is overconfident.",
    "wasserstein": "The mean distance between quantiles, in the reference's sds. Best is 0.",
    "interval_mass": "The reference's probability inside the route's 95% interval. Best is 0.95.",
    "tail_error": "The distance between the 1% or 99% quantiles, in the reference's sds.",
    "energy": "The energy distance between the joint draws. Best is 0.",
    "ksd": "The kernel Stein discrepancy of the draws from the log density. Best is 0.",
    "flagged": "How many the route's own checks did not pass, for an average seed, rounded up.",
    "good": "The share of the runs that were both ok and accurate, jointly too.",
}


def comparison_page(comparison: Findings) -> str:
    subject, problem = comparison.subject, comparison.hardest()
    scored, name = counted(len(comparison.reference), subject.noun), subject.labels[problem]
    hardest = f"This is the {subject.noun} with the largest errors, {plain(name)}. " * bool(name)
    explanation = (
        f"Medians over {scored} and {counted(comparison.seeds, 'seed')}, each scored by its worst "
        f"parameter against {comparison.reference_name}. The last row is the noise of "
        f"{comparison.noise_name}: an error of about that size is not bias."
    )
    records = comparison.records()
    meanings = {name: text for name, text in _MEANINGS.items() if name in records[0]}
    noise = {"method": "(noise)"} | dict.fromkeys(meanings, "") | comparison.noise
    worst = [{n: row[n] for n in ("method", *comparison.noise)} for row in comparison.records(True)]
    counted_too = any(np.isfinite(row["evaluations"]) for row in records)
    figures = [
        svg(lambda f, c=cost: routes.plot_tradeoff(comparison, cost=c, ax=f.subplots()), (8, 4.4))  # type: ignore[misc]
        for cost in list(routes.COSTS)[: 1 + counted_too]
    ]
    text = [*comparison.notes, explanation]
    sections = [
        Section("Cost and error", text, _rounded([*records, noise]), figures, meanings),
        Section("Worst cases", ["Each measure at its worst over the runs."], _rounded(worst)),
        _marginals(comparison, problem, hardest),
        *_joint(comparison, problem),
        *_traces(comparison, problem),
    ]
    return page("Routes compared", subject.title, comparison.verdict, sections)


def _rounded(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def cell(name: str, value: Any) -> Any:
        return Rounded(value) if isinstance(value, float) and name != "evaluations" else value

    return [{name: cell(name, value) for name, value in row.items()} for row in rows]


def _marginals(comparison: Findings, problem: int, hardest: str) -> Section:
    chosen = sorted(np.argsort(-comparison.errors()[problem], kind="stable")[:MAX_MARGINALS])

    def draw(figure: Any) -> None:
        for ax, j in zip(grid(figure, len(chosen)), chosen, strict=True):
            routes.draw_marginal(comparison, ax, problem, j)
        entries = ax.get_legend_handles_labels()
        legend = figure.legend(*entries, loc="outside upper left", ncols=4, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)

    text = f"{hardest}A curve that is taller and narrower than the grey reference is overconfident."
    if len(chosen) < len(comparison.parameters):
        text += f" These are the {len(chosen)} parameters with the largest errors."
    return Section("Marginals", [text], figures=[svg(draw, grid_size(len(chosen), 2.3))])


def _panels(plot: Any, comparison: Findings, problem: int, count: int, height: float) -> str:
    def draw(figure: Any) -> None:
        plot(comparison, problem=problem, ax=grid(figure, count))

    return svg(draw, grid_size(count, height))


def _joint(comparison: Findings, problem: int) -> list[Section]:
    if not (count := len(routes.with_draws(comparison, problem))):
        return []
    text = (
        f"The same {comparison.subject.noun}'s two most dependent parameters. The points are each "
        "route's draws, and the lines hold 50% and 95% of the reference."
    )
    figure = _panels(routes.plot_draws, comparison, problem, count, 2.7)
    return [Section("Joint draws", [text], figures=[figure])]


def _traces(comparison: Findings, problem: int) -> list[Section]:
    if not (count := len(comparison.paths)):
        return []
    text = "A route has settled once its ELBO stops rising, or its KSD stops falling."
    figure = _panels(routes.plot_convergence, comparison, problem, count, 2.3)
    return [Section("Traces", [text], figures=[figure])]
