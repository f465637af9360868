"""A NumPyro model's posterior for each group of a table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesjax.fitting.arguments import Arguments
from bayesjax.fitting.groups import loo_columns
from bayesjax.numerics.plugins import Code
from bayesjax.numerics.status import Status
from bayesjax.reading.chunks import whole_table
from bayesjax.reading.errors import InputError, listed, quoted
from bayesjax.reading.frames import to_frame
from bayesjax.reading.options import ReadOptions, read_options
from bayesjax.reading.source import EVERY_COLUMN
from bayesjax.results import export
from bayesjax.results.leave_one_out import LeaveOneOut
from bayesjax.results.marginals import Marginal
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.labelled import Labelled
from bayesjax.tables.models.columns import TableArguments, later_table
from bayesjax.tables.models.posterior import ModelPosterior
from bayesjax.tables.predictions import Keep, after_kept, names_of
from bayesjax.tables.rows import RowCounts
from bayesjax.tables.summary import keyed, status_labels


@saved_as("model_fit", groups="keys")
@dataclass(frozen=True, repr=False, eq=False)
class ModelFit(Labelled):
    """What `fit_model` returns for a table. `posterior.sites` has a row for each of `groups`."""

    posterior: ModelPosterior
    rows: RowCounts
    keys: GroupKeys
    library: str
    shared: dict[str, Any]
    whole: tuple[str, ...]  # the columns that the model takes as integers
    missing: Any = None  # how the first table was read, which later ones inherit
    similar: str | None = None

    @property
    def terms(self) -> list[str]:  # type: ignore[override]
        return self.posterior.parameter_names()

    @property
    def title(self) -> str:
        return repr(Code(self.posterior.facts.model))

    def read(
        self, data: Any, options: ReadOptions, without: set[str | None] | None = None
    ) -> tuple[TableArguments, np.ndarray, Arguments]:
        """Another table, with each row's group among these, or -1."""
        left = self.shared.keys() | (without or set())
        names = [name for name in self.posterior.facts.arguments if name not in left]
        options = options.inheriting(self.missing, self.similar)
        read = later_table(data, names, self.keys.keys, options)
        codes = np.append(self.keys.find(read.groups), -1)[read.codes]
        given = read.arguments(codes, len(self), self.whole, self.shared)
        return read, codes, replace(given, describe=self.keys.describe)

    def predict(
        self,
        data: Any,
        level: float = 0.95,
        *,
        site: str | None = None,
        keep: Keep = (),
        **reading: Any,
    ) -> Any:
        """The observed site, or another `site`, for each row of `data`, as `TableFit.predict`."""
        post, site = self.posterior, self.posterior.chosen_site(site)[0]
        options, keep = read_options(reading, self.predict), names_of(keep)
        data = whole_table(data, [EVERY_COLUMN], options)
        read, codes, given = self.read(data, options, post.responses(site))
        kept, values = (
            np.flatnonzero(read.complete & (codes >= 0)),
            np.full((len(codes), 7), np.nan),
        )
        for rows, found in post.asking(given, site, new=True).by_row(level):
            values[kept[rows]] = found
        mean, epistemic, aleatoric, lower, upper, *line = values.T
        status = np.append(post.status, Status.UNKNOWN_GROUP)[codes]
        columns = {"mean": mean, "lower": lower, "upper": upper}
        columns |= {"aleatoric_sd": np.sqrt(aleatoric), "epistemic_sd": np.sqrt(epistemic)}
        columns |= {"mean_lower": line[0], "mean_upper": line[1]}
        columns["status"] = status_labels(np.where(read.complete, status, Status.MISSING_INPUT))
        return to_frame(after_kept(data, keep, columns), read.library, read.index)

    def loo(self, data: Any, *, site: str | None = None, **reading: Any) -> Any:
        """A row for each group, from the fitted table, as `TableFit.loo`."""
        read, _, given = self.read(data, read_options(reading, self.loo))
        assert given.members is not None
        post, sizes = self.posterior, given.members.sizes
        asked, n = post.asking(given, site, new=False), sizes.copy()
        differs = sizes != post.n
        self.require_fitted_rows(sizes - differs * asked.masked_rows() if differs.any() else sizes)

        def parts() -> Iterator[tuple[np.ndarray, LeaveOneOut]]:
            for at, loo, masked in asked.left_out():
                n[at] -= masked
                yield at, loo

        return to_frame(keyed(self.keys, loo_columns(post, parts(), n)), read.library)

    def marginal(self, term: Any) -> Marginal:
        if term not in (terms := self.terms):
            raise InputError(f"There is no term {quoted(term)}. The terms are {listed(terms)}.")
        return self.posterior.form.marginal(terms.index(term))

    def to_arviz(self) -> Any:
        axes = {"group": self.keys.labels()} if self.keys.keys else {}
        return export.to_arviz(self.posterior, axes, None, 1, None, None)

    def __getitem__(self, key: Any) -> "ModelFit":
        """The fit of one group alone."""
        return self._only(key)

    def __repr__(self) -> str:
        return f"ModelFit({self.title}, by={tuple(self.keys.keys)}, {self._tally})"
