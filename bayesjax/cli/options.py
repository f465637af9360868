"""Each option's name and help, for the commands to share."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Text = str | None
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="CSV or TSV (plain or compressed), Parquet, xlsx, a quoted glob, a folder, "
        "or - for stdin.",
    ),
]
Formula = Annotated[str, _option("TEXT", "Such as 'y ~ x + log(z) + (1 | g)'.", "--formula", "-f")]
By = Annotated[list[str] | None, _option("COLUMN", "A column that names the groups. May repeat.")]
Family = Annotated[
    str,
    _option(
        "NAME",
        "Such as gaussian (the default), bernoulli, binomial, poisson, negative_binomial, gamma, "
        "beta or ordinal, with any settings: 'student_t(df=3)', 'gaussian(sigma=1)'.",
    ),
]
Prior = Annotated[
    Text,
    _option(
        "NAME",
        "jeffreys, zellner, weak, pooled, horseshoe, conjugate(...), independent(...) or "
        "multilevel(...). Values "
        """may be by term: 'conjugate(mean={x: 1, "*": 0}, precision=0.1, df=1, scale=1)'.""",
    ),
]
Method = Annotated[
    Text,
    _option(
        "NAME",
        "exact, auto, ep, importance, laplace, mcmc, hmc, nuts, svi or svgd, with any settings: "
        "'nuts(num_chains=8)'.",
    ),
]
Guide = Annotated[Text, _option("NAME", "For svi: full_rank (the default), low_rank, mean_field.")]
Sigma = Annotated[Text, _option("TEXT", "A formula for the log of sigma, such as '~ x'.")]
Weights = Annotated[Text, _option("COLUMN", "Each row's weight.")]
Offset = Annotated[Text, _option("COLUMN", "Added to the linear predictor.")]
Trials = Annotated[Text, _option("COLUMN", "Each row's number of trials, for binomial.")]
Time = Annotated[Text, _option("COLUMN", "Numbers or dates, for a posterior at each time.")]
Window = Annotated[
    Text, _option("SPAN", "Use the rows within this of each time: 26, or '30 days'.")
]
HalfLife = Annotated[
    Text, _option("SPAN", "Use all earlier rows, halving their weight at this age.")
]
Discount = Annotated[float, _option("NUMBER", "The power, from 0 to 1, of the earlier rows.")]
Keep = Annotated[list[str] | None, _option("COLUMN", "Carry it into the output. May repeat.")]
Scale = Annotated[str, _option("model|response", "response undoes log, log1p or sqrt on the left.")]
Term = Annotated[str, typer.Argument(metavar="TERM", help="A term, or a contrast such as 'a - b'.")]
Seed = Annotated[int | None, _option("INTEGER", "For the random methods; 0 by default.")]
Level = Annotated[float, _option("NUMBER", "The probability in each interval; 0.95 by default.")]
Out = Annotated[
    Text, _option("FILE", "A .csv, .tsv or .parquet file, or - for stdout.", "--out", "-o")
]
Report = Annotated[Text, _option("FILE", "Also write a page with plots, as one .html file.")]
DemoReport = Annotated[str, _option("FILE", "The page to write; bayesjax-demo.html by default.")]
RawText = Annotated[
    bool, typer.Option("--raw-text", help="In CSV, put no ' before text that starts with = + - @.")
]
EachRow = Annotated[bool, typer.Option("--rows", help="Write each row's score, not each group's.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 unless every group is ok.")]
Force = Annotated[
    bool, typer.Option("--force", help="Count a file even if the fit already has its contents.")
]
Saved = Annotated[str, typer.Argument(metavar="FIT", help="A .bjx file that --save wrote.")]
Factor = Annotated[
    Text, typer.Argument(metavar="[FACTOR]", help="Such as g or a:b, if the fit has several.")
]
Save = Annotated[Text, _option("FIT", "Keep the fit in a .bjx file, for predict and update.")]
SaveAs = Annotated[Text, _option("FIT", "Write the new fit here, and leave the old one as it is.")]
Checkpoint = Annotated[Text, _option("DIR", "Keep finished work here, and go on from it if rerun.")]
Scheduler = Annotated[Text, _option("ADDRESS", "A Dask scheduler, whose workers read the files.")]

_READING = {
    "encoding": Annotated[
        Text, _option("NAME", "Of a text file, such as cp1252; UTF-8 by default.")
    ],
    "separator": Annotated[
        Text, _option("CHAR", "Between fields; found from the file by default.")
    ],
    "decimal": Annotated[Text, _option("CHAR", "The decimal mark: . or ,")],
    "date_format": Annotated[Text, _option("FORMAT", "Such as %d/%m/%Y.")],
    "missing": Annotated[
        list[str] | None, _option("TEXT", "Text that means no value. May repeat.")
    ],
    "similar": Annotated[Text, _option("merge|keep", "What to do with names such as Red and red.")],
    "sheet": Annotated[
        Text, _option("NAME", "Of a workbook; by default the first with the columns.")
    ],
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that ends in `**reading` the options for reading a table."""

    def run(**given: Any) -> None:
        given["separator"] = given["separator"] and given["separator"].replace(r"\t", "\t")
        command(**{n: v for n, v in given.items() if v is not None or n not in _READING})

    own = list(signature(command).parameters.values())[:-1]
    more = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _READING.items()
    ]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + more}
    run.__signature__ = Signature(own + more)  # type: ignore[attr-defined]
    return run
