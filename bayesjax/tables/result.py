"""A posterior for each group of a table, with the names that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from bayesjax.fitting.groups import loo_groups, predict_groups, update_groups
from bayesjax.formula.contrast import contrast_weights
from bayesjax.numerics.status import Status, warn_flagged
from bayesjax.reading.errors import InputError, listed, warn
from bayesjax.reading.frames import to_frame
from bayesjax.reading.options import ReadOptions, read_options
from bayesjax.reading.source import loose
from bayesjax.reduce.batch import merge_groups
from bayesjax.reduce.rows import Rows
from bayesjax.results import export
from bayesjax.results.marginals import tail_probability
from bayesjax.results.posterior import Posterior
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.labelled import Labelled
from bayesjax.tables.progress import showing_progress
from bayesjax.tables.rows import RowCounts, later_rows
from bayesjax.tables.spec import TableSpec
from bayesjax.tables.streaming.opening import opened
from bayesjax.tables.streaming.reduction import Reader, reduce_table
from bayesjax.tables.summary import (
    effects_table,
    long_table,
    status_labels,
)

Contrast = str | Mapping[str, float]


@saved_as("table_fit", groups="keys")
@dataclass(frozen=True, repr=False, eq=False)
class TableFit(Labelled):
    """What `fit_table` returns. Its frames are of the same library as the data.

    Attributes:
        posterior: as from `bayesjax.fit`, with one problem for each row of `groups`.
        terms: the name of each coefficient.
        rows: how many rows were read and left out.
        digests: of the contents of each file that the rows came from.
    """

    posterior: Posterior
    terms: list[str]
    rows: RowCounts
    spec: TableSpec
    keys: GroupKeys
    library: str
    digests: frozenset[str] = frozenset()

    def effects(self, factor: str | None = None, level: float = 0.95) -> Any:
        """Each level's deviation from the common effects, for one factor such as `"g"` or `"a:b"`.

        The columns are the `by` columns, the factor's, and then those of `summary`.
        """
        return to_frame(self.effects_table(factor, level), self.library)

    def effects_table(self, factor: str | None, level: float) -> pa.Table:
        names, levels = [bars.name for bars in self.spec.design.formula.varying], self.spec.levels
        if not names:
            raise InputError("This fit has no varying effects, which a formula gives by (1 | g).")
        wanted = sorted(loose(names[0] if factor is None else str(factor)).split(":"))
        found = [
            name for name in names if name == factor or sorted(loose(name).split(":")) == wanted
        ]
        if not found or (factor is None and len(names) > 1):
            raise InputError(f"Name one of the factors that effects vary by: {listed(names)}.")
        name, tail = factor if factor in names else found[0], tail_probability(level)
        given = self.posterior, self.keys, self.spec.by, levels[str(name)], names.index(str(name))
        with showing_progress("Finding the effects"):
            return effects_table(*given, 1 - 2 * tail)

    def contrast(self, *contrasts: Contrast, level: float = 0.95) -> Any:
        """`summary` for sums of terms, each as `"a - 2 * b"` or `{"a": 1, "b": -2}`."""
        if not contrasts:
            raise InputError("Give at least one contrast, such as 'a - b'.")
        weights = np.stack([contrast_weights(each, self.terms) for each in contrasts])
        names, marginals = list(map(str, contrasts)), [self.posterior.linear(weights)]
        table = long_table(self.posterior, self.keys, names, marginals, level, {})
        return to_frame(table, self.library)

    def predict(self, data: Any, level: float = 0.95, **reading: Any) -> Any:
        """A new response for each row of `data`, in order, by the posterior of the row's group.

        The columns are `mean`, `lower`, `upper`, `aleatoric_sd`, `epistemic_sd` and `status`.
        Rows of unknown groups, and rows with a missing value, are NaN with a status. A category
        that the fit never saw raises `InputError`.
        """
        return to_frame(*self.predictions(data, level, read_options(reading, self.predict)))

    def predictions(
        self, data: Any, level: float, options: ReadOptions
    ) -> tuple[pa.Table, str, Any]:
        """`predict` as an Arrow table, with the library and the index of `data`."""
        with showing_progress("Predicting"):
            rows = later_rows(self.spec, self.keys.keys, data, options, response=False)
            codes = rows.codes_among(self.keys)
            columns = predict_groups(self.posterior, rows.X, codes, level, **rows.extras)
        warn(rows.notes)
        status = np.where(rows.complete, columns["status"], np.int32(Status.MISSING_INPUT))
        table = pa.table(columns | {"status": status_labels(status)})
        formula = self.spec.design.formula
        if formula.many:
            names = pa.array(list(map(str, formula.responses)), pa.large_string())
            table = table.add_column(0, "response", names.take(np.arange(len(codes)) % len(names)))
        return table, rows.library, rows.index

    def loo(self, data: Any, **reading: Any) -> Any:
        """Predict each row of the fitted table from its group's others; a row for each group.

        The columns are the `by` columns, `elpd`, `se`, the largest `pareto_k`, `n` and `status`,
        which is `poor_approximation` where that is above 0.7.
        """
        options = read_options(reading, self.loo)
        with showing_progress("Leaving rows out"):
            rows = later_rows(self.spec, self.keys.keys, data, options, response=True)
            rows = replace(rows, codes=rows.codes_among(self.keys), groups=self.keys)
            columns = loo_groups(self.posterior, rows.grouped())
        self.require_fitted_rows(columns["n"])
        return to_frame(self.by_group(columns), rows.library)

    def update(
        self, data: Any, *, scheduler: Any = None, force: bool = False, **reading: Any
    ) -> "TableFit":
        """A new fit of the earlier rows and these. They may bring new groups, but no new levels.

        Unless `force`, a file whose contents the fit has adds nothing, with a `DataWarning`.
        """
        if self.posterior.is_multilevel:
            raise InputError("A multilevel fit cannot take more rows. Fit all the rows again.")
        if not self.posterior.method.is_exact:
            raise self.posterior.method.not_updatable()
        options = self.spec.inherited(read_options(reading, self.update))
        spec, seen = self.spec.remembering(options), None if force else self.digests
        with showing_progress("Updating"):
            with opened(data, spec.wanted(True), options, scheduler, seen) as (table, fresh):
                if table is None:
                    warn(fresh.notes)
                    return self
                reader = Reader(spec, options, self.keys.keys)
                new = reduce_table(table, reader, self.posterior.dtype)
            warn([*fresh.notes, *new.notes, *new.counts.notes])
            keys, where = self.keys.union(new.groups)
            nothing = jax.tree.map(lambda a: a[:0], new.data.factor)
            factor = merge_groups(nothing, new.data.factor, where, len(keys))
            posterior = update_groups(self.posterior, factor)
        warn_flagged(posterior.status, keys.describe)
        rows, digests = self.rows + new.counts, self.digests | fresh.digests
        fit = replace(self, posterior=posterior, spec=spec, keys=keys, rows=rows, digests=digests)
        return fit if len(keys) == len(self) else fit._take(keys.order())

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

    def predict(self, data: Any, level: float = 0.95, **reading: Any) -> Any:
        """Predict every row by this group's posterior. `data` needs no `by` column."""
        spec = self._alone.spec.for_one_group(self._alone.keys)
        return replace(self._alone, spec=spec, keys=GroupKeys({})).predict(data, level, **reading)

    def __repr__(self) -> str:
        return f"GroupFit({self._alone.keys.describe(0)}, n={self.n}, {self.status.label})"
