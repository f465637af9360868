"""The commands and their options."""

from typing import Annotated

import typer

from bayesjax.cli import options as o
from bayesjax.cli.compare import compare, compare_models
from bayesjax.cli.fitting import fit, update
from bayesjax.cli.terminal import reporting_problems
from bayesjax.cli.using import effects, predict, rank, score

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


for command in (fit, predict, score, update, compare, compare_models):
    app.command()(o.with_reading_options(command))
app.command()(effects)
app.command()(rank)


@app.command()
def demo(report: o.DemoReport = "bayesjax-demo.html") -> None:
    """Fit a regression for each aircraft that left New York in 2013."""
    with reporting_problems():
        from bayesjax.cli.demo import run_demo

        run_demo(report)
