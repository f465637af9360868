"""Reading a NumPyro model's sites: their kinds and shapes, and their values at a draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_uniform
from numpyro.primitives import Messenger

from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.deferred import dist

Model = Callable[..., Any]
# What tracing a model raises when its arguments are not of the shapes or types that it expects.
MISFITS = (TypeError, ValueError, IndexError, AssertionError)


@dataclass(frozen=True)
class Site:
    kind: str  # "latent", "deterministic", "observed" or "factor"
    shape: Shape  # of its value, or if it is observed of its log density
    free: Shape = ()  # a latent site's, when unconstrained
    argument: str | None = None  # the one that it observes, if it takes one as it is
    masks: bool = False  # whether it may leave some of its observations out


def is_latent(site: dict) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def elementwise(fn: Any) -> Any:
    """Without `to_event`, which would add up the rows."""
    while isinstance(fn, dist.Independent):
        fn = fn.base_dist
    return fn


def log_densities(site: dict) -> Array:
    found = elementwise(site["fn"]).log_prob(site["value"])
    return found if site["scale"] is None else found * site["scale"]


def _unmasked(fn: Any) -> Array | bool:
    if isinstance(fn, dist.MaskedDistribution):
        own = jnp.broadcast_arrays(fn._mask, _unmasked(fn.base_dist))  # it has no public name
        return own[0] & own[1]
    if not isinstance(fn, dist.Independent | dist.ExpandedDistribution):
        return True
    if (inner := _unmasked(fn.base_dist)) is True or isinstance(fn, dist.ExpandedDistribution):
        return inner
    event = tuple(range(-fn.reinterpreted_batch_ndims, 0))
    return jnp.broadcast_to(inner, fn.base_dist.batch_shape).any(event)


def _is_factor(site: dict) -> bool:
    return bool(site["infer"].get("is_auxiliary")) or isinstance(site["fn"], dist.Unit)


def counts(site: dict) -> Array | bool:
    """Which of a sample site's log densities are not masked away, or True if none can be.

    A scale of 0 masks too. A factor is given its log densities, so there a 0 is a mask.
    """
    found, density = _unmasked(elementwise(site["fn"])), log_densities(site)
    weights = density if _is_factor(site) else site["scale"]
    if found is True and weights is None:
        return True
    found, weights, _ = jnp.broadcast_arrays(found, 1 if weights is None else weights, density)
    return found & (weights != 0)


def by_row(values: Array) -> Array:
    """`(rows, entries)`, where a row is an entry of a site's first axis."""
    return jnp.reshape(values, (len(jnp.atleast_1d(values)), -1))


def unmasked_rows(sites: dict[str, dict]) -> Array:
    """Which rows any observed site counts, among the sites that have the most."""
    each = [
        by_row(jnp.broadcast_to(counts(site), jnp.shape(log_densities(site)))).any(1)
        for site in sites.values()
        if site["type"] == "sample" and not is_latent(site)
    ]
    return jnp.stack([rows for rows in each if len(rows) == max(map(len, each))]).any(0)


def list_sites(
    model: Model, arrays: Mapping[str, Any], constants: Mapping[str, Any]
) -> dict[str, Site]:
    """From the shapes of one problem's arguments."""
    sites: dict[str, Site] = {}

    def look(arrays: Mapping[str, Any]) -> None:
        seeded = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_uniform)
        for name, site in handlers.trace(seeded).get_trace(**arrays, **constants).items():
            if site["type"] in ("param", "mutable"):
                raise ValueError(
                    f"the site {name!r} is a numpyro.{site['type']}, which fit_model would leave "
                    "at its initial value; give it a prior with numpyro.sample, or pass its value "
                    "in shared="
                )
            if is_latent(site):
                if site["fn"].support.is_discrete:
                    raise ValueError(
                        f"the site {name!r} is discrete and not observed; fit_model needs "
                        "continuous latent variables, so observe it or sum it out"
                    )
                shape = jnp.shape(site["value"])
                free = biject_to(site["fn"].support).inverse_shape(shape)
                sites[name] = Site("latent", shape, free)
            elif site["type"] == "sample":
                given = next((n for n, a in arrays.items() if a is site["value"]), None)
                kind = "factor" if _is_factor(site) else "observed"
                shape, masks = jnp.shape(log_densities(site)), counts(site) is not True
                sites[name] = Site(kind, shape, argument=given, masks=masks and bool(shape))
            elif site["type"] == "deterministic":
                sites[name] = Site("deterministic", jnp.shape(site["value"]))

    jax.eval_shape(look, dict(arrays))
    return sites


def trace_at(
    model: Model, arguments: Mapping[str, Any], values: Mapping[str, Array], key: Any = 0
) -> dict[str, dict]:
    """With these `values` for its latent sites. Any other that is not observed is drawn."""

    def fill(site: dict) -> Array:
        return values.get(site["name"]) if is_latent(site) else None

    filled = handlers.substitute(handlers.seed(model, key), substitute_fn=fill)
    return handlers.trace(filled).get_trace(**arguments)


def unconstrained_point(
    model: Model, arguments: Mapping[str, Any], values: Mapping[str, Array]
) -> Array:
    """Of the latent sites, end to end. It is 0 for those with no value, and NaN out of bounds."""
    parts = []

    def fill(site: dict) -> Array:
        if not is_latent(site):
            return None
        fn, name = site["fn"], site["name"]
        shape, to = fn.shape(site["kwargs"].get("sample_shape", ())), biject_to(fn.support)
        if name not in values:
            parts.append(u := jnp.zeros(to.inverse_shape(shape)))
            return to(u)
        value = jnp.broadcast_to(values[name], shape)
        parts.append(jnp.where(jnp.all(fn.support(value)), to.inv(value), jnp.nan))
        return value

    handlers.substitute(handlers.seed(model, 0), substitute_fn=fill)(**arguments)
    return jnp.concatenate(list(map(jnp.ravel, parts)))


class Padded(Messenger):
    """Multiplies the log densities of the `names` sites by `used`, along their first axis."""

    def __init__(self, fn: Model, names: tuple[str, ...], used: Array) -> None:
        self.names, self.used = names, used
        super().__init__(fn)

    def process_message(self, msg: dict) -> None:
        if msg["type"] == "sample" and msg["name"] in self.names:
            msg["fn"] = fn = elementwise(msg["fn"])
            rank = max(len(fn.batch_shape), jnp.ndim(msg["value"]) - fn.event_dim)
            used = self.used.reshape(-1, *(1,) * (rank - 1))
            msg["scale"] = used if msg["scale"] is None else used * msg["scale"]
