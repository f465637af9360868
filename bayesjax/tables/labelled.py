"""What every fit of a table has: a posterior for each group, found by its key."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bayesjax.reading.errors import InputError, counted
from bayesjax.reading.frames import to_frame
from bayesjax.results.likelihoods import Likelihoods
from bayesjax.results.marginals import Marginal
from bayesjax.results.shrinkage import ranked
from bayesjax.storage import archive
from bayesjax.storage.atomic import PathLike
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.summary import keyed, summary_table


class Labelled:
    posterior: Any
    terms: list[str]
    keys: GroupKeys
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
        return to_frame(self.summary_table(level), self.library)

    def summary_table(self, level: float) -> pa.Table:
        return summary_table(self.posterior, self.keys, self.terms, level)

    def rank(self, term: Any) -> Any:
        """A row for each group or response, surest of its sign first, for a term or a contrast.

        The columns are the keys, `mean`, `sd`, `shrunk_mean`, `shrunk_sd`, `lfsr`, `s_value` and
        `status`. `lfsr` is the chance that the effect is zero or of the other sign, and `s_value`
        the expected share of such rows in the list down to this one.
        """
        return to_frame(self.rank_table(term), self.library)

    def rank_table(self, term: Any) -> pa.Table:
        marginal = self.marginal(term)
        own = self.likelihoods(term, marginal)
        columns = ranked(marginal, own.each, own.sound, own.noise, self.shares_rows)
        order = columns.pop("order")
        return keyed(self.keys.take(order), columns | {"status": self.posterior.status[order]})

    def likelihoods(self, term: Any, marginal: Marginal) -> Likelihoods:
        """What each group's own rows say of the term whose posterior is `marginal`."""
        return Likelihoods.of(self.posterior, marginal)

    @property
    def shares_rows(self) -> bool:
        return False

    def marginal(self, term: Any) -> Marginal:
        """Of one term, for each group."""
        raise NotImplementedError

    @property
    def log_evidence(self) -> np.ndarray:
        """log p(y) for each row of `groups`."""
        return self.posterior.log_evidence

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write one file, which `bayesjax.load` opens. A failure leaves any old file as it was.

        If this fit came from that file, which has changed since, `FileExistsError` is raised
        unless `force`.
        """
        archive.save(self, path, force)

    def require_fitted_rows(self, n: np.ndarray) -> None:
        for other in np.flatnonzero((n != self.posterior.n) & self.posterior.usable)[:1]:
            raise InputError(
                f"This needs the rows that were fitted, but {self.keys.describe(other)} has "
                f"{counted(int(n[other]), 'row')} here and {self.posterior.n[other]:,} "
                "in the fit. For new rows, use predict."
            )

    def _take(self, indices: np.ndarray) -> Self:
        return replace(self, posterior=self.posterior[indices], keys=self.keys.take(indices))  # type: ignore[type-var]

    def _only(self, key: Any) -> Self:
        position = self.keys.position(key)
        if position < 0:
            raise KeyError(
                f"No group has {list(self.keys.keys)} equal to {key!r}; see `fit.groups`."
            )
        return self._take(np.array([position]))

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

    @property
    def _tally(self) -> str:
        return f"{counted(len(self), 'group')}, {np.count_nonzero(self.posterior.ok):,} ok"
