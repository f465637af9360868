"""The commands that compare routes, and formulas."""

from typing import Annotated, Any

import typer

from bayesjax.cli import options as o
from bayesjax.cli.terminal import reporting_problems, say

Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        metavar="NAME",
        show_default=False,
        help="A route to run, such as mcmc, svi_mean_field or 'svgd(num_particles=32)'. May "
        "repeat. By default exact or ep, importance, nuts, hmc, laplace, both SVIs and svgd.",
    ),
]
Seeds = Annotated[
    int | None,
    typer.Option(metavar="INTEGER", min=1, help="Runs of each route; 4 to 16 by default."),
]
MaxGroups = Annotated[
    int, typer.Option(metavar="INTEGER", min=1, help="Of more groups than this, take a sample.")
]


def compare(
    data: o.Data,
    formula: o.Formula,
    by: o.By = None,
    family: o.Family = "gaussian",
    prior: o.Prior = None,
    methods: Methods = None,
    sigma: o.Sigma = None,
    max_groups: MaxGroups = 32,
    seeds: Seeds = None,
    weights: o.Weights = None,
    offset: o.Offset = None,
    trials: o.Trials = None,
    seed: o.Seed = None,
    out: o.Out = None,
    report: o.Report = None,
    **reading: Any,
) -> None:
    """Run several routes on the same groups, and write each one's time and error.

    The reference is the exact posterior, or a long run of NUTS where there is none.
    """
    with reporting_problems():
        import pyarrow as pa

        from bayesjax.cli import settings, writing
        from bayesjax.report.compare import compare_table
        from bayesjax.report.comparison_page import comparison_page

        writing.check_out(out, data)
        writing.check_report(report, data)
        writing.check_apart(out, report)
        result = compare_table(
            formula,
            data,
            by,
            family=settings.family(family),
            prior=settings.prior(prior),
            methods=[settings.method(m) if "(" in m else m for m in methods] if methods else None,
            sigma=sigma,
            max_problems=max_groups,
            seeds=seeds,
            weights=weights,
            offset=offset,
            trials=trials,
            key=seed,
            **reading,
        )
        writing.write(pa.Table.from_pylist(result.records()), out, raw_text=False)
        say("\n".join(result.remarks()))
        if report is not None:
            writing.write_page(comparison_page(result), report)


Formulas = Annotated[
    list[str],
    typer.Option("--formula", "-f", metavar="TEXT", help="A candidate. Give two or more."),
]
Priors = Annotated[
    list[str] | None,
    typer.Option(
        "--prior", metavar="NAME", help="As for fit, or default: once, or for each formula."
    ),
]
ByGroup = Annotated[bool, typer.Option("--groups", help="Write a row for each group and formula.")]


def compare_models(
    data: o.Data,
    formulas: Formulas,
    by: o.By = None,
    family: o.Family = "gaussian",
    priors: Priors = None,
    groups: ByGroup = False,
    weights: o.Weights = None,
    offset: o.Offset = None,
    trials: o.Trials = None,
    seed: o.Seed = None,
    out: o.Out = None,
    raw_text: o.RawText = False,
    **reading: Any,
) -> None:
    """Fit several formulas to the same rows, and say which predicts left-out rows best."""
    with reporting_problems():
        from bayesjax.cli import settings, writing
        from bayesjax.tables import evidence

        writing.check_out(out, data)
        given = [
            settings.prior(None if each == "default" else each) for each in priors or ["default"]
        ]
        model = {"prior": given[0] if len(given) == 1 else given, "family": settings.family(family)}
        roles: dict = {"weights": weights, "offset": offset, "trials": trials}
        found = evidence.compare_models(formulas, data, by, key=seed, **model, **roles, **reading)
        writing.write(found.summary_table() if groups else found.overall_table(), out, raw_text)
        say(found.verdict)
