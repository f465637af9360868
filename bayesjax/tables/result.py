"""A posterior for each group of a table, with the names that go with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.engine.progress import showing_progress
from bayesjax.fitting.groups import loo_groups
from bayesjax.formula.contrast import contrast_weights
from bayesjax.formula.syntax import parse
from bayesjax.formula.terms import level_keys
from bayesjax.numerics.status import Status
from bayesjax.reading.errors import InputError, listed
from bayesjax.reading.frames import to_frame
from bayesjax.reading.options import ReadOptions, read_options
from bayesjax.reading.source import loose
from bayesjax.reduce.rows import Rows
from bayesjax.results import export
from bayesjax.results.likelihoods import Likelihoods, was_pooled
from bayesjax.results.marginals import Marginal, Shifted, Single, tail_probability
from bayesjax.results.posterior import Posterior
from bayesjax.storage.origin import derived
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.labelled import Labelled
from bayesjax.tables.predictions import Asked, Keep, predictions
from bayesjax.tables.rows import RowCounts, later_rows
from bayesjax.tables.scoring import Score, score
from bayesjax.tables.spec import TableSpec
from bayesjax.tables.summary import (
    effects_table,
    estimates,
    keyed,
    long_table,
)
from bayesjax.tables.updating import updated

Contrast = str | Mapping[str, float]


def _loose_keys(factor: str) -> list[str]:
    """The same for any way to write a factor, as `b:a` and `interaction(a, b)` are."""
    try:
        return sorted(loose(str(key)) for key in level_keys([parse(factor)]))
    except InputError:  # a column's name, with signs in it
        return sorted(loose(factor).split(":"))


@saved_as("table_fit", groups="keys")
@dataclass(frozen=True, repr=False, eq=False)
class TableFit(Labelled):
    """What `fit_table` returns. Its frames are of the same library as the data.

    Attributes:
        posterior: as from `bayesjax.fit`, with one problem for each row of `groups`.
        terms: the name of each coefficient.
        rows: how many rows were read and left out.
        digests: of the contents of each file that the rows came from.
        prior: an exact fit's, as it was stated, for terms that an update may add.
    """

    posterior: Posterior
    terms: list[str]
    rows: RowCounts
    spec: TableSpec
    keys: GroupKeys
    library: str
    digests: frozenset[str] = frozenset()
    prior: Any = None

    def effects(self, factor: str | None = None, level: float = 0.95) -> Any:
        """Each level's deviation from the common effects, for one factor such as `"g"` or `"a:b"`.

        The columns are the `by` columns, the factor's, and then those of `summary`.
        """
        return to_frame(self.effects_table(factor, level), self.library)

    def effects_table(self, factor: str | None, level: float) -> pa.Table:
        names, levels = [bars.name for bars in self.spec.design.formula.varying], self.spec.levels
        if not names:
            raise InputError("This fit has no varying effects, which a formula gives by (1 | g).")
        wanted = _loose_keys(names[0] if factor is None else str(factor))
        found = [name for name in names if name == factor or _loose_keys(name) == wanted]
        if not found or (factor is None and len(names) > 1):
            raise InputError(f"Name one of the factors that effects vary by: {listed(names)}.")
        name, tail = factor if factor in names else found[0], tail_probability(level)
        given = self.posterior, self.keys, self.spec.by, levels[str(name)], names.index(str(name))
        with showing_progress("Finding the effects"):
            return effects_table(*given, 1 - 2 * tail)

    def contrast(self, *contrasts: Contrast, level: float = 0.95) -> Any:
        """`summary` for sums of terms, each as `"a - 2 * b + 1"` or `{"a": 1, "b": -2}`."""
        if not contrasts:
            raise InputError("Give at least one contrast, such as 'a - b'.")
        names, marginals = list(map(str, contrasts)), [self._sums(contrasts)]
        table = long_table(
            self.posterior, self.keys, names, marginals, estimates(marginals, level), {}
        )
        return to_frame(table, self.library)

    def _sums(self, contrasts: Sequence[Contrast]) -> Marginal:
        weights = np.stack([contrast_weights(each, self.terms) for each in contrasts])
        found = self.posterior.linear(weights[:, :-1])
        constants = weights[:, -1].astype(self.posterior.dtype)
        return Shifted(found, constants) if constants.any() else found

    def marginal(self, term: Contrast) -> Marginal:
        if isinstance(term, str) and term in self.terms:
            return Single(self.posterior.coef, self.terms.index(term))
        return self._sums([term])

    def likelihoods(self, term: Contrast, marginal: Marginal) -> Likelihoods:
        if not was_pooled(self.posterior):
            return super().likelihoods(term, marginal)
        is_term = isinstance(term, str) and term in self.terms
        weights = contrast_weights({term: 1} if is_term else term, self.terms)  # type: ignore[dict-item]
        return Likelihoods.without_population(self.posterior, weights[:-1], weights[-1])

    @property
    def shares_rows(self) -> bool:
        return self.spec.design.formula.many

    def rank_table(self, term: Any) -> pa.Table:
        self._refuse_time("rank")
        return super().rank_table(term)

    def _refuse_time(self, name: str) -> None:
        if self.spec.timing:
            raise InputError(
                f"A fit over time uses each row many times, so it has no {name}. Fit one period "
                "for that, or see `score`."
            )

    def predict(
        self,
        data: Any,
        level: float = 0.95,
        *,
        keep: Keep | None = None,
        scale: str = "model",
        **reading: Any,
    ) -> Any:
        """A new response for each row of `data`, in order, by the posterior of the row's group.

        The columns are those named in `keep`, `mean`, `lower`, `upper`, `aleatoric_sd`,
        `epistemic_sd`, the mean's own interval `mean_lower` and `mean_upper`, and `status`. With
        `scale="response"`, a logarithm or root on the formula's left is undone, and they are
        `median`, `lower`, `upper`, `median_lower` and `median_upper`.

        Rows of unknown groups, and rows with a missing value, are NaN with a status. A category
        that the fit never saw raises `InputError`.
        """
        asked, options = Asked(level, keep, scale), read_options(reading, self.predict)
        with showing_progress("Predicting"):
            tables, libraries, indexes = zip(*predictions(self, data, asked, options), strict=True)
        whole = pa.concat_tables(tables, promote_options="permissive")
        return to_frame(whole, libraries[0], indexes[0])

    def predict_chunks(
        self,
        data: Any,
        level: float = 0.95,
        *,
        keep: Keep | None = None,
        scale: str = "model",
        **reading: Any,
    ) -> Iterator[Any]:
        """`predict` as one frame after another, so that files of any size take bounded memory."""
        options = read_options(reading, self.predict_chunks)
        return starmap(to_frame, predictions(self, data, Asked(level, keep, scale), options))

    def score(
        self, data: Any, level: float = 0.95, *, keep: Keep | None = None, **reading: Any
    ) -> Score:
        """The log score, error and coverage of `predict` on rows whose responses are known.

        Over time each row is predicted from earlier times alone, so the fitted table will do.
        """
        with showing_progress("Scoring"):
            return score(self, data, level, keep, read_options(reading, self.score))

    def loo(self, data: Any, **reading: Any) -> Any:
        """Predict each row of the fitted table from its group's others; a row for each group.

        The columns are the `by` columns, `elpd`, `se`, the largest `pareto_k`, `n` and `status`,
        which is `poor_approximation` where that is above 0.7.
        """
        self._refuse_time("loo")
        options = read_options(reading, self.loo)
        with showing_progress("Leaving rows out"):
            rows = later_rows(self.spec, self.keys.keys, data, options, response=True)
            rows = replace(rows, codes=rows.codes_among(self.keys), groups=self.keys)
            columns = loo_groups(self.posterior, rows.grouped())
        self.require_fitted_rows(columns["n"])
        return to_frame(keyed(self.keys, columns), rows.library)

    def update(
        self,
        data: Any,
        *,
        discount: float = 1.0,
        scheduler: Any = None,
        force: bool = False,
        **reading: Any,
    ) -> "TableFit":
        """A new fit of the earlier rows and these. They may bring new groups and new levels.

        `discount` raises the likelihood of every group's earlier rows to that power. Unless
        `force`, a file whose contents the fit has changes nothing, with a `DataWarning`.
        """
        options = read_options(reading, self.update)
        with showing_progress("Updating"):
            return derived(updated(self, data, options, discount, scheduler, force), self)

    def to_arviz(
        self, data: Any = None, *, num_draws: int = 1000, key: Any = None, **reading: Any
    ) -> Any:
        """As `Posterior.to_arviz`; given the fitted table, with its pointwise log likelihood."""
        keys, observed = self.keys.labels(), None
        if data is not None:
            rows, codes = self.fitted_rows(data, read_options(reading, self.to_arviz))
            observed = rows, codes, np.arange(len(codes))
        levels = (
            None if self.spec.by else {n: own.keys.labels() for n, own in self.spec.levels.items()}
        )
        axes = {"group": keys} if self.keys.keys else {}
        return export.to_arviz(self.posterior, axes, self.terms, num_draws, key, observed, levels)

    def fitted_rows(self, data: Any, options: ReadOptions) -> tuple[Rows, np.ndarray]:
        """A table as arrays, with each row's group or -1."""
        self._refuse_time("fitted rows of its own")
        if self.spec.design.formula.many:
            raise ValueError(
                "This needs a fit of one response; fit the one that you want by itself."
            )
        read = later_rows(self.spec, self.keys.keys, data, options, response=True)
        return Rows(read.X, read.y, **read.extras), read.codes_among(self.keys)

    def __getitem__(self, key: Any) -> "GroupFit":
        """One group, by its key: a tuple if there are several `by` columns."""
        return GroupFit(self._only(key))

    @property
    def title(self) -> str:
        return self.spec.design.text

    def __repr__(self) -> str:
        return f"TableFit({self.title!r}, by={self.spec.by}, {self._tally})"


class GroupFit:
    """One group of a `TableFit`. Its `posterior` has no batch axis."""

    def __init__(self, alone: TableFit) -> None:
        self._alone = alone
        self.terms = alone.terms
        self.posterior = alone.posterior[0]
        self.coef, self.sigma = self.posterior.coef, self.posterior.sigma
        self.n, self.status = int(self.posterior.n), Status(int(self.posterior.status))

    def summary(self, level: float = 0.95) -> Any:
        return self._alone.summary(level)

    def effects(self, factor: str | None = None, level: float = 0.95) -> Any:
        return self._alone.effects(factor, level)

    def contrast(self, *contrasts: Contrast, level: float = 0.95) -> Any:
        return self._alone.contrast(*contrasts, level=level)

    def predict(self, data: Any, level: float = 0.95, **options: Any) -> Any:
        """Predict every row by this group's posterior. `data` needs no `by` column."""
        spec = self._alone.spec.for_one_group(self._alone.keys)
        return replace(self._alone, spec=spec, keys=GroupKeys({})).predict(data, level, **options)

    def __repr__(self) -> str:
        return f"GroupFit({self._alone.keys.describe(0)}, n={self.n}, {self.status.label})"
