"""`compare_models`: fit several formulas to the same rows, and score them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesjax.families.base import Family
from bayesjax.fitting.choices import choose
from bayesjax.fitting.groups import fit_groups, loo_groups
from bayesjax.fitting.hypotheses import bayes_rule
from bayesjax.formula.evaluate import Functions
from bayesjax.numerics.status import warn_flagged
from bayesjax.priors.weak import Weak
from bayesjax.priors.zellner import Zellner
from bayesjax.reading.chunks import whole_table
from bayesjax.reading.errors import InputError, counted, quoted, warn
from bayesjax.reading.options import read_options
from bayesjax.tables.averaging import ModelComparison
from bayesjax.tables.result import TableFit
from bayesjax.tables.rows import TableArrays, first_rows
from bayesjax.tables.spec import TableSpec, table_family


def compare_models(
    formulas: Sequence[str],
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    prior: Any = None,
    family: Any = "gaussian",
    method: Any = None,
    model_prior: Any = None,
    weights: str | None = None,
    offset: str | None = None,
    trials: str | None = None,
    key: Any = None,
    sigma: str | None = None,
    functions: Functions | None = None,
    **reading: Any,
) -> ModelComparison:
    """Each group's evidence, posterior probability and leave-one-out score for every formula.

    `prior` must have an evidence. It is `Zellner()` for the Gaussian family with no varying
    effects, and else `Weak()`.
    `model_prior` has a weight for each formula; they are equal by default. The rest is as for
    `fit_table`. A row that any formula cannot use is left out of all: evidences of different data
    do not compare.

    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 6]}
    >>> compare_models(["y ~ 1", "y ~ x"], data).probability.round(2)
    array([[0.14, 0.86]])
    """
    if isinstance(formulas, str) or not all(isinstance(formula, str) for formula in formulas):
        raise TypeError("compare_models takes a list of formulas first, and then the data.")
    if len(set(formulas)) < max(len(formulas), 2):
        raise InputError("Give at least two formulas, and none of them twice.")
    family = table_family(family, sigma)
    model_prior = np.ones(len(formulas)) if model_prior is None else model_prior
    if np.shape(model_prior)[-1:] != (len(formulas),):
        raise InputError(f"model_prior needs one weight for each of the {len(formulas)} formulas.")
    roles = {"weights": weights, "offset": offset, "trials": trials}
    specs = [TableSpec.of(each, by, functions, family, sigma, **roles) for each in formulas]
    varies = any("varying" in spec.uses for spec in specs)
    if prior is None:
        prior = Zellner() if family.reduces and family.blocks and not varies else Weak()
    plain = (prior.common or Weak()) if varies and getattr(prior, "is_multilevel", False) else prior
    models = [
        choose(family, prior if "varying" in s.uses else plain, method, s.uses) for s in specs
    ]
    if any(spec.design.formula.many for spec in specs):
        raise InputError("compare_models takes formulas of one response.")
    options = read_options(reading, compare_models)
    table = whole_table(data, [name for each in specs for name in each.wanted(True)], options)
    read = [first_rows(spec, table, options) for spec in specs]
    _check_comparable(read, *choose(family, plain, None, specs[0].uses - {"varying"})[:2])

    shared = np.logical_and.reduce([rows.complete for _, rows in read])
    if not shared.any():
        raise InputError("No row has a value in every column that the formulas use.")
    left_out = int(np.count_nonzero(~shared))
    notes = [note for _, rows in read for note in rows.notes]
    if left_out:
        notes.append(f"Left out {counted(left_out, 'row')} from every formula, for missing values.")
    warn(list(dict.fromkeys(notes)))

    fits, scores = {}, []
    for (spec, rows), (family, prior, route) in zip(read, models, strict=True):
        grouped = replace(rows, codes=np.where(shared, rows.codes, -1)).grouped()
        groups = rows.groups
        model = {"prior": prior, "family": spec.settle(family, grouped, rows.terms), "key": key}
        post = fit_groups(grouped, terms=rows.terms, ids=groups.hashes, method=route, **model)
        warn_flagged(post.status, groups.describe)
        counts = replace(rows.counts, left_out=left_out)
        fits[spec.design.text] = TableFit(post, rows.terms, counts, spec, groups, rows.library)
        scores.append(loo_groups(post, grouped))
    evidence = np.column_stack([fit.posterior.log_evidence for fit in fits.values()])
    loo, se, shape = (np.column_stack([s[n] for s in scores]) for n in ("elpd", "se", "pareto_k"))
    return ModelComparison(fits, evidence, bayes_rule(model_prior, evidence), loo, se, shape)


def _check_comparable(
    read: list[tuple[TableSpec, TableArrays]], family: Family, prior: Any
) -> None:
    first, first_y = read[0][0].design, read[0][1].y
    for spec, rows in read:
        text = quoted(spec.design.text, 200)
        k = len(rows.terms)
        if prior.learns or not prior.bind(k, rows.terms)[0].has_evidence(k, family):
            raise InputError(
                f"This {type(prior).__name__} prior is improper or learnt from the rows, and has "
                "no evidence. Use Weak, Zellner, Conjugate, or Independent with no flat part."
            )
        differs = (rows.y != first_y) | (
            rows.extras.get("trials", 0) != read[0][1].extras.get("trials", 0)
        )
        if np.any(differs & rows.complete & read[0][1].complete):
            raise InputError(
                f"{text} has another response than {quoted(first.text, 200)}, so their evidences "
                "do not compare. Give every formula the same left side."
            )
        if isinstance(prior, Zellner) and "Intercept" not in rows.terms:
            raise InputError(
                f"{text} has no intercept, and Zellner's evidence compares only formulas that have "
                "one. Keep the intercept, or use a Conjugate prior."
            )
