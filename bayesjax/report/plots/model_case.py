"""One problem of a NumPyro model with its rows, for the plots that show data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesjax.engine.ragged import Membership
from bayesjax.fitting.arguments import Arguments
from bayesjax.reading.errors import listed, quoted
from bayesjax.reading.options import read_options
from bayesjax.report.case import GRID, HELD, Line, require_answer, thinned, typical
from bayesjax.report.named import Named
from bayesjax.report.plots.style import NothingToPlot, plain


@dataclass(frozen=True)
class ModelCase:
    """`post` and `given` are a batch of one. `response` is the argument that `site` observes."""

    post: Any
    label: str
    given: Arguments
    site: str
    response: str

    @staticmethod
    def of(whole: Named, data: Any, y: Any, group: Any, options: dict[str, Any]) -> "ModelCase":
        """`options` are the `site`, and the `shared` of arrays or a table's reading options."""
        if y is not None:
            raise TypeError("for a NumPyro model pass its data alone, and name the other options")
        options, position = dict(options), whole.position(group)
        require_answer(whole.post[position], label := whole.label(position))
        site, response = whole.post.chosen_site(options.pop("site", None))
        if response is None:
            raise NothingToPlot(f"The site {site!r} does not observe an argument as it is given.")
        if whole.table is not None:
            given = whole.table.read(data, read_options(options))[2]
        else:
            given = whole.post.asking(Arguments.of(data, **options), site, new=False).given
        given = replace(given, count=1, own={n: a[[position]] for n, a in given.own.items()})
        if given.members is not None:
            if not len(own := np.flatnonzero(given.members.codes == position)):
                raise ValueError(f"The data have no complete row for {label or 'this problem'}.")
            own = own[thinned(len(own))] if whole.post.facts.by_row else own
            given = _with_rows(given, {name: a[own] for name, a in given.rows.items()})
        found = ModelCase(whole.post[[position]], label, given, site, response)
        if response not in found.columns:
            raise NothingToPlot(f"The site {site!r} does not have one number for each row.")
        return found

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The arguments that have one number for each of the response's."""
        own = {name: a[0] for name, a in self.given.own.items()}
        every = {n: np.asarray(a) for n, a in (self.given.rows or own | self.given.shared).items()}
        shape = every[self.response].shape if self.response in every else None
        return {name: a for name, a in every.items() if a.ndim == 1 and a.shape == shape}

    @property
    def predictors(self) -> list[str]:
        observed = dict(self.post.facts.observed).values()
        return [name for name, a in self.columns.items() if name not in observed and np.ptp(a) > 0]

    def line(self, x: Any, level: float) -> Line:
        """On a grid if the rows are known not to affect each other, and else at the fitted ones."""
        if not (choices := self.predictors):
            raise NothingToPlot("A fitted line needs an argument that varies over the rows.")
        if (x := choices[0] if x is None else x) not in choices:
            raise ValueError(f"x={quoted(x)} does not vary over the rows. Use {listed(choices)}.")
        given, along = self.given, (values := self.columns[x])
        if gridded := bool(self.post.facts.by_row):
            along = np.unique(np.linspace(values.min(), values.max(), GRID).astype(values.dtype))
            held = {n: np.repeat(typical(a)[None], len(along), 0) for n, a in given.rows.items()}
            given = _with_rows(given, held | {x: along})
        pred, order = self.post.asking(given, self.site, new=False), np.argsort(along)
        new, mean = np.array(pred.both_intervals(level))[:, :, 0, order]
        labels = plain(x) + HELD * (gridded and len(choices) > 1), plain(self.response), "data"
        points = values, self.columns[self.response]
        return Line(along[order], pred.mean[0, order], new, mean, points, labels)

    def replicates(self, key: Any, count: int) -> np.ndarray:
        return np.asarray(self.post.asking(self.given, self.site, new=False).sample(key, count)[0])


def _with_rows(given: Arguments, rows: dict[str, np.ndarray]) -> Arguments:
    codes = np.zeros(len(next(iter(rows.values()))), np.int32)
    return replace(given, rows=rows, members=Membership(codes, 1))
