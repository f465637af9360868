"""The commands that make and extend a fit."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import typer

from bayesjax.cli import options as o
from bayesjax.cli.terminal import reporting_problems, say
from bayesjax.reading.errors import counted


def fit(
    data: o.Data,
    formula: o.Formula,
    by: o.By = None,
    family: o.Family = "gaussian",
    prior: o.Prior = None,
    method: o.Method = None,
    guide: o.Guide = None,
    sigma: o.Sigma = None,
    time: o.Time = None,
    window: o.Window = None,
    half_life: o.HalfLife = None,
    weights: o.Weights = None,
    offset: o.Offset = None,
    trials: o.Trials = None,
    seed: o.Seed = None,
    level: o.Level = 0.95,
    out: o.Out = None,
    save: o.Save = None,
    report: o.Report = None,
    raw_text: o.RawText = False,
    strict: o.Strict = False,
    checkpoint: o.Checkpoint = None,
    scheduler: o.Scheduler = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Fit a regression for each group, and write a row for each group and term.

    Exits with 0 when results were written, 1 when no group has an answer (or, with --strict,
    when any is not ok), and 2 for a bad call or bad input.
    """
    with reporting_problems():
        from bayesjax.cli import settings, writing
        from bayesjax.tables.fit import fit_table

        check_level(level)
        writing.check_out(out, data)
        writing.check_save(save, data)
        writing.check_report(report, data)
        writing.check_apart(out, save, report)
        result = fit_table(
            formula,
            data,
            by,
            family=settings.family(family),
            prior=settings.prior(prior),
            method=settings.method(method, guide),
            sigma=sigma,
            time=time,
            window=window,
            half_life=half_life,
            weights=weights,
            offset=offset,
            trials=trials,
            key=seed,
            checkpoint=checkpoint,
            scheduler=scheduler,
            force=force,
            **reading,
        )
        if save is not None:
            with _locked(save):
                result.save(save)
        writing.write(result.summary_table(level), out, raw_text)
        if report is not None:
            from bayesjax.report.fit_page import MAX_ROWS, fit_page

            # The plots of data read it again, which a pipe does not allow.
            again = Path(data).expanduser().is_file() and result.rows.read <= MAX_ROWS
            writing.write_page(fit_page(result, data if again else None, level, reading), report)
    finish(result, strict)


def update(
    saved: o.Saved,
    data: o.Data,
    save: o.SaveAs = None,
    discount: o.Discount = 1.0,
    level: o.Level = 0.95,
    out: o.Out = None,
    raw_text: o.RawText = False,
    strict: o.Strict = False,
    scheduler: o.Scheduler = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Add the rows of DATA to a saved exact fit, which is replaced unless --save names another.

    It writes the new summary as `fit` does. After exit code 2 the saved fit is as it was; after 0
    or 1 it has the new rows. Updates of one fit take turns, and none adds a file twice.
    """
    with reporting_problems():
        from bayesjax.cli import writing

        check_level(level)
        writing.check_out(out, data, saved)
        writing.check_save(save, data)
        writing.check_apart(out, save)
        _require_saved(saved)
        target = Path(save or saved).expanduser()
        with _locked(target):
            old = load_fit(saved)
            new = old.update(data, discount=discount, scheduler=scheduler, force=force, **reading)
            if target.exists() and target.samefile(Path(saved).expanduser()):
                _refuse_to_spoil(old, new)
            # Last, so that a run which fails leaves the fit as it was.
            try:
                writing.write(new.summary_table(level), out, raw_text)
            except BrokenPipeError:
                new.save(target)
                raise
            new.save(target)
    added = new.rows.read - new.rows.left_out - (old.rows.read - old.rows.left_out)
    groups = counted(len(new) - len(old), "group")
    say(f"Added {counted(added, 'row')} and {groups}; saved {target}.")
    finish(new, strict)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95, not {level:g}.")


def _locked(path: str | Path) -> AbstractContextManager[None]:
    from bayesjax.storage.locks import locked

    return locked(path, lambda: say(f"Waiting for another command to finish with {path}."))


def _require_saved(path: str) -> None:
    if not Path(path).expanduser().is_file():
        raise ValueError(f"There is no saved fit {path}. Make one with `bayesjax fit --save`.")


def load_fit(path: str, or_model: bool = False) -> Any:
    from bayesjax.loading import load
    from bayesjax.tables.labelled import Labelled
    from bayesjax.tables.result import TableFit

    _require_saved(path)
    result = load(path)
    if not isinstance(result, Labelled if or_model else TableFit):
        kind = "a NumPyro model" if isinstance(result, Labelled) else "arrays"
        raise ValueError(f"{path} is a fit of {kind}, with no formula. Open it with bj.load.")
    return result


def _refuse_to_spoil(old: Any, new: Any) -> None:
    """No later rows can mend a group that has taken an invalid value."""
    where = new.keys.find(old.keys)
    spoilt = where[old.posterior.data.valid & ~new.posterior.data.valid[where]]
    if len(spoilt):
        others = f" and {len(spoilt) - 1:,} more" * (len(spoilt) > 1)
        raise ValueError(
            f"The new rows have an infinite or undefined value, or a negative weight, for "
            f"{new.keys.describe(spoilt[0])}{others}, "
            "whose earlier rows would be lost for good. Correct them, or --save to another file."
        )


def finish(result: Any, strict: bool, done: str = "Fitted") -> None:
    post = result.posterior
    rows = counted(result.rows.read - result.rows.left_out, "row")
    say(f"{done} {counted(len(result), 'group')} from {rows}: {post.ok.sum():,} ok.")
    if not post.usable.any() or (strict and not post.ok.all()):
        raise typer.Exit(1)
