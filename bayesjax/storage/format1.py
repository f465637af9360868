"""Records of format 1 as those of format 2. It works on stored data alone."""

import re
from typing import Any

import numpy as np

from bayesjax.numerics.blocks import Values
from bayesjax.storage.schema import Record

_BY_SETTINGS = {
    "family": "Gaussian StudentT Bernoulli Binomial Poisson NegativeBinomial",
    "prior": "Jeffreys Zellner Weak Pooled",
    "route": "Exact Laplace MCMC HMC NUTS SVI SVGD",
}
# The new kind, the fields that were renamed, and those that are new.
_CHANGES: dict[str, tuple[str, dict[str, str], dict[str, Any]]] = {
    "TableFit": (
        "table_fit",
        {"layout": "spec", "keys": "groups"},
        {"digests": frozenset(), "prior": None},
    ),
    "Layout": ("table_spec", {}, {"levels": {}, "timing": None}),
    "Design": ("design", {}, {"paired": False, "out_of": None, "sigma": None, "ranks": None}),
    "Groups": ("group_keys", {}, {}),
    "LeastSquares": ("least_squares", {"marginal": "coef"}, {}),
    "BetaPosterior": ("proportions", {"own_prior": "prior"}, {}),
    "BetaMarginal": ("beta", {}, {}),
    "StudentMarginal": ("student", {}, {}),
    "Samples": ("samples", {}, {"walked": None, "matched": False}),
    "Facts": ("problem_summary", {}, {"prior_shape": None}),
    "Population": ("population", {}, {"shares": None, "settled": True, "is_own": False}),
}
_FAMILY_BLOCK = {"gaussian": "sigma", "student_t": "sigma", "negative_binomial": "dispersion"}


def _block(name: str, shape: tuple[int, ...], constraint: str = "real") -> Record:
    fields = {"name": name, "shape": shape, "constraint": constraint}
    return Record("block", fields | {"labels": (), "reported": True})


def _posterior(old: dict[str, Any]) -> Record:
    new: dict[str, Any] = {
        name: old.get(name)
        for name in ("status", "method", "family", "diagnostics", "learnt", "seed")
    }
    new |= {"uses": old.get("uses", frozenset()), "prior": old.get("prior", old.get("own_prior"))}
    new |= {
        "form": old.get("approximation"),
        "data": old.get("factor", old.get("facts")),
        "remainder": None,
    }
    if "layout" in old:
        return Record("posterior", new | {"blocks": tuple(_block(*site) for site in old["layout"])})
    if "marginal" in old:
        new["form"] = Record("closed_form", {"coef": old["marginal"], "running": None})
    if "pooled" in old:
        moments = {"coef": old["coef_moments"], "sigma": old["sigma_moments"]}
        new["form"] = Record("mixture", moments)
        if old["pooled"] is not None:
            new["learnt"] = new["prior"]
            new["prior"] = Record("population", new["learnt"].fields | {"is_own": True})
    if "factor" in old:
        x = old["factor"].fields["x"]
        k, shapes = x.shape[-1], {"triangle": x.shape[-2:-1] * 2, "tallies": (2,)}
        zeros = {n: np.broadcast_to(x.dtype.type(0), x.shape[:-2] + s) for n, s in shapes.items()}
        new["remainder"] = Record("remainder", zeros)
    else:
        k = old["facts"].fields["span"].fields["coef"].shape[-1]
    own = _FAMILY_BLOCK.get(old["family"].fields["name"])
    blocks = _block("coef", (k,)), *([_block(own, (), "positive")] if own else ())
    return Record("posterior", new | {"blocks": blocks})


def migrated(record: Record) -> Any:
    """For a record whose parts are migrated."""
    name, old = record.kind, record.fields
    snake = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    for role, names in _BY_SETTINGS.items():
        if name in names.split():
            return Record(role, {"name": snake, "settings": old})
    if name in _CHANGES:
        kind, renamed, added = _CHANGES[name]
        return Record(kind, {renamed.get(field, field): old[field] for field in old} | added)
    if name.endswith("Diagnostics"):
        return Values(old)
    if name.endswith("Posterior"):
        return _posterior(old)
    if name == "Independent":
        blocks = {own: d for own in ("sigma", "dispersion") if (d := old.pop(own)) is not None}
        old["blocks"] = blocks
    if name == "Factor" and np.isnan(old["constant"]).any():
        old["constant"] = np.where(np.isnan(old["constant"]), np.inf, old["constant"])
    return Record(snake, old)
