"""The commands and their options."""

from typing import Annotated, Any

import typer

from bayesjax.cli import options as o
from bayesjax.cli.compare import compare
from bayesjax.cli.terminal import reporting_problems, say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"bayesjax {version('bayesjax')}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian regression for every group of a table."""


@app.command()
def fit(
    data: o.Data,
    formula: o.Formula,
    by: o.By = None,
    family: o.Family = "gaussian",
    prior: o.Prior = None,
    method: o.Method = None,
    guide: o.Guide = None,
    weights: o.Weights = None,
    offset: o.Offset = None,
    trials: o.Trials = None,
    seed: o.Seed = None,
    level: o.Level = 0.95,
    out: o.Out = None,
    report: o.Report = None,
    raw_text: o.RawText = False,
    strict: o.Strict = False,
    encoding: o.Encoding = "utf-8-sig",
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    missing: o.Missing = None,
    similar: o.Similar = None,
    sheet: o.Sheet = None,
) -> None:
    """Fit a regression for each group, and write a row for each group and term.

    Exits with 0 when results were written, 1 when no group has an answer (or, with --strict,
    when any is not ok), and 2 for a bad call or bad input.
    """
    with reporting_problems():
        from bayesjax.cli import pages, settings, writing
        from bayesjax.tables.errors import InputError, counted
        from bayesjax.tables.fit import fit_table
        from bayesjax.tables.summary import summary_table

        if not 0 < level < 1:
            raise InputError(f"--level must lie between 0 and 1, such as 0.95, not {level:g}.")
        writing.check_destination(out, data)
        pages.check_report(report)
        reading: dict[str, Any] = {
            "encoding": encoding,
            "separator": separator and separator.replace(r"\t", "\t"),
            "decimal": decimal,
            "date_format": date_format,
            "missing": missing,
            "similar": similar,
            "sheet": sheet,
        }
        result = fit_table(
            formula,
            data,
            by,
            family=settings.family(family),
            prior=settings.prior(prior),
            method=settings.method(method, guide),
            weights=weights,
            offset=offset,
            trials=trials,
            key=seed,
            **reading,
        )
        posterior = result.posterior
        writing.write(summary_table(posterior, result.keys, result.terms, level), out, raw_text)
        if report is not None:
            from bayesjax.report.fit_page import fit_page

            pages.write_page(fit_page(result, pages.rereadable(data), level, reading), report)
    say(
        f"Fitted {counted(len(result), 'group')} from {counted(int(posterior.n.sum()), 'row')}: "
        f"{posterior.ok.sum():,} ok."
    )
    if not posterior.usable.any() or (strict and not posterior.ok.all()):
        raise typer.Exit(1)


app.command()(compare)


@app.command()
def demo(report: o.DemoReport = "bayesjax-demo.html") -> None:
    """Fit a regression for each aircraft that left New York in 2013."""
    with reporting_problems():
        from bayesjax.cli.demo import run_demo

        run_demo(report)
