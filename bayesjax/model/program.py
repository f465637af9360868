"""A researcher's own NumPyro model, as a target that every approximate route can run."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.util import constrain_fn, potential_energy

from bayesjax.engine.keys import Seed
from bayesjax.model.indexing import is_unguarded
from bayesjax.model.mode import find_mode
from bayesjax.model.rivals import MAX_RADIUS, settle
from bayesjax.model.sites import (
    Model,
    Padded,
    Site,
    log_densities,
    trace_at,
    unconstrained_point,
    unmasked_rows,
)
from bayesjax.model.target import Affine, Start, Target
from bayesjax.model.traced import calls_lapack, fingerprint, has_equation
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Block, split, total_size
from bayesjax.numerics.pytree import replace, settings, static, struct
from bayesjax.numerics.status import Status, verdict

# Searches for a mode, each from one of its own few random points.
SEARCHES = 16
CANDIDATES = 6
SEARCH_STREAM = 2**30  # of random numbers; no route uses it
# Among a problem's data: 1 for each real row and 0 for padding, or NaN if it has no rows at all.
USED = "(used)"


@settings
class Program:
    model: Model
    constants: tuple[tuple[str, Any], ...]  # arguments that are not arrays, such as sizes
    latent: tuple[Block, ...]  # with their unconstrained shapes
    reported: tuple[Block, ...]  # latent and deterministic, with their own shapes
    padded: tuple[str, ...] = ()  # the observed sites whose first axis has padding
    # Compiled code is kept by program, and the model may read globals that have changed since.
    fingerprint: object = None
    calls_lapack: bool = False
    indexes: bool = False  # whether it has an index that could be out of bounds

    @property
    def size(self) -> int:
        return total_size(self.latent)


def inspect_model(
    model: Model,
    arrays: Mapping[str, Any],
    constants: Mapping[str, Any],
    dtype: Any,
    sites: Mapping[str, Site],
    per_row: Collection[str] = (),
) -> Program:
    """From the shapes of one problem's arguments. Deterministic sites `per_row` are left out."""
    latent = [Block(name, s.free) for name, s in sites.items() if s.kind == "latent"]
    if not latent:
        raise ValueError("the model has no latent site to infer")
    shown = {"latent": sites, "deterministic": sites.keys() - per_row}
    reported = [Block(name, s.shape) for name, s in sites.items() if name in shown.get(s.kind, ())]
    padded = [name for name in per_row if sites[name].kind not in shown and sites[name].shape]
    padded = [name for name in padded if sites[name].shape[:1] == arrays[USED].shape]
    program = Program(
        model, tuple(constants.items()), tuple(latent), tuple(reported), tuple(padded)
    )

    def everything(z: Array, frame: Affine, arrays: dict[str, Any]) -> tuple:
        target = ProgramTarget(frame, None, arrays, None, program)
        return jax.value_and_grad(target.log_density)(z), target.report(z)

    z, basis = (jax.ShapeDtypeStruct((program.size,) * rank, dtype) for rank in (1, 2))
    traced = jax.make_jaxpr(everything)(z, Affine(z, basis), dict(arrays))
    facts = {"calls_lapack": calls_lapack(traced), "indexes": has_equation(traced, is_unguarded)}
    return replace(program, fingerprint=fingerprint(traced), **facts)


@struct
class ProgramTarget(Target):
    data: dict[str, Any]
    shared: dict[str, Any] | None
    program: Program = static()

    @property
    def calls_lapack(self) -> bool:
        return self.program.calls_lapack

    @property
    def layout(self) -> tuple[Block, ...]:
        return self.program.reported

    def given(self, shared: Any) -> Self:
        return replace(self, shared=shared)

    @property
    def arguments(self) -> dict[str, Any]:
        own = {name: a for name, a in self.data.items() if name != USED}
        return own | (self.shared or {}) | dict(self.program.constants)

    def _call(self, z: Array) -> tuple[Any, ...]:
        program, values = self.program, dict(split(self.program.latent, self.frame(z)))
        model = program.model
        model = Padded(model, program.padded, self.data[USED]) if program.padded else model
        return model, (), self.arguments, values

    def log_density(self, z: Array) -> Array:
        with handlers.block():  # SVI runs this inside a model of its own
            value = -jnp.asarray(potential_energy(*self._call(z)), z.dtype)
        return value + 0 * self.data[USED][0] if USED in self.data else value

    def report(self, z: Array) -> Array:
        values = constrain_fn(*self._call(z), return_deterministic=True)
        return jnp.concatenate(
            [jnp.ravel(values[b.name]).astype(z.dtype) for b in self.program.reported]
        )


def raw_target(data: dict, program: Program, shared: Any, dtype: Any) -> ProgramTarget:
    """In the unconstrained parameters themselves."""
    identity = Affine.identity(program.size, dtype)
    return ProgramTarget(identity, jnp.zeros((), dtype), data, shared, program)


