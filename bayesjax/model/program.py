"""A researcher's own NumPyro model, as a target that every approximate route can run."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_uniform
from numpyro.infer.util import constrain_fn, potential_energy

from bayesjax.engine.keys import Seed
from bayesjax.model.mode import find_mode
from bayesjax.model.rivals import settle
from bayesjax.model.target import Affine, Start, Target
from bayesjax.model.traced import calls_lapack, fingerprint
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.blocks import Block, split, total_size
from bayesjax.numerics.pytree import replace, settings, static, struct
from bayesjax.numerics.status import Status, verdict

# Searches for a mode, each from the best of its own few random points.
SEARCHES = 8
CANDIDATES = 6
SEARCH_STREAM = 2**30  # of random numbers; no route uses it
# Candidates lie in (-r, r) on the unconstrained scale, for radii up to this.
MAX_RADIUS = 20.0


@settings
class Program:
    model: Callable[..., Any]
    constants: tuple[tuple[str, Any], ...]  # arguments that are not arrays, such as sizes
    latent: tuple[Block, ...]  # with their unconstrained shapes
    reported: tuple[Block, ...]  # latent and deterministic, with their own shapes
    # Compiled code is kept by program, and the model may read globals that have changed since.
    fingerprint: object = None
    calls_lapack: bool = False

    @property
    def size(self) -> int:
        return total_size(self.latent)


def inspect_model(
    model: Callable[..., Any], arrays: Mapping[str, Any], constants: Mapping[str, Any], dtype: Any
) -> Program:
    """Find the model's sites, from the shapes of one problem's arguments."""
    latent: dict[str, Shape] = {}
    reported: dict[str, Shape] = {}

    def look(arrays: Mapping[str, Any]) -> None:
        seeded = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_uniform)
        for name, site in handlers.trace(seeded).get_trace(**arrays, **constants).items():
            if site["type"] in ("param", "mutable"):
                raise ValueError(
                    f"the site {name!r} is a numpyro.{site['type']}, which fit_model would leave "
                    "at its initial value; give it a prior with numpyro.sample, or pass its value "
                    "in shared="
                )
            shape = jnp.shape(site["value"]) if site["type"] != "plate" else ()
            if site["type"] == "sample" and not site["is_observed"]:
                if site["fn"].support.is_discrete:
                    raise ValueError(
                        f"the site {name!r} is discrete and not observed; fit_model needs "
                        "continuous latent variables, so observe it or sum it out"
                    )
                latent[name] = biject_to(site["fn"].support).inverse_shape(shape)
                reported[name] = shape
            elif site["type"] == "deterministic":
                reported[name] = shape

    jax.eval_shape(look, dict(arrays))
    if not latent:
        raise ValueError("the model has no latent site to infer")
    sites = (tuple(Block(*site) for site in each.items()) for each in (latent, reported))
    program = Program(model, tuple(constants.items()), next(sites), next(sites))

    def everything(z: Array, frame: Affine, arrays: dict[str, Any]) -> tuple:
        target = ProgramTarget(frame, None, arrays, None, program)
        return jax.value_and_grad(target.log_density)(z), target.report(z)

    z, basis = (jax.ShapeDtypeStruct((program.size,) * rank, dtype) for rank in (1, 2))
    traced = jax.make_jaxpr(everything)(z, Affine(z, basis), dict(arrays))
    return replace(program, fingerprint=fingerprint(traced), calls_lapack=calls_lapack(traced))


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

    def _call(self, z: Array) -> tuple[Any, ...]:
        program, values = self.program, dict(split(self.program.latent, self.frame(z)))
        return program.model, (), self.data | (self.shared or {}) | dict(program.constants), values

    def log_density(self, z: Array) -> Array:
        with handlers.block():  # SVI runs this inside a model of its own
            return -jnp.asarray(potential_energy(*self._call(z)), z.dtype)

    def report(self, z: Array) -> Array:
        values = constrain_fn(*self._call(z), return_deterministic=True)
        return jnp.concatenate(
            [jnp.ravel(values[b.name]).astype(z.dtype) for b in self.program.reported]
        )


def start_program(data: dict, program: Program, seed: Seed, like: Array, shared: Any) -> Start:
    """Whiten at the model's mode; across its modes if it has several; else at a finite point."""
    dtype, size = like.dtype, program.size
    identity = Affine.identity(size, dtype)
    raw = ProgramTarget(identity, jnp.zeros((), dtype), data, shared, program)
    radii = jnp.geomspace(2.0, MAX_RADIUS, SEARCHES, dtype=dtype)[:, None, None]
    shape = (SEARCHES // 2, CANDIDATES, size)
    points = 2 * seed.uniform(SEARCH_STREAM, shape).astype(dtype) - 1
    # Each search has a mirror image, so that a symmetric pair of modes is not missed.
    points = jnp.stack([jnp.abs(points) * jnp.sign(points[:, :1]) * s for s in (1, -1)], axis=1)
    points = radii * points.reshape(SEARCHES, CANDIDATES, size)
    fixed = jax.lax.stop_gradient(raw)
    values, gradients = jax.vmap(jax.vmap(jax.value_and_grad(fixed.log_density)))(points)
    values = jnp.where(jnp.isfinite(values) & jnp.isfinite(gradients).all(2), values, -jnp.inf)
    starts = points[jnp.arange(SEARCHES), jnp.argmax(values, axis=1)]
    modes = jax.vmap(lambda z: find_mode(fixed, z))(starts)
    target, found, rivals = settle(raw, modes, starts[jnp.argmax(values.max(1))])

    # A model may mask its missing values, so they are at fault only if no density is finite.
    nowhere = ~jnp.isfinite(values.max())
    finite = jnp.array([jnp.isfinite(a).all() for a in jax.tree.leaves((data, shared))]).all()
    status = verdict({Status.INVALID_DATA: nowhere & ~finite, Status.NO_MODE: nowhere})
    return Start(target.given(None), found, status, None, rivals=rivals)
