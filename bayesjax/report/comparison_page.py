"""The page for a comparison of routes."""

from typing import Any

from bayesjax.reading.errors import counted
from bayesjax.report.findings import Findings
from bayesjax.report.markup import Rounded, Section, page, svg
from bayesjax.report.plots import routes
from bayesjax.report.plots.style import plain

MAX_MARGINALS = 6
_COLUMNS = 3
_MEANINGS = {
    "seconds": "The time to fit them all, once compiled.",
    "compile_seconds": "What the first call took on top. Shared code counts for its first user.",
    "mean_error": "The distance between the means, in the reference's sds. Best is 0.",
    "sd_ratio": "The route's sd over the reference's. Best is 1; below that is overconfident.",
    "wasserstein": "The mean distance between quantiles, in the reference's sds. Best is 0.",
    "interval_mass": "The reference's probability inside the route's 95% interval. Best is 0.95.",
    "flagged": "How many the route's own checks did not pass.",
}


def comparison_page(comparison: Findings) -> str:
    subject, problem = comparison.subject, comparison.hardest()
    scored, name = counted(len(comparison.reference), subject.noun), subject.labels[problem]
    hardest = f"This is the {subject.noun} with the largest errors, {plain(name)}. " * bool(name)
    explanation = (
        f"Medians over {scored}, each scored by its worst parameter against "
        f"{comparison.reference_name}. The last row is the noise of {comparison.noise_name}: "
        "an error of about that size is not bias."
    )
    noise = dict.fromkeys(_MEANINGS, "") | comparison.noise
    medians = _rounded([*comparison.records(), {"method": "(noise)"} | noise])
    worst = _rounded(comparison.records(worst=True))
    for row, share in zip(worst, comparison.accurate().values(), strict=True):
        del row["seconds"], row["compile_seconds"], row["flagged"]
        row[f"{subject.noun}s accurate enough"] = round(share * len(comparison.reference))
    tradeoff = svg(lambda figure: routes.plot_tradeoff(comparison, ax=figure.subplots()), (8, 4.4))
    sections = [
        Section("Time and error", [*comparison.notes, explanation], medians, [tradeoff], _MEANINGS),
        Section("Worst cases", [f"Each measure at its worst over the {scored}."], worst),
        _marginals(comparison, problem, hardest),
        *_joint(comparison, problem),
    ]
    return page("Routes compared", subject.formula, comparison.verdict, sections)


def _rounded(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{k: Rounded(v) if isinstance(v, float) else v for k, v in row.items()} for row in rows]


def _grid(figure: Any, count: int) -> list[Any]:
    columns = min(count, _COLUMNS)
    return [figure.add_subplot(-(-count // columns), columns, i + 1) for i in range(count)]


def _size(count: int, height: float) -> tuple[float, float]:
    return max(3.0 * min(count, _COLUMNS), 6), 0.5 + height * -(-count // _COLUMNS)


def _marginals(comparison: Findings, problem: int, hardest: str) -> Section:
    chosen = sorted(routes.worst_parameters(comparison, problem)[:MAX_MARGINALS])

    def draw(figure: Any) -> None:
        for ax, j in zip(_grid(figure, len(chosen)), chosen, strict=True):
            routes.draw_marginal(comparison, ax, problem, j)
        entries = ax.get_legend_handles_labels()
        legend = figure.legend(*entries, loc="outside upper left", ncols=4, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)

    text = f"{hardest}A curve that is taller and narrower than the grey reference is overconfident."
    if len(chosen) < len(comparison.parameters):
        text += f" These are the {len(chosen)} parameters with the largest errors."
    return Section("Marginals", [text], figures=[svg(draw, _size(len(chosen), 2.3))])


def _has_draws(post: Any) -> bool:
    return post.form.num_draws != 0


def _joint(comparison: Findings, problem: int) -> list[Section]:
    posteriors = comparison.posteriors.items()
    names = [name for name, post in posteriors if post.usable[problem] and _has_draws(post)]
    names = [name for name in names if name != "exact"] or names
    if len(comparison.parameters) < 2 or not names:
        return []

    def draw(figure: Any) -> None:
        routes.draw_joint(
            comparison, dict(zip(names, _grid(figure, len(names)), strict=True)), problem
        )

    text = (
        f"The same {comparison.subject.noun}'s two most correlated parameters. The points are each "
        "route's draws, and the lines hold 50% and 95% of the reference."
    )
    return [Section("Joint draws", [text], figures=[svg(draw, _size(len(names), 2.7))])]
