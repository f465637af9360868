"""A researcher's own NumPyro model, as a target that every approximate route can run."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_uniform
from numpyro.infer.util import constrain_fn, potential_energy

from bayesjax.engine.keys import Seed
from bayesjax.model.mode import Mode, find_mode, whiten
from bayesjax.model.target import Affine, Start, Target
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import replace, settings, static, struct
from bayesjax.numerics.status import Status, verdict

Sites = tuple[tuple[str, Shape], ...]
# Searches for a mode, each from the best of its own few random points.
SEARCHES = 8
CANDIDATES = 6
SEARCH_STREAM = 2**30  # of random numbers; no route uses it
# Candidates lie in (-r, r) on the unconstrained scale, for radii up to this.
MAX_RADIUS = 20.0
# A second mode counts if it is over a standard deviation away and has this share of the mass.
MIN_MODE_SHARE = 1e-3


def site_slices(sites: Sites) -> dict[str, tuple[slice, Shape]]:
    """Where each site lies in a flat vector of them all."""
    ends = np.cumsum([math.prod(shape) for _, shape in sites]).tolist()
    return {
        name: (slice(end - math.prod(shape), end), shape)
        for (name, shape), end in zip(sites, ends, strict=True)
    }


@settings
class Program:
    model: Callable[..., Any]
    constants: tuple[tuple[str, Any], ...]  # arguments that are not arrays, such as sizes
    latent: Sites  # with their unconstrained shapes
    reported: Sites  # latent and deterministic, with their own shapes

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.latent)


def inspect_model(
    model: Callable[..., Any], arrays: Mapping[str, Any], constants: Mapping[str, Any]
) -> Program:
    """Find the model's sites, from the shapes of one problem's arguments."""
    latent: dict[str, Shape] = {}
    reported: dict[str, Shape] = {}

    def look(arrays: Mapping[str, Any]) -> None:
        seeded = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_uniform)
        for name, site in handlers.trace(seeded).get_trace(**arrays, **constants).items():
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
    return Program(model, tuple(constants.items()), tuple(latent.items()), tuple(reported.items()))


@struct
class ProgramTarget(Target):
    data: dict[str, Any]
    shared: dict[str, Any] | None
    program: Program = static()

    def given(self, shared: Any) -> Self:
        return replace(self, shared=shared)

    def _call(self, z: Array) -> tuple[Any, ...]:
        flat, program = self.frame(z), self.program
        values = {n: flat[part].reshape(s) for n, (part, s) in site_slices(program.latent).items()}
        return program.model, (), self.data | (self.shared or {}) | dict(program.constants), values

    def log_density(self, z: Array) -> Array:
        with handlers.block():  # SVI runs this inside a model of its own
            return -jnp.asarray(potential_energy(*self._call(z)), z.dtype)

    def report(self, z: Array) -> Array:
        values = constrain_fn(*self._call(z), return_deterministic=True)
        return jnp.concatenate(
            [jnp.ravel(values[n]).astype(z.dtype) for n, _ in self.program.reported]
        )


def _spanning(modes: Mode) -> tuple[Mode, Array, Affine]:
    """The mode of most mass, whether others matter, and coordinates that span all that do."""
    identity = jnp.eye(modes.point.shape[1], dtype=modes.point.dtype)
    roots = jax.vmap(cholesky)(jnp.where(modes.found[:, None, None], modes.inverse, identity[None]))
    mass = modes.value + jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)).sum(1)
    mass = jnp.where(modes.found & jnp.isfinite(mass), mass, -jnp.inf)
    index = jnp.argmax(mass)
    best = jax.tree.map(lambda a: a[index], modes)
    counts = (mass >= mass[index] + math.log(MIN_MODE_SHARE)) & modes.found
    gaps = jnp.where(counts[:, None], modes.point - best.point[None], 0)
    apart = jnp.sum((gaps @ invert_upper(roots[index])) ** 2, axis=1) > 1
    # Half the weight on the best mode and half on the others, however many searches found each.
    weights = apart / (2 * jnp.maximum(apart.sum(), 1)).astype(gaps.dtype)
    shift = weights @ gaps
    spread = best.inverse + (gaps * weights[:, None]).T @ gaps - jnp.outer(shift, shift)
    lower = jnp.flip(cholesky(jnp.flip(spread)))
    return best, apart.any(), Affine(best.point + shift, lower)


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
    best, several, across = _spanning(jax.vmap(lambda z: find_mode(fixed, z))(starts))

    peaked, found = whiten(raw, best)
    fallback = Affine(starts[jnp.argmax(values.max(1))], identity.basis)
    change = jax.tree.map(lambda a, b: jnp.where(several, a, b), across, fallback)
    rough = raw.moved(change, jnp.log(jnp.diagonal(change.basis)).sum())
    frame, log_constant = jax.tree.map(
        lambda a, b: jnp.where(found & ~several, a, b),
        (peaked.frame, peaked.log_constant),
        (rough.frame, rough.log_constant),
    )
    target = ProgramTarget(frame, log_constant, data, None, program)
    status = verdict({Status.NO_MODE: ~jnp.isfinite(values.max())})
    return Start(target, found & ~several, status, None)
