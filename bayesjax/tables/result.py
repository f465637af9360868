"""A posterior for each group of a table, with the names that go with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.fitting.groups import predict_groups, update_groups
from bayesjax.model.status import Status
from bayesjax.tables.errors import InputError, counted, warn
from bayesjax.tables.formula.contrast import contrast_weights
from bayesjax.tables.groups import Groups
from bayesjax.tables.progress import showing_progress
from bayesjax.tables.reading.frames import to_frame
from bayesjax.tables.reading.options import read_options
from bayesjax.tables.rows import Layout, RowCounts, later_rows
from bayesjax.tables.summary import long_table, status_labels, summary_table

Contrast = str | Mapping[str, float]


@dataclass(frozen=True, repr=False, eq=False)
class TableFit:
    """What `fit_table` returns. Its frames are of the same library as the data.

    Attributes:
        posterior: as from `bayesjax.fit`, with one problem for each row of `groups`.
        terms: the name of each coefficient.
        rows: how many rows were read and left out.
    """

    posterior: Any
    terms: list[str]
    rows: RowCounts
    layout: Layout
    keys: Groups
    library: str

    @property
    def groups(self) -> Any:
        """A frame of the `by` columns, with a row for each group."""
        return to_frame(pa.table(self.keys.keys), self.library)

    def summary(self, level: float = 0.95) -> Any:
        """A row for each group and term.

        The columns are the `by` columns, `term`, `mean`, `sd`, `lower`, `upper`, `p_positive`,
        `n`, `status`, and any diagnostics of the route.
        """
        return to_frame(summary_table(self.posterior, self.keys, self.terms, level), self.library)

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
        with showing_progress("Predicting"):
            rows = later_rows(self.layout, self.keys, data, read_options(reading), response=False)
            codes = rows.codes_among(self.keys)
            columns = predict_groups(self.posterior, rows.X, codes, level, **rows.extras)
        warn(rows.notes)
        status = np.where(rows.complete, columns["status"], np.int32(Status.MISSING_INPUT))
        table = pa.table(columns | {"status": status_labels(status)})
        return to_frame(table, rows.library, rows.index)

    def update(self, data: Any, **reading: Any) -> "TableFit":
        """A new fit of the earlier rows and these. They may bring new groups, but no new levels."""
        with showing_progress("Updating"):
            rows = later_rows(self.layout, self.keys, data, read_options(reading), response=True)
            keys = self.keys.extended(rows.groups)
            codes = rows.codes_among(keys)
            warn(rows.notes)
            posterior = update_groups(
                self.posterior,
                rows.X,
                rows.y,
                codes,
                len(keys),
                describe=keys.describe,
                **rows.extras,
            )
        fit = replace(self, posterior=posterior, keys=keys, rows=self.rows + rows.counts)
        return fit if len(keys) == len(self) else fit._take(keys.order())

    def to_arviz(self, data: Any = None, **options: Any) -> Any:
        """The draws for ArviZ; given the fitted table, with its pointwise log likelihood.

        `options` are `num_draws`, `key` and those for reading.
        """
        from bayesjax.report.export import to_arviz

        return to_arviz(self, data, **options)

    def _take(self, indices: np.ndarray) -> "TableFit":
        return replace(self, posterior=self.posterior[indices], keys=self.keys.take(indices))

    def __getitem__(self, key: Any) -> "GroupFit":
        """One group, by its key: a tuple if there are several `by` columns."""
        position = self.keys.position(key)
        if position < 0:
            raise KeyError(f"No group has {self.layout.by} equal to {key!r}; see `fit.groups`.")
        return GroupFit(self._take(np.array([position])))

    def __contains__(self, key: Any) -> bool:
        return self.keys.position(key) >= 0

    def __iter__(self) -> Iterator[Any]:
        """The groups' keys."""
        columns = [values.to_pylist() for values in self.keys.keys.values()]
        if len(columns) == 1:
            return iter(columns[0])
        return zip(*columns, strict=True) if columns else iter([()])

    def __len__(self) -> int:
        return len(self.keys)

    def __repr__(self) -> str:
        size = f"{counted(len(self), 'group')}, {np.count_nonzero(self.posterior.ok):,} ok"
        return f"TableFit({self.layout.design.text!r}, by={self.layout.by}, {size})"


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

    def contrast(self, *contrasts: Contrast, level: float = 0.95) -> Any:
        return self._alone.contrast(*contrasts, level=level)

    def predict(self, data: Any, level: float = 0.95, **reading: Any) -> Any:
        """Predict every row by this group's posterior. `data` needs no `by` column."""
        ungrouped = replace(self._alone, layout=replace(self._alone.layout, by=[]), keys=Groups({}))
        return ungrouped.predict(data, level, **reading)

    def __repr__(self) -> str:
        return f"GroupFit({self._alone.keys.describe(0)}, n={self.n}, {self.status.label})"
