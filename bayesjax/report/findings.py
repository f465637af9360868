"""What a comparison of routes found."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.numerics.blocks import Block
from bayesjax.reading.errors import counted, listed
from bayesjax.reading.frames import to_frame
from bayesjax.report.accuracy import MARGINAL, PERFECT_DRAWS, Scores
from bayesjax.report.named import index_label
from bayesjax.report.routes import Entry
from bayesjax.routes.base import Route
from bayesjax.routes.descent import Descent
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.summary import after_keys, status_labels

# Good enough: ok, with every mean within this many sds and every sd within this share of its value,
MEAN_ERROR, SD_ERROR = 0.1, 0.1
SHARE = 0.95  # in this share of the runs
DOUBT = 2.0  # standard errors, by which a share must clear that
# Times that are nearer than this change places from one run of a program to the next.
TIME_TIE = 1.25


@dataclass(frozen=True)
class Subject:
    """The problems that were compared, at `positions` in a batch of `total`."""

    layout: tuple[Block, ...]
    terms: list[str]
    labels: list[str]
    positions: np.ndarray
    total: int
    title: str = ""
    library: str = "pandas"
    groups: GroupKeys | None = None

    @staticmethod
    def of_arrays(
        layout: tuple, terms: list[str], batch: tuple, chosen: np.ndarray, title: str = ""
    ) -> "Subject":
        labels = list(map(index_label(batch), chosen))
        return Subject(layout, terms, labels, chosen, math.prod(batch), title)

    @staticmethod
    def of_table(
        layout: tuple,
        terms: list[str],
        every: GroupKeys,
        chosen: np.ndarray,
        title: str,
        library: str,
    ) -> "Subject":
        labels = list(map(every.label, chosen))
        return Subject(
            layout, terms, labels, chosen, len(every), title, library, every.take(chosen)
        )

    @property
    def noun(self) -> str:
        return "problem" if self.groups is None else "group"

    def take(self, indices: np.ndarray) -> "Subject":
        groups = None if self.groups is None else self.groups.take(indices)
        labels, positions = [self.labels[i] for i in indices], self.positions[indices]
        return replace(self, labels=labels, positions=positions, groups=groups)

    def table(self, problem: np.ndarray, columns: dict[str, Any]) -> pa.Table:
        """The columns, after the keys of each row's problem."""
        keys = {"problem": self.positions} if self.groups is None else self.groups.keys
        return after_keys({name: values.take(problem) for name, values in keys.items()}, columns)


