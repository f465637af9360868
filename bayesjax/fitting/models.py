"""Fitting a NumPyro model with continuous latent variables to each problem of a batch."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.progress import portion
from bayesjax.engine.ragged import assemble
from bayesjax.fitting.arguments import Arguments, Dense
from bayesjax.fitting.indices import check_indices
from bayesjax.fitting.running import checkpointing
from bayesjax.model.program import (
    USED,
    Program,
    fitted_rows,
    fitted_values,
    initial_point,
    inspect_model,
    row_by_row,
    start_program,
)
from bayesjax.model.sites import MISFITS, Model, Site, list_sites
from bayesjax.model.traced import one_matrix_at_a_time
from bayesjax.numerics.arrays import Array, as_numbers, is_traced, namespace, on_host
from bayesjax.numerics.blocks import total_size
from bayesjax.numerics.status import Status
from bayesjax.routes.base import Outcome, Route
from bayesjax.storage.atomic import PathLike
from bayesjax.storage.schema import saved_as

TRIED_ROWS = 8  # of each problem, together and then each alone


@saved_as("model_facts")
@dataclass(frozen=True)
class Facts:
    """What a result keeps of its model."""

    model: Model
    arguments: tuple[str, ...]
    observed: tuple[tuple[str, str | None], ...]  # each such site, and the argument that it takes
    by_row: bool | None  # whether no row affects another; None if the data had no rows of their own


@dataclass(frozen=True)
class Part:
    dense: Dense
    init: Array
    program: Program


@dataclass(frozen=True)
class Prepared:
    """A model that has been traced on its problems, and is ready for any route."""

    facts: Facts
    parts: list[Part]
    shared: dict[str, Array]
    n: Array  # each problem's rows
    used: Array  # those that the model does not mask
    dtype: np.dtype

    @property
    def program(self) -> Program:
        return self.parts[0].program

    def take(self, indices: np.ndarray) -> "Prepared":
        parts = []
        for part in self.parts:
            if len(at := np.flatnonzero(np.isin(indices, part.dense.at))):
                own = np.searchsorted(part.dense.at, indices[at])
                data, init = flat_take((part.dense.data, part.init), part.dense.at.shape, own)
                parts.append(Part(Dense(at, data), init, part.program))
        return replace(self, parts=parts, n=self.n[indices], used=self.used[indices])

    def fit(self, method: Route, seed: Seed, checkpoint: PathLike | None = None) -> Outcome:
        count, size = len(self.n), max(self.program.size, total_size(self.program.reported))
        method.check_memory(count, size, True, self.dtype)

        def solved(part: Part, seed: Seed) -> Outcome:
            start, batch = deadlock_free(start_program, part.program), part.dense.at.shape

            def fit(inputs: tuple) -> Outcome:
                own, shared = inputs
                # One problem's searches fill a loop, and each more would wait for the slowest.
                return method.solve(start, own, seed, batch, self.dtype, size, shared, 1)[0]

            return method.guarded(fit, ((part.dense.data, part.init, part.program), self.shared))

        def each() -> Iterator[tuple[np.ndarray, Outcome]]:
            done = 0
            for part in self.parts:
                with portion(done, len(at := part.dense.at), count):
                    found = solved(part, flat_take(seed, (count,), at))
                done += len(at)
                yield at, found

        data = [(part.dense.data, part.init) for part in self.parts], self.shared
        models = [part.program.fingerprint for part in self.parts]
        with checkpointing(checkpoint, data, (models, method, seed, self.dtype.name)):
            found = solved(self.parts[0], seed) if len(self.parts) == 1 else assemble(count, each())
        if self.facts.by_row is None:
            return found
        status = namespace(found).where(self.n > 0, found.status, np.int32(Status.NO_DATA))
        return replace(found, status=status)


def deadlock_free(fn: Any, program: Program) -> Any:
    return one_matrix_at_a_time(fn) if program.calls_lapack else fn


def prepare(
    model: Model, given: Arguments, init: Mapping[str, Any] | None, dtype: np.dtype, in_jax: bool
) -> Prepared:
    per_row: list[str] = []
    given, by_row = given.cast(dtype), None
    with nullcontext() if in_jax else on_host():
        if given.members is not None:
            per_row, by_row = _rows_of(model, given)
        batches, programs = list(given.dense(bool(by_row), dtype)), {}
        for length, one in {_length(dense): dense.one for dense in batches}.items():
            arrays = {name: a for name, a in one.items() if name != USED} | given.shared
            sites = list_sites(model, arrays, given.constants)
            one |= given.shared
            programs[length] = inspect_model(model, one, given.constants, dtype, sites, per_row)
    parts = [_checked(given, dense, programs[_length(dense)], dtype) for dense in batches]
    observed = {name: site for name, site in sites.items() if site.kind in ("observed", "factor")}
    most = max((site.shape[0] if site.shape else 1 for site in observed.values()), default=0)
    n = np.full(given.count, most) if given.members is None else given.members.sizes
    proper = {name: s for name, s in observed.items() if s.kind == "observed"} or observed
    responses = tuple((name, site.argument) for name, site in proper.items())
    facts = Facts(model, tuple(given.names), responses, by_row)
    found = Prepared(facts, parts, given.shared, n := n.astype(np.int32), n, dtype)
    if any(site.masks for site in observed.values()):
        found = replace(found, used=_rows_used(found, given))
    return found if init is None else _started(found, init, sites)


def _checked(given: Arguments, dense: Dense, program: Program, dtype: np.dtype) -> Part:
    """A traced problem with an index out of bounds is left with no finite density."""
    if program.indexes:
        like, sites = np.zeros(dense.at.shape, dtype), program.reported
        bad = check_indices(fitted_values, given, dense, like, program, sites, dtype)
        if bad is not None:
            used = namespace(bad).where(bad, np.nan, like + 1)[:, None]
            dense = replace(dense, data=dense.data | {USED: used})
    return Part(dense, None, program)


def _rows_used(found: Prepared, given: Arguments) -> Array:
    def counted(part: Part) -> tuple[np.ndarray, Array]:
        at, fn = part.dense.at, deadlock_free(fitted_rows, part.program)
        own, common = (part.dense.data, np.zeros(at.shape)), (part.program, given.shared)
        kept = map_problems(fn, at.shape, *own, shared=common, dtype=found.dtype)
        return at, found.n[at] - part.dense.count(~kept)

    each = map(counted, found.parts)
    return next(each)[1] if given.members is None else assemble(given.count, each)


def _length(dense: Dense) -> int:
    return 0 if dense.piece is None else dense.piece.rows.shape[1]


def _rows_of(model: Model, given: Arguments) -> tuple[list[str], bool]:
    """The sites that grow with the rows, and whether no row affects another."""
    assert given.members is not None
    lengths = np.unique(given.members.sizes[given.members.sizes > 0]).tolist()
    sites = list_sites(model, given.one(lengths[-1]), given.constants)
    if not any(site.kind in ("observed", "factor") for site in sites.values()):
        raise ValueError(
            f"The model observes nothing, given {given.names}. Name its response as the data do."
        )
    try:
        length = lengths[0] if len(lengths) > 1 else lengths[0] + 1
        other = list_sites(model, given.one(length), given.constants)
    except MISFITS:
        if len(lengths) > 1:
            raise
        return [], False
    per_row = [name for name, site in sites.items() if site != other.get(name)]
    if own := [name for name in per_row if sites[name].kind == "latent"]:
        if len(lengths) > 1:
            raise ValueError(
                f"The latent site {own[0]!r} has a value for each row, and the problems differ in "
                "their rows. Sum it out, or fit the problems of each length apart."
            )
        return per_row, False
    return per_row, any(site.kind == "latent" for site in sites.values()) and _independent(
        model, given, sites
    )


def _independent(model: Model, given: Arguments, sites: dict[str, Site]) -> bool:
    assert given.members is not None
    order, starts = given.members.in_order()
    sizes = given.members.sizes
    some = np.flatnonzero(sizes)
    tried = order[starts[some, None] + sizes[some, None] * np.arange(TRIED_ROWS) // TRIED_ROWS]
    rows = {name: a[tried] for name, a in given.rows.items()}
    own = {name: a[some] for name, a in given.own.items()}
    try:
        shapes = given.cast(float).one(TRIED_ROWS)
        latent = {name: site for name, site in sites.items() if site.kind == "latent"}
        program = inspect_model(model, shapes, given.constants, float, latent)
        agree, finite = map_problems(
            deadlock_free(row_by_row, program),
            some.shape,
            rows,
            own,
            shared=(program, given.shared),
            dtype=float,
        )
    except MISFITS:
        return False
    return bool(agree.all() and finite.any())


def _started(found: Prepared, init: Mapping[str, Any], sites: dict[str, Site]) -> Prepared:
    """With each problem's first point, unconstrained."""
    latent, values = [block.name for block in found.program.latent], {}
    if not isinstance(init, Mapping):
        raise TypeError(f"init must be a dict of values by site, such as {{{latent[0]!r}: 1.0}}")
    for name, value in init.items():
        if name not in latent:
            raise ValueError(f"init names {name!r}, but the latent sites are {latent}")
        value, shape = as_numbers(value, f"init[{name!r}]") * 1.0, sites[name].shape
        if value.shape not in ((), shape, (len(found.n), *shape)):
            raise ValueError(
                f"init[{name!r}] has shape {value.shape}; give one value of shape {shape}, or one "
                f"for each of the {len(found.n):,} problems"
            )
        values[name] = namespace(value).broadcast_to(value, (len(found.n), *shape))
    parts = []
    for part in found.parts:
        at, common = part.dense.at, (part.program, np.zeros((), found.dtype), found.shared)
        own = part.dense.data, {name: value[at] for name, value in values.items()}
        fn = deadlock_free(initial_point, part.program)
        point = map_problems(fn, at.shape, *own, shared=common, dtype=found.dtype)
        if not is_traced(point) and not np.isfinite(point).all(1).any():
            raise ValueError(f"init must lie strictly inside the support of each of {list(init)}")
        parts.append(replace(part, init=namespace(point).nan_to_num(point, posinf=0, neginf=0)))
    return replace(found, parts=parts)


def remedies(given: Arguments) -> dict[Status, str]:
    spoilt = " and ".join(
        f"{argument}[{name!r}]"
        for argument, arrays in zip(("data", "data", "shared"), given.arrays, strict=True)
        for name, array in arrays.items()
        if not np.isfinite(array).all()
    )
    return {
        Status.INVALID_DATA: f"there is a NaN or an infinity in {spoilt}; fill it in, and leave "
        "missing observations out with numpyro.handlers.mask",
        Status.NO_MODE: "no search found a peak of finite density; check that the data lie in the "
        "model's support and that its priors are proper, or try init= or another parametrisation",
        Status.NO_DATA: "give it at least one complete row",
    }
