"""What a comparison of routes found."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.reading.errors import counted
from bayesjax.reading.frames import to_frame
from bayesjax.report.accuracy import MEASURES, PERFECT_DRAWS, Scores
from bayesjax.report.routes import Timed
from bayesjax.tables.summary import key_names, status_labels

# Accurate enough: every mean within this many sds, and every sd within this share of its value,
MEAN_ERROR, SD_ERROR = 0.1, 0.1
SHARE = 0.95  # on this share of the problems


@dataclass(frozen=True)
class Subject:
    """The problems that were compared, out of a batch of `total`."""

    terms: list[str]
    labels: list[str]
    keys: dict[str, Any]
    total: int
    formula: str = ""
    library: str = "pandas"
    noun: str = "problem"

    def take(self, indices: np.ndarray) -> "Subject":
        keys = {name: values.take(indices) for name, values in self.keys.items()}
        return replace(self, labels=[self.labels[i] for i in indices], keys=keys)


@dataclass(frozen=True)
class Trial:
    run: Timed
    scores: Scores


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """Each route's time and errors.

    A problem is scored by its worst parameter. `mean_error` and `wasserstein` are in the
    reference's sds, and `interval_mass` is the reference's probability inside the route's 95%
    interval.

    Attributes:
        reference: the posterior that the routes were scored against.
        notes: whether the problems were a sample, and which could not be scored.
    """

    trials: dict[str, Trial]
    reference: Any
    reference_name: str
    noise_scores: Scores
    subject: Subject
    notes: list[str]

    @property
    def parameters(self) -> list[str]:
        return self.reference.parameter_names(self.subject.terms)

    @property
    def posteriors(self) -> dict[str, Any]:
        """Each route's result for the problems that were scored."""
        return {name: trial.run.post for name, trial in self.trials.items()}

    @property
    def noise(self) -> dict[str, float]:
        """The medians that finite draws alone would give; errors of this size are not bias."""
        return self.noise_scores.medians()

    @property
    def noise_name(self) -> str:
        sampled = self.reference.form.num_draws is not None
        return "the reference's own draws" if sampled else f"{PERFECT_DRAWS:,} perfect draws"

    def records(self, worst: bool = False) -> list[dict[str, Any]]:
        """The rows of `summary`, or of `worst`."""
        return [
            {"method": name, "seconds": t.run.seconds, "compile_seconds": t.run.compile_seconds}
            | (t.scores.extremes() if worst else t.scores.medians())
            | {"flagged": int(np.count_nonzero(~t.run.post.ok))}
            for name, t in self.trials.items()
        ]

    def summary(self) -> Any:
        """A row for each route, with medians over the problems and how many the route flagged."""
        return to_frame(pa.Table.from_pylist(self.records()), self.subject.library)

    def worst(self) -> Any:
        """`summary`, with each measure's worst value in place of its median."""
        return to_frame(pa.Table.from_pylist(self.records(worst=True)), self.subject.library)

    def details(self) -> Any:
        """A row for each route, problem and parameter."""
        problem, parameter = np.indices(self.noise_scores.mean_error.shape).reshape(2, -1)
        tables = []
        for name, trial in self.trials.items():
            columns = {
                "method": pa.array([name] * len(problem)),
                "term": pa.array(self.parameters).take(parameter),
                **{measure: getattr(trial.scores, measure).ravel() for measure in MEASURES},
                "status": status_labels(trial.run.post.status[problem]),
            }
            keys = self.subject.take(problem).keys
            named = zip(key_names(keys, columns), keys.values(), strict=True)
            tables.append(pa.table(dict(named) | columns))
        return to_frame(pa.concat_tables(tables), self.subject.library)

    def accurate(self, mean_error: float = MEAN_ERROR, sd_error: float = SD_ERROR) -> dict:
        """For each route, the share of problems with every mean and sd within the tolerances."""
        scores = ((name, trial.scores) for name, trial in self.trials.items())
        return {name: float(each.within(mean_error, sd_error).mean()) for name, each in scores}

    def fastest(
        self, mean_error: float = MEAN_ERROR, sd_error: float = SD_ERROR, share: float = SHARE
    ) -> str | None:
        """The fastest route that is `accurate` on at least `share` of the problems, if any is."""
        good = [name for name, own in self.accurate(mean_error, sd_error).items() if own >= share]
        return min(good, key=lambda name: self.trials[name].run.seconds, default=None)

    @property
    def verdict(self) -> str:
        """`fastest`, as a sentence."""
        name, noun = self.fastest(), self.subject.noun
        standard = f"every mean within {MEAN_ERROR} sd and every sd within {SD_ERROR:.0%}"
        standard += f" of {self.reference_name}"
        if len(self.reference) > 1:
            standard += f", on at least {SHARE:.0%} of the {counted(len(self.reference), noun)}"
        if name is None:
            return f"No route was accurate enough ({standard}). Try mcmc, with more draws."
        seconds = self.trials[name].run.seconds
        return (
            f"The fastest route that was accurate enough is {name}, in {seconds:.2g} s: {standard}."
        )

    def hardest(self) -> int:
        """The position of the problem on which the routes are, on average, furthest off."""
        errors = [trial.scores.by_problem()["wasserstein"] for trial in self.trials.values()]
        return int(np.nansum(errors, axis=0).argmax())

    def remarks(self) -> list[str]:
        noise = ", ".join(f"{name} {value:.3g}" for name, value in self.noise.items())
        return [*self.notes, f"The noise of {self.noise_name}: {noise}.", self.verdict]

    def __repr__(self) -> str:
        table = pa.Table.from_pylist(self.records()).to_pandas()
        return "\n".join([table.to_string(index=False, float_format="%.3f"), *self.remarks()])