@dataclass(frozen=True)
class Trial:
    """One entry's runs. `post` is the first seed's, and `times` has at least one for each seed."""

    entry: Entry
    post: Any
    scores: Scores  # by seed and then by problem
    status: np.ndarray  # (seeds, problems)
    evaluations: np.ndarray  # the same
    times: np.ndarray
    compile_seconds: float

    @property
    def seconds(self) -> float:
        return float(np.median(self.times))

    def good(self, mean_error: float, sd_error: float) -> tuple[float, float]:
        """The share of its runs that were ok and accurate, and its standard error over seeds."""
        good = self.scores.within(mean_error, sd_error).reshape(self.status.shape)
        good &= self.status == 0
        variance = good.var(0, ddof=1).mean() if len(good) > 1 else 0
        return float(good.mean()), float(np.sqrt(variance / good.size))

    def is_as_quick_as(self, other: "Trial") -> bool:
        overlap = np.quantile(self.times, 0.25) <= np.quantile(other.times, 0.75)
        return bool(overlap) or self.seconds < TIME_TIE * other.seconds


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """Each route's time and errors; docs/comparing.md defines the measures.

    A run is one problem under one seed, and is scored by its worst parameter.

    Attributes:
        reference: the posterior that the routes were scored against.
        notes: whether the problems were a sample, and which could not be scored.
    """

    trials: dict[str, Trial]
    reference: Any
    reference_name: str
    is_exact: bool
    noise_scores: Scores
    subject: Subject
    notes: list[str]
    again: Callable[[Route], Any]  # fits the scored problems under the first seed

    @property
    def parameters(self) -> list[str]:
        layout, terms = self.subject.layout, self.subject.terms
        blocks = [term for block in layout[1:] for term in block.terms]
        return terms if len(terms) == self.reference.size else terms + blocks

    @property
    def seeds(self) -> int:
        return len(next(iter(self.trials.values())).status)

    @property
    def posteriors(self) -> dict[str, Any]:
        """Each route's result under the first seed, for the problems that were scored."""
        return {name: trial.post for name, trial in self.trials.items()}

    @property
    def largest(self) -> dict[str, Trial]:
        """By each route's name, the trial of its largest budget."""
        ordered = sorted(self.trials.values(), key=lambda trial: trial.entry.budget or 0)
        found = {trial.entry.name: trial for trial in ordered}
        return {trial.entry.name: found[trial.entry.name] for trial in self.trials.values()}

    @property
    def noise(self) -> dict[str, float]:
        """The medians that finite draws alone would give; errors of this size are not bias."""
        return self.noise_scores.medians()

    @property
    def noise_name(self) -> str:
        return f"{PERFECT_DRAWS:,} perfect draws" if self.is_exact else "the reference's own draws"

    def records(self, worst: bool = False) -> list[dict[str, Any]]:
        """The rows of `summary`, or of `worst`."""
        return [
            {"method": name, "seconds": t.seconds, "compile_seconds": t.compile_seconds}
            | {"evaluations": float(np.median(t.evaluations))}
            | (t.scores.extremes() if worst else t.scores.medians())
            | {"flagged": math.ceil(np.count_nonzero(t.status) / self.seeds)}
            | {"good": t.good(MEAN_ERROR, SD_ERROR)[0]}
            for name, t in self.trials.items()
        ]

    def summary(self) -> Any:
        """A row for each route and budget, with medians over its runs."""
        return to_frame(pa.Table.from_pylist(self.records()), self.subject.library)

    def worst(self) -> Any:
        """`summary`, with each measure's worst value in place of its median."""
        return to_frame(pa.Table.from_pylist(self.records(worst=True)), self.subject.library)

    def runs(self) -> Any:
        """A row for each route, budget, seed and problem. `seconds` is for all the problems."""
        seed, problem = np.indices((self.seeds, len(self.reference))).reshape(2, -1)

        def columns(trial: Trial) -> dict[str, Any]:
            budget = pa.array([trial.entry.budget] * len(seed), pa.float64())
            found = {"method": [trial.entry.name] * len(seed), "budget": budget, "seed": seed}
            found |= {"seconds": trial.times[seed], "evaluations": trial.evaluations.ravel()}
            return found | trial.scores.by_run() | {"status": status_labels(trial.status.ravel())}

        return self._frame([self.subject.table(problem, columns(t)) for t in self.trials.values()])

    def details(self) -> Any:
        """A row for each route, problem and parameter, under the first seed."""
        problem, parameter = np.indices((len(self.reference), self.reference.size)).reshape(2, -1)
        tables = []
        for name, trial in self.trials.items():
            columns = {
                "method": pa.array([name] * len(problem)),
                "term": pa.array(self.parameters).take(parameter),
                **{each: trial.scores.measures[each][problem, parameter] for each in MARGINAL},
                "status": status_labels(trial.post.status[problem]),
            }
            tables.append(self.subject.table(problem, columns))
        return self._frame(tables)

    @cached_property
    def paths(self) -> dict[str, tuple[str, np.ndarray]]:
        """What each route that descends follows, and its values, `(problems, steps)`."""
        routes = {name: trial.entry.method for name, trial in self.largest.items()}
        return {
            name: (
                each.traces,
                self.again(replace(each, trace=True)).checks[f"{each.traces}_trace"],
            )  # type: ignore[type-var]
            for name, each in routes.items()
            if isinstance(each, Descent)
        }

    def traces(self) -> Any:
        """SVI's ELBO and SVGD's KSD at each step. They run again for it, under the first seed."""
        if not self.paths:
            raise ValueError("only SVI and SVGD have traces, and this comparison has neither")
        tables = []
        for name, (measure, values) in self.paths.items():
            problem, step = np.indices(values.shape).reshape(2, -1)
            names = {"method": [name] * len(step), "measure": [measure] * len(step)}
            own = {"step": step, "value": values.ravel().astype(float)}
            tables.append(self.subject.table(problem, names | own))
        return self._frame(tables)

    def _frame(self, tables: list[pa.Table]) -> Any:
        return to_frame(pa.concat_tables(tables), self.subject.library)

    def accurate(self, mean_error: float = MEAN_ERROR, sd_error: float = SD_ERROR) -> dict:
        """For each route, the share of runs within the tolerances, marginally and jointly."""
        scores = ((name, trial.scores) for name, trial in self.trials.items())
        return {name: float(each.within(mean_error, sd_error).mean()) for name, each in scores}

    def tied(
        self, mean_error: float = MEAN_ERROR, sd_error: float = SD_ERROR, share: float = SHARE
    ) -> list[str]:
        """The fastest routes, which cannot be told apart, of those that are good enough.

        Such a route is ok and accurate in `share` of its runs, by two standard errors.
        """
        shares = {name: trial.good(mean_error, sd_error) for name, trial in self.trials.items()}
        good = {n: self.trials[n] for n, (own, se) in shares.items() if own - DOUBT * se >= share}
        best = min(good.values(), key=lambda trial: trial.seconds, default=None)
        return [name for name, trial in good.items() if best and trial.is_as_quick_as(best)]

    def fastest(
        self, mean_error: float = MEAN_ERROR, sd_error: float = SD_ERROR, share: float = SHARE
    ) -> str | None:
        """The first of `tied` in the order of `methods`, or None if no route is good enough."""
        return next(iter(self.tied(mean_error, sd_error, share)), None)

    @property
    def verdict(self) -> str:
        """`tied` in words, with any quicker route that is too near the standard to call."""
        tied, runs = self.tied(), counted(self.seeds, "seed")
        if len(self.reference) > 1:
            runs = f"the runs, over {runs} and {counted(len(self.reference), self.subject.noun)}"
        standard = (
            f"ok, with every mean within {MEAN_ERROR} sd and every sd within {SD_ERROR:.0%} of "
            f"{self.reference_name}, jointly too, in at least {SHARE:.0%} of {runs}"
        )
        seconds = min((self.trials[name].seconds for name in tied), default=math.inf)
        if not tied:
            text = f"No route was clearly good enough ({standard}). Try a larger budget."
        elif len(tied) == 1:
            text = f"The fastest route that was good enough is {tied[0]}, in {seconds:.2g} s."
            text += f" It was {standard}."
        else:
            text = (
                f"The fastest routes that were good enough cannot be told apart: {listed(tied)}, "
                f"in about {seconds:.2g} s. Each was {standard}."
            )
        for name, trial in self.trials.items():
            own, error = trial.good(MEAN_ERROR, SD_ERROR)
            if own - DOUBT * error < SHARE <= own + DOUBT * error and trial.seconds < seconds:
                text += f" At {own:.0%}, {name} is too near that to call; more seeds would tell."
            marginally = trial.scores.marginally_within(MEAN_ERROR, SD_ERROR).mean()
            if trial.scores.within(MEAN_ERROR, SD_ERROR).mean() < SHARE <= marginally:
                text += f" {name} has each parameter right, but not their joint distribution."
        return text

    def errors(self) -> np.ndarray:
        """`(problems, parameters)`: the routes' total Wasserstein error under the first seed."""
        each = [trial.scores.measures["wasserstein"] for trial in self.largest.values()]
        return np.nansum(each, axis=0)[: len(self.reference)]

    def hardest(self) -> int:
        """The position of the problem on which the routes are furthest off."""
        return int(self.errors().max(1).argmax())

    def remarks(self) -> list[str]:
        noise = ", ".join(f"{name} {value:.3g}" for name, value in self.noise.items())
        return [*self.notes, f"The noise of {self.noise_name}: {noise}.", self.verdict]

    def __repr__(self) -> str:
        table = pa.Table.from_pylist(self.records()).to_pandas()
        counts = {"evaluations": "{:,.0f}".format}
        text = table.to_string(index=False, float_format="%.3f", formatters=counts, na_rep="")
        return "\n".join([text, *self.remarks()])
