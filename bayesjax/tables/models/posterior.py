"""The posterior of a NumPyro model, which can run that model again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesjax.fitting.arguments import Arguments
from bayesjax.fitting.model_prediction import ModelPrediction
from bayesjax.fitting.models import Facts, Prepared
from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.blocks import Blocks
from bayesjax.numerics.pytree import static, struct
from bayesjax.results.leave_one_out import LeaveOneOut
from bayesjax.results.posterior import Posterior
from bayesjax.routes.base import Outcome, Route
from bayesjax.storage.schema import saved_as

Data = Mapping[str, Any]


def site_terms(layout: Blocks) -> list[str]:
    return [
        block.name + f"[{','.join(map(str, index))}]" * bool(index)
        for block in layout
        for index in np.ndindex(block.shape)
    ]


@saved_as("model_posterior", blocks="layout", diagnostics="checks", n="rows")
@struct
class ModelPosterior(Posterior):
    """Its blocks are the model's latent and deterministic sites."""

    rows: Array = None
    facts: Facts = static(default=None)

    @staticmethod
    def of(found: Outcome, method: Route, prepared: Prepared) -> "ModelPosterior":
        rows, layout = namespace(found).asarray(prepared.used), prepared.program.reported
        return ModelPosterior(
            found.status, found.form, found.checks, method, layout, rows=rows, facts=prepared.facts
        )

    @property
    def n(self) -> Array:
        return self.rows

    def parameter_names(self, terms: Sequence[str] = ()) -> list[str]:
        return site_terms(self.layout)

    def summary(self, level: float = 0.95) -> Any:
        """A pandas frame with a row for each `problem` and `term`, as a table's fit has."""
        import pyarrow as pa

        from bayesjax.tables.groups import GroupKeys
        from bayesjax.tables.summary import summary_table

        post = self.flattened()
        keys = GroupKeys({"problem": pa.array(np.arange(len(post)))})
        return summary_table(post, keys, (), level).to_pandas()

    def chosen_site(self, site: str | None) -> tuple[str, str | None]:
        """By default the only observed one. Also the argument that it observes, if any."""
        observed = dict(self.facts.observed)
        if site is None and len(observed) != 1:
            raise ValueError(f"say which site= is meant; the model observes {list(observed)}")
        site = next(iter(observed)) if site is None else site
        return site, observed.get(site)

    def responses(self, site: str) -> set[str | None]:
        """The arguments that a prediction of `site` can do without."""
        observed = dict(self.facts.observed)
        return {observed[site]} if site in observed else set(observed.values())

    def asking(self, given: Arguments, site: str | None, new: bool) -> ModelPrediction:
        """Unless the arguments are `new`, they are the fitted ones, with the responses."""
        if self.shape != (given.count,):
            raise ValueError(
                f"these arguments are for {given.count:,} problems, but the fit has {self.shape}"
            )
        site = self.chosen_site(site)[0]
        if not new and f"{site}_observed" in dict(self.facts.observed):  # as `obs_mask` names it
            site = f"{site}_observed"
        optional = self.responses(site) if new else set()
        absent = [name for name in self.facts.arguments if name not in given.names]
        for name in set(absent) - optional:
            raise ValueError(f"the fit used {name!r}, so pass it here too, in data or in shared=")
        if new and self.facts.by_row is False:
            raise ValueError(
                "This model's rows depend on each other, as through x.mean(), len(x), a lag or a "
                "latent value for each, so a new row's prediction would depend on the rows beside "
                "it. Work such values out beforehand, as columns."
            )
        if given.members is not None:  # the model may count its rows by the response
            rows = given.rows | dict.fromkeys(absent, np.ones(len(given.members.codes), int))
            return ModelPrediction(self, replace(given, rows=rows), site).checked(new)
        constants = given.constants | dict.fromkeys(absent)
        return ModelPrediction(self, replace(given, constants=constants), site).checked(new)

    def _arguments(self, data: Data | None, shared: Data | None) -> Arguments:
        given = Arguments.of(data, shared)
        return given if data or not self.shape else replace(given, count=len(self))

    def predict(  # type: ignore[override]
        self, data: Data | None = None, *, shared: Data | None = None, site: str | None = None
    ) -> ModelPrediction:
        """An observed or deterministic `site`, given the model's arguments less its response."""
        return self.asking(self._arguments(data, shared), site, new=True)

    def loo(  # type: ignore[override]
        self, data: Data | None = None, *, shared: Data | None = None, site: str | None = None
    ) -> LeaveOneOut:
        """Each row of an observed `site` from the others, given the arguments that were fitted."""
        return self.asking(self._arguments(data, shared), site, new=False).loo()
