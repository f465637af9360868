"""`compare_models`: fit several formulas to the same rows, and score them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesjax.fitting.choices import choose
from bayesjax.fitting.groups import fit_groups, loo_rows
from bayesjax.fitting.hypotheses import bayes_rule
from bayesjax.formula.evaluate import Functions
from bayesjax.formula.terms import column_names
from bayesjax.numerics.status import warn_flagged
from bayesjax.priors.weak import Weak
from bayesjax.priors.zellner import Zellner
from bayesjax.reading.chunks import whole_table
from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import InputError, counted, quoted, warn
from bayesjax.reading.options import read_options
from bayesjax.reading.source import loose
from bayesjax.tables.averaging import ModelComparison
from bayesjax.tables.faults import examples_in_table
from bayesjax.tables.groups import group_rows
from bayesjax.tables.result import TableFit
from bayesjax.tables.rows import TableArrays, first_rows
from bayesjax.tables.spec import TableSpec, table_family
from bayesjax.tables.streaming.reduction import Reader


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

    `prior` is one for all or a list with one for each, and may be `Pooled()`. By default it is
    `Zellner()` for the Gaussian family with no varying effects, and else `Weak()`. A formula whose
    effects vary by a `by` column is one model of all those groups. That and a pooled fit have no
    evidence for each group, and are compared by leaving out alone.
    `model_prior` has a weight for each formula; they are equal by default. The rest is as for
    `fit_table`. A row that any formula cannot use is left out of all: evidences of different data
    do not compare.

    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 6]}
    >>> compare_models(["y ~ 1", "y ~ x"], data).probability.round(2)
    array([[0.14, 0.86]])
    """
    if isinstance(formulas, str) or not all(isinstance(formula, str) for formula in formulas):
        raise TypeError("compare_models takes a list of formulas first, and then the data.")
    priors = list(prior) if isinstance(prior, list | tuple) else [prior] * len(formulas)
    if len(priors) != len(formulas):
        raise InputError(f"A list of priors needs one for each of the {len(formulas)} formulas.")
    labels = _labels(formulas, priors)
    family = table_family(family, sigma)
    model_prior = np.ones(len(formulas)) if model_prior is None else model_prior
    if np.shape(model_prior)[-1:] != (len(formulas),):
        raise InputError(f"model_prior needs one weight for each of the {len(formulas)} formulas.")
    roles = {"weights": weights, "offset": offset, "trials": trials}
    specs = [TableSpec.of(each, by, functions, family, sigma, **roles) for each in formulas]
    keys, specs = specs[0].by, list(map(_across_levels, specs))
    varies = any("varying" in spec.uses for spec in specs)
    usual = Zellner() if family.reduces and family.blocks and not varies else Weak()

    def chosen(spec: TableSpec, prior: Any) -> tuple:
        if varies and "varying" not in spec.uses and getattr(prior, "is_multilevel", False):
            prior = prior.common
        return choose(family, usual if prior is None else prior, method, spec.uses)

    models = list(map(chosen, specs, priors))
    if any(spec.design.formula.many for spec in specs):
        raise InputError("compare_models takes formulas of one response.")
    options = read_options(reading, compare_models)
    table = whole_table(data, [name for each in specs for name in each.wanted(True)], options)
    read = [first_rows(spec, table, options) for spec in specs]
    evident = [
        spec.by == keys and not own.learns for spec, (_, own, _) in zip(specs, models, strict=True)
    ]
    _check_comparable(read, models, all(evident))

    shared = np.logical_and.reduce([rows.complete for _, rows in read])
    if not shared.any():
        raise InputError("No row has a value in every column that the formulas use.")
    left_out = int(np.count_nonzero(~shared))
    notes = [note for _, rows in read for note in rows.notes]
    if left_out:
        notes.append(f"Left out {counted(left_out, 'row')} from every formula, for missing values.")
    warn(list(dict.fromkeys(notes)))

    every, codes = group_rows(Columns(table, keys, options), keys)
    fits, scores = {}, []
    for label, (spec, rows), (family, prior, route) in zip(labels, read, models, strict=True):
        grouped = replace(rows, codes=np.where(shared, rows.codes, -1)).grouped()
        groups = rows.groups
        family = spec.settle(family, grouped, rows.terms, groups)
        model = {"prior": prior, "family": family, "key": key}
        post = fit_groups(grouped, terms=rows.terms, ids=groups.hashes, method=route, **model)
        examples = examples_in_table(table, Reader.again(spec, options, table), post)
        warn_flagged(post.status, groups.describe, examples=examples)
        counts = replace(rows.counts, left_out=left_out)
        fits[label] = TableFit(post, rows.terms, counts, spec, groups, rows.library)
        scores.append(loo_rows(post, grouped))
    evidence = probability = np.full((len(every), len(fits)), np.nan)
    if all(evident):
        evidence = np.column_stack([fit.posterior.log_evidence for fit in fits.values()])
        probability = bayes_rule(model_prior, evidence)
    used = shared & grouped.rows.used()
    pointwise, shapes = np.stack(scores, -1)[:, used]
    return ModelComparison(fits, every, evidence, probability, codes[used], pointwise, shapes)


def _labels(formulas: Sequence[str], priors: list[Any]) -> list[str]:
    labels = [
        formula
        if list(formulas).count(formula) == 1
        else f"{formula} [{getattr(own, 'name', 'default')}]"
        for formula, own in zip(formulas, priors, strict=True)
    ]
    if len(set(labels)) < max(len(labels), 2):
        raise InputError(
            "Give at least two formulas, and none of them twice under one kind of prior."
        )
    return labels


def _across_levels(spec: TableSpec) -> TableSpec:
    levels = set(map(loose, column_names(spec.design.formula.level_keys)))
    return replace(spec, by=[name for name in spec.by if loose(name) not in levels])


def _check_comparable(
    read: list[tuple[TableSpec, TableArrays]], models: list[tuple], by_evidence: bool
) -> None:
    if by_evidence and len({isinstance(prior, Zellner) for _, prior, _ in models}) > 1:
        raise InputError(
            "Zellner's evidence compares only with its own. Use it for all or for none."
        )
    first, first_y = read[0][0].design, read[0][1].y
    for (spec, rows), (family, prior, _) in zip(read, models, strict=True):
        text, k = quoted(spec.design.text, 200), len(rows.terms)
        prior = prior.common if prior.is_multilevel else prior
        if by_evidence and not prior.bind(k, rows.terms)[0].has_evidence(k, family):
            raise InputError(
                f"This {type(prior).__name__} prior is improper, and has no evidence. Use Weak, "
                "Zellner, Conjugate, or Independent with no flat part."
            )
        differs = (rows.y != first_y) | (
            rows.extras.get("trials", 0) != read[0][1].extras.get("trials", 0)
        )
        if np.any(differs & rows.complete & read[0][1].complete):
            raise InputError(
                f"{text} has another response than {quoted(first.text, 200)}, so their evidences "
                "do not compare. Give every formula the same left side."
            )
        if by_evidence and isinstance(prior, Zellner) and "Intercept" not in rows.terms:
            raise InputError(
                f"{text} has no intercept, and Zellner's evidence compares only formulas that have "
                "one. Keep the intercept, or use a Conjugate prior."
            )