def initial_point(data: dict, values: dict, program: Program, like: Array, shared: Any) -> Array:
    arguments = raw_target(data, program, shared, like.dtype).arguments
    return unconstrained_point(program.model, arguments, values).astype(like.dtype)


def _at_some_point(data: dict, program: Program, shared: Any, dtype: Any) -> Callable[..., dict]:
    """A function that traces the model at one fixed point, with any arguments changed."""
    u = jnp.asarray(np.random.default_rng(0).uniform(0.2, 0.8, program.size), dtype)
    target = raw_target(data, program, shared, dtype)
    values = constrain_fn(*target._call(u))
    return lambda **changed: trace_at(program.model, target.arguments | changed, values)


def _site_values(sites: dict[str, dict]) -> dict[str, Array]:
    """Each sample site's log densities, and each deterministic one's value."""
    return {
        name: log_densities(site) if site["type"] == "sample" else jnp.asarray(site["value"])
        for name, site in sites.items()
        if site["type"] in ("sample", "deterministic")
    }


def fitted_values(data: dict, like: Array, program: Program, shared: Any) -> list[Array]:
    """What a fit rests on, at one point: the log densities, and the sites that it reports."""
    sites, shown = _at_some_point(data, program, shared, like.dtype)(), program.reported
    return [
        jnp.asarray(value, like.dtype)
        for name, value in _site_values(sites).items()
        if sites[name]["type"] == "sample" or any(block.name == name for block in shown)
    ]


def fitted_rows(data: dict, like: Array, program: Program, shared: Any) -> Array:
    """Which rows the model does not mask."""
    return unmasked_rows(_at_some_point(data, program, shared, like.dtype)())


def row_by_row(rows: dict, own: dict, program: Program, shared: Any) -> tuple[Array, Array]:
    """Whether each row adds the same alone as among the others, and whether that was finite.

    Only then can padding be masked, and a new row be predicted whatever rows come with it.
    """
    trace = _at_some_point(rows | own, program, shared, jnp.result_type(float))

    def seen(rows: dict) -> dict[str, Array]:
        return _site_values(trace(**rows))

    together, alone = seen(rows), jax.vmap(seen)(jax.tree.map(lambda a: a[:, None], rows))
    agree, finite = [], []
    for name, whole in together.items():
        each = alone[name]
        if each.shape[1:] != whole.shape:
            if each.shape != (len(whole), 1, *whole.shape[1:]):
                return jnp.array(False), jnp.array(False)
            each = each[:, 0]
        agree.append(
            jnp.isclose(each, jnp.broadcast_to(whole, each.shape), 1e-9, 1e-12, True).all()
        )
        finite.append(jnp.isfinite(whole).all())
    return jnp.stack(agree).all(), jnp.stack(finite).all()


def start_program(
    data: dict, init: Array, program: Program, seed: Seed, like: Array, shared: Any
) -> Start:
    """Whiten at the model's mode; across its modes if it has several; else at a finite point."""
    dtype, size = like.dtype, program.size
    raw = raw_target(data, program, shared, dtype)
    radii = jnp.geomspace(2.0, MAX_RADIUS, SEARCHES, dtype=dtype)[:, None, None]
    shape = (SEARCHES // 2, CANDIDATES, size)
    points = 2 * seed.uniform(SEARCH_STREAM, shape).astype(dtype) - 1
    # Each search has a mirror image, so that a symmetric pair of modes is not missed.
    points = jnp.stack([jnp.abs(points) * jnp.sign(points[:, :1]) * s for s in (1, -1)], axis=1)
    points = radii * points.reshape(SEARCHES, CANDIDATES, size)
    if init is not None:
        points = points.at[0].set(0) + jax.lax.stop_gradient(init)[None, None]
    fixed = jax.lax.stop_gradient(raw)
    values, gradients = jax.vmap(jax.vmap(jax.value_and_grad(fixed.log_density)))(points)
    values = jnp.where(jnp.isfinite(values) & jnp.isfinite(gradients).all(2), values, -jnp.inf)
    # The best point is the safest start, but it favours the widest mode. So every other pair takes
    # its first finite one.
    merits = jnp.where((np.arange(SEARCHES) % 4 < 2)[:, None], values, jnp.isfinite(values))
    starts = points[jnp.arange(SEARCHES), jnp.argmax(merits, axis=1)]
    modes = jax.vmap(lambda z: find_mode(fixed, z))(starts)
    target, found, rivals = settle(raw, modes, points.reshape(-1, size)[jnp.argmax(values)])

    # A model may mask its missing values, so they are at fault only if no density is finite.
    nowhere = ~jnp.isfinite(values.max())
    finite = jnp.array([jnp.isfinite(a).all() for a in jax.tree.leaves((data, shared))]).all()
    status = verdict({Status.INVALID_DATA: nowhere & ~finite, Status.NO_MODE: nowhere})
    return Start(target.given(None), found, status, None, rivals=rivals)
