"""Stochastic variational inference, by NumPyro's SVI and Optax, from the whitened space."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.infer import TraceMeanField_ELBO

from bayesjax.engine.keys import Seed
from bayesjax.model.target import Affine, Start
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.results.normal import Normal
from bayesjax.routes import normal_check
from bayesjax.routes.base import Outcome, require_whole
from bayesjax.routes.descent import Descent
from bayesjax.routes.guides import GUIDES, MirroredNormal, Params

# The ELBO's gradient, averaged over the last half of the steps, is about the distance left in sds.
MAX_GRADIENT = 0.15
MIN_INIT_SCALE = 1e-3
FIRST_STREAM = 16  # of random numbers; the check uses those below


class SVI(Descent):
    """Fit a Normal `guide` by maximising the ELBO, with `num_samples` draws for each gradient.

    `"full_rank"` has any covariance; `"low_rank"` is diagonal plus `rank` directions in the
    whitened space; `"mean_field"` is independent in the model's own coefficients. The answer is the
    average of the last half of the steps. Importance sampling checks it, and sets
    `poor_approximation` where it is off.
    """

    columns = ("elbo", "converged", "pareto_k", "mean_error", "sd_ratio")
    guide: str = "full_rank"
    rank: int | None = None
    num_steps: int = 100
    num_samples: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.guide not in GUIDES:
            raise ValueError(f"guide must be one of {list(GUIDES)}, not {self.guide!r}")
        if self.rank is not None and self.guide != "low_rank":
            raise ValueError("rank goes with the low_rank guide")
        require_whole("rank", 1 if self.rank is None else self.rank, 1)
        require_whole("num_samples", self.num_samples, 2)

    def gradients(self, size: int) -> int:
        return self.num_steps * self.num_samples + 2 * normal_check.DRAWS

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        common, target = (self, shared), start.target
        work = 3 * self.num_samples * target.cost // target.size
        found = self._map(_optimise, start, seed, shared=common, work=work)
        work = normal_check.values_held(target)
        return self._map(_judge, start, seed, *found, shared=common, work=work, label=None)


def _optimise(start: Start, seed: Seed, method: SVI, shared: Any) -> tuple[Params, Array]:
    """The averaged parameters, and the largest element of the averaged gradient."""
    target = start.target.given(shared)
    form = GUIDES[method.guide](target, method.rank)
    dtype, size = form.dtype, target.size
    initial = form.initial() | {
        "loc": target.frame.shift(method.init_shift),
        "log_scale": jnp.full(size, math.log(max(method.init_scale, MIN_INIT_SCALE)), dtype),
    }

    # The posterior is a standard Normal times a correction. NumPyro takes the guide's divergence
    # from that Normal in closed form, so only the small correction is left to the draws.
    def model(noise: Array) -> None:
        standard = dist.Normal(jnp.zeros((len(noise), size), dtype), 1, validate_args=False)
        with numpyro.plate("draws", len(noise)), numpyro.handlers.scale(scale=1 / len(noise)):
            z = numpyro.sample("z", standard.to_event(1))
            numpyro.factor("correction", jax.vmap(target.log_density)(z) + jnp.sum(z**2, 1) / 2)

    def guide(noise: Array) -> None:
        params = {name: numpyro.param(name, value) for name, value in initial.items()}
        with numpyro.plate("draws", len(noise)), numpyro.handlers.scale(scale=1 / len(noise)):
            numpyro.sample("z", MirroredNormal(noise, params["loc"], *form.basis(params)))

    def noise(step: Array) -> Array:
        shape = method.num_samples, form.noise_size
        return normal_check.mirrored_normal(seed, FIRST_STREAM + step, *shape, dtype)

    optimizer = _recording(method.chosen_optimizer())
    svi = numpyro.infer.SVI(model, guide, optimizer, TraceMeanField_ELBO())
    settled = method.num_steps // 2

    def step(number: Array, carry: tuple) -> tuple:
        state = svi.update(carry[0], noise(number))[0]
        now = svi.get_params(state), optax.tree_utils.tree_get(state, "LatestGradient").values
        share = jnp.where(number >= settled, 1 / (method.num_steps - settled), 0).astype(dtype)
        return state, jax.tree.map(lambda total, value: total + share * value, carry[1], now)

    zeros = jax.tree.map(jnp.zeros_like, initial)
    state = svi.init(seed.key(), noise(0))
    params, gradient = jax.lax.fori_loop(0, method.num_steps, step, (state, (zeros, zeros)))[1]
    return params, jnp.stack([jnp.abs(g).max() for g in gradient.values()]).max()


class LatestGradient(NamedTuple):
    values: Params


def _recording(optimizer: Any) -> Any:
    """Keep the latest gradient in the state, and step over one that is not finite."""

    def update(gradient: Params, _: Any, params: Any = None) -> tuple[Params, LatestGradient]:
        kept = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
        return kept, LatestGradient(
            jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 1), gradient)
        )

    return optax.chain(optax.GradientTransformation(LatestGradient, update), optimizer)


def _judge(
    start: Start, seed: Seed, params: Params, gradient: Array, method: SVI, shared: Any
) -> Outcome:
    target = start.target.given(shared)
    form = GUIDES[method.guide](target, method.rank)
    fitted, log_det = form.normal(params), form.basis(params)[1]
    around, basis = None, fitted.basis @ target.frame.basis
    if method.guide == "mean_field":
        # Its own draws cannot reach along a correlation, so the check uses the whitened space.
        around = Affine(fitted.base, jnp.eye(target.size, dtype=form.dtype))
        basis = jnp.diag(jnp.exp(params["log_scale"]) / form.lengths)
    found, failed, log_ratios = normal_check.check_normal(start, target, fitted, seed, around)
    pairs = log_ratios.reshape(2, -1).mean(0)  # mirrored draws are not independent
    found["elbo"] = pairs.mean() + log_det + target.log_constant
    found["elbo_se"], found["converged"] = (
        pairs.std(ddof=1) / len(pairs) ** 0.5,
        gradient < MAX_GRADIENT,
    )
    status = worst(start.status, verdict(failed | {Status.NOT_CONVERGED: ~found.converged}))
    return Outcome.judged(Normal(target.frame(fitted.base), basis), found, status)
