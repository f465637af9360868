"""The commands that read a saved fit."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import typer

from bayesjax.cli import options as o
from bayesjax.cli.fitting import check_level, finish, load_fit
from bayesjax.cli.terminal import reporting_problems, say
from bayesjax.reading.errors import counted

LISTED_RATE = 0.05


def predict(
    saved: o.Saved,
    data: o.Data,
    keep: o.Keep = None,
    scale: o.Scale = "model",
    level: o.Level = 0.95,
    out: o.Out = None,
    raw_text: o.RawText = False,
    strict: o.Strict = False,
    **reading: Any,
) -> None:
    """Predict a new response for each row of DATA, in order, from a saved fit."""
    tally: Counter[str] = Counter()
    answered = []
    with reporting_problems():
        import pyarrow.compute as pc

        from bayesjax.cli import writing
        from bayesjax.engine.progress import showing_progress
        from bayesjax.reading.options import read_options
        from bayesjax.tables.predictions import Asked, predictions

        check_level(level)
        writing.check_out(out, data, saved)
        given = load_fit(saved), data, Asked(level, keep, scale), read_options(reading)

        def tables() -> Iterator[Any]:
            for table, *_ in predictions(*given):
                counts = table["status"].value_counts().to_pylist()
                tally.update({each["values"]: each["counts"] for each in counts})
                centre = table["median" if "median_lower" in table.column_names else "mean"]
                answered.extend([not pc.all(pc.is_nan(centre)).as_py()] * bool(len(table)))
                yield table

        with showing_progress("Predicting"):
            writing.write(tables(), out, raw_text)
    statuses = ", ".join(f"{count:,} {status}" for status, count in tally.items())
    say(f"Predicted {counted(tally.total(), 'row')}: {statuses or 'none'}.")
    if (answered and not any(answered)) or (strict and set(tally) - {"ok"}):
        raise typer.Exit(1)


def score(
    saved: o.Saved,
    data: o.Data,
    rows: o.EachRow = False,
    keep: o.Keep = None,
    level: o.Level = 0.95,
    out: o.Out = None,
    raw_text: o.RawText = False,
    **reading: Any,
) -> None:
    """Write each group's log score, error and coverage on DATA, whose responses are known."""
    with reporting_problems():
        from bayesjax.cli import writing

        check_level(level)
        writing.check_out(out, data, saved)
        found = load_fit(saved).score(data, level, keep=keep, **reading)
        writing.write(found.row_table if rows or keep else found.group_table, out, raw_text)
    say(repr(found))
    if not found.overall["n"]:
        raise typer.Exit(1)


def rank(
    saved: o.Saved,
    term: o.Term,
    out: o.Out = None,
    raw_text: o.RawText = False,
    strict: o.Strict = False,
) -> None:
    """Write the groups or responses of a saved fit, surest of TERM's sign first."""
    with reporting_problems():
        from bayesjax.cli import writing

        writing.check_out(out, saved)
        table = (result := load_fit(saved, or_model=True)).rank_table(term)
        writing.write(table, out, raw_text)
    count = int((table["s_value"].to_numpy() <= LISTED_RATE).sum())
    say(f"The first {counted(count, 'row')} have a false sign rate of at most {LISTED_RATE:.0%}.")
    finish(result, strict, "Ranked")


def effects(
    saved: o.Saved,
    factor: o.Factor = None,
    level: o.Level = 0.95,
    out: o.Out = None,
    raw_text: o.RawText = False,
    strict: o.Strict = False,
) -> None:
    """Write each level's varying effects, from a saved fit of a formula such as y ~ x + (1 | g)."""
    with reporting_problems():
        from bayesjax.cli import writing

        check_level(level)
        writing.check_out(out, saved)
        result = load_fit(saved)
        writing.write(result.effects_table(factor, level), out, raw_text)
    finish(result, strict, "Found the effects of")
