"""A reference that the caller has already, as a posterior or as draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesjax.numerics.blocks import Values, total_size
from bayesjax.report.findings import Subject
from bayesjax.results.posterior import Posterior
from bayesjax.results.samples import Samples
from bayesjax.tables.labelled import Labelled

LEAST_DRAWS = 400


def given_reference(reference: Any, subject: Subject) -> Posterior:
    """For the subject's problems, from one for the whole batch."""
    positions, count = subject.positions, subject.total
    if isinstance(reference, Labelled) and subject.groups is not None:
        positions, count = reference.keys.find(subject.groups), len(reference)
        for absent in np.flatnonzero(positions < 0)[:1]:
            raise ValueError(f"the reference has no fit for {subject.groups.describe(absent)}")
    post = reference.posterior if isinstance(reference, Labelled) else reference
    post = post.flattened() if isinstance(post, Posterior) else _of_draws(post, subject)
    if len(post) != count:
        raise ValueError(
            f"the reference has {len(post):,} problems, and the data have {count:,}; fit it to all"
        )
    theirs, own = ({b.name: b.shape for b in each} for each in (post.layout, subject.layout))
    if list(theirs.items()) != list(own.items()):
        raise ValueError(f"the reference has the parameters {theirs}, but the model has {own}")
    if getattr(reference, "terms", subject.terms) != subject.terms:
        raise ValueError(f"the reference has the terms {reference.terms}, not {subject.terms}")
    if post.form.num_draws is not None and post.form.num_draws < LEAST_DRAWS:
        raise ValueError(f"a reference needs {LEAST_DRAWS} draws, not {post.form.num_draws}")
    return post[positions]


def _of_draws(draws: Any, subject: Subject) -> Posterior:
    """Each is `(problem, chain, draw, *block)`, less any of the first two of length 1."""
    size, total = total_size(subject.layout), subject.total
    if isinstance(draws, Mapping):
        for name in {block.name for block in subject.layout} - draws.keys():
            raise ValueError(f"the reference has no draws of {name!r}, only of {list(draws)}")
        parts = [(repr(b.name), draws[b.name], b.shape) for b in subject.layout]
    else:
        parts = [("all the parameters", draws, (size,))]
    columns = []
    for name, values, shape in parts:
        values = np.asarray(values, float)
        lead = values.shape[: max(values.ndim - len(shape), 0)]
        if values.shape != lead + shape or not lead or (total > 1 and lead[:-1][:1] != (total,)):
            wanted = ", ".join(map(str, [*[total] * (total > 1), "draws", *shape]))
            raise ValueError(
                f"the reference's draws of {name} need shape ({wanted}), not {values.shape}"
            )
        if not np.isfinite(values).all():
            raise ValueError(f"the reference's draws of {name} hold a NaN or an infinity")
        columns.append(values.reshape(total, -1, int(np.prod(shape))))
    if len({each.shape[1] for each in columns}) > 1:
        raise ValueError("the reference must have as many draws of each parameter")
    flat = np.concatenate(columns, -1)
    form = Samples(flat[:, None], None, flat.mean(1), flat.std(1))
    return Posterior(np.zeros(total, np.int32), form, Values(), None, subject.layout)
