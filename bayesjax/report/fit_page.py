"""The page for a fit of a table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesjax.numerics.status import Status
from bayesjax.reading.errors import counted
from bayesjax.report.case import Case
from bayesjax.report.markup import Section, page, svg
from bayesjax.report.named import Named, named
from bayesjax.report.plots import decisions, groups, trace, update
from bayesjax.report.plots.data import any_case, draw_check, draw_line, numeric_predictors
from bayesjax.report.plots.style import NothingToPlot, plain
from bayesjax.report.routes import route_name
from bayesjax.results.likelihoods import lacks_likelihoods
from bayesjax.storage.atomic import PathLike, write_text
from bayesjax.tables.labelled import Labelled
from bayesjax.tables.summary import summary_table

MAX_FORESTS = 8
MAX_LINES = 2
MAX_RANKINGS, LEAST_RANKED = 4, 20  # terms, and the groups that make a ranking worth showing
# The command reads a table again, whole, for the plots of data only up to this length.
MAX_ROWS = 5_000_000
MAX_TABLE_ROWS = 60


def write_report(
    fit: Labelled, path: PathLike, data: Any = None, *, level: float = 0.95, **reading: Any
) -> None:
    """Write one HTML page about a table's fit, which needs no other file and no network.

    It has the statuses, a forest plot for each term, and the largest group in detail: its
    estimates and traces and, given the fitted `data`, its line, check and update.
    """
    write_text(path, fit_page(fit, data, level, reading))


def fit_page(fit: Labelled, data: Any, level: float, reading: dict[str, Any]) -> str:
    return page(*contents(fit, data, level, reading))


def contents(
    fit: Labelled, data: Any, level: float, reading: dict[str, Any]
) -> tuple[str, str, str, list[Section]]:
    """What `page` takes."""
    whole = named(fit)
    if whole.table is None:
        raise TypeError("a report is about a fit of a table; for arrays use the plots")
    post, by, model = whole.post, list(whole.table.keys.keys), "The route is"
    if not whole.is_model:
        by, prior = whole.table.spec.by, type(post.prior).__name__
        model = f"The family is {post.family.name}, the prior {prior} and the route"
    lead = (
        f"Fitted {counted(len(post), 'group')} from {counted(int(post.n.sum()), 'row')}: "
        f"{post.ok.sum():,} ok. {model} {route_name(post.method)}."
    )
    lead += f" {whole.table.rows}" * (whole.table.rows.left_out > 0)
    if not whole.is_model and whole.table.spec.timing:
        lead = f"Fitted {counted(len(post), 'posterior')} over time: {post.ok.sum():,} ok."
        sections = [*_statuses(whole), _over_time(whole, level)]
    else:
        sections = [*_statuses(whole), *_forests(whole, level), *_rankings(whole)]
        sections += [_largest(whole, data, level, reading)] if post.usable.any() else []
    subtitle = whole.table.title + f", by {', '.join(by)}" * bool(by)
    return "Regression report", subtitle, lead, sections


def _statuses(whole: Named) -> list[Section]:
    status, rows = whole.post.status, []
    for code in map(Status, np.unique(status[status != Status.OK])):
        where = np.flatnonzero(status == code)
        names = "; ".join(plain(whole.label(i)) for i in where[:3]) + "\u00a0…" * (len(where) > 3)
        rows.append(
            {"status": code.label, "groups": len(where), "which": names, "remedy": code.remedy}
        )
    return [Section("Groups that are not ok", table=rows)] if rows else []


def _figures(draws: Sequence[Callable[[Any], object]], height: float) -> tuple[list, list]:
    """The figures that can be drawn, and why the others cannot."""
    figures, reasons = [], []
    for draw in draws:
        try:
            figures.append(svg(lambda figure, draw=draw: draw(figure.subplots()), (8, height)))  # type: ignore[misc]
        except NothingToPlot as error:
            reasons.append(str(error))
    return figures, reasons


def _forests(whole: Named, level: float) -> list[Section]:
    if len(whole.post) == 1 or not whole.post.usable.any():
        return []
    names = whole.parameters
    draws = [
        lambda ax, term=term: groups.plot_forest(whole.table, term, level=level, ax=ax)
        for term in names[:MAX_FORESTS]
    ]
    figures, text = _figures(draws, groups.forest_height(int(whole.post.usable.sum())))
    text += [f"These are the first {MAX_FORESTS} of {len(names)} terms."] * (
        len(names) > MAX_FORESTS
    )
    return [Section("Every group", text, figures=figures)]


def _over_time(whole: Named, level: float) -> Section:
    draws = [
        lambda ax, term=term: decisions.plot_over_time(whole.table, term, level=level, ax=ax)
        for term in whole.parameters[:MAX_FORESTS]
    ]
    figures, reasons = _figures(draws, 3.4)
    return Section("The longest series", reasons, figures=figures)


def _rankings(whole: Named) -> list[Section]:
    slopes = [] if whole.is_model else [term for term in whole.terms if term != "Intercept"]
    if whole.post.ok.sum() < LEAST_RANKED or not slopes or lacks_likelihoods(whole.post):
        return []
    draws = [
        lambda ax, term=term: decisions.plot_rank(whole.table, term, ax=ax)
        for term in slopes[:MAX_RANKINGS]
    ]
    text = "The higher a group is, the surer its sign. About 1 in 20 of those in blue is wrong."
    return [Section("Which effects are real", [text], figures=_figures(draws, 4)[0])]


def _of_data(whole: Named, data: Any, level: float, reading: dict[str, Any]) -> tuple[list, list]:
    if whole.is_model and "site" not in reading:
        reading = reading | {"site": whole.post.facts.observed[0][0]}
    try:
        case = any_case(whole.table, data, None, None, reading)
    except NothingToPlot as error:
        return [], [str(error)]
    lines = numeric_predictors(case)[:MAX_LINES]
    draws = [
        *(partial(draw_line, case, x=x, level=level) for x in lines),
        partial(draw_check, case),
    ]
    if isinstance(case, Case):
        draws.append(partial(update.draw_update, case, j=whole.parameter(None)))
    return _figures(draws, 4)


def _largest(whole: Named, data: Any, level: float, reading: dict[str, Any]) -> Section:
    assert whole.table is not None
    position = whole.position(None)
    post, keys = whole.post[[position]], whole.table.keys.take(np.array([position]))
    table = summary_table(post, keys, whole.terms, level)
    rows = table.select(range(len(keys.keys), table.num_columns)).drop_columns(["n", "status"])
    status = Status(int(post.status[0])).label
    text = [
        f"{counted(int(post.n[0]), 'row')}, with the status {status}. The intervals hold "
        f"{100 * level:g}%, and p_positive is the probability that the term is above 0."
    ]
    if table.num_rows > MAX_TABLE_ROWS:
        text.append(f"These are the first {MAX_TABLE_ROWS} of {table.num_rows} terms.")
    figures: list[str] = []
    if data is not None and (whole.is_model or not whole.table.spec.design.formula.many):
        figures, reasons = _of_data(whole, data, level, reading)
        text += reasons
    if post.is_multilevel:
        each = [(own.name, term) for own in post.own_prior.groupings for term in own.terms]
        draws = [
            lambda ax, own=own: groups.plot_effects(whole.table, *own, level=level, ax=ax)  # type: ignore[misc]
            for own in each[:MAX_FORESTS]
        ]
        figures = _figures(draws, groups.forest_height(groups.MAX_LABELS // 2))[0] + figures
    if "rhat" in post.method.columns and post.form.num_draws:
        count = min(len(whole.parameters), trace.MAX_TERMS)

        def draw(figure: Any) -> None:
            trace.plot_trace(whole.table, ax=figure.subplots(count, sharex=True))

        figures.append(svg(draw, (8, trace.trace_height(count))))
    name = plain(whole.label(position))
    heading = f"The largest group: {name}" if len(whole.post) > 1 else "Estimates"
    return Section(heading, text, rows.slice(0, MAX_TABLE_ROWS).to_pylist(), figures)
