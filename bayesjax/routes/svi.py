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
from bayesjax.numerics.plugins import Code
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.results.normal import Normal
from bayesjax.routes import autoguide, draws_check, normal_check
from bayesjax.routes.base import Outcome, require_whole
from bayesjax.routes.descent import Descent
from bayesjax.routes.guides import GUIDES, MirroredNormal, Params

# The ELBO's gradient, averaged over the last half of the steps, is about the distance left in sds.
MAX_GRADIENT = 0.15
MIN_INIT_SCALE = 1e-3
STEPS = 100
FIRST_STREAM = 16  # of random numbers; the check uses those below


class SVI(Descent):
    """Fit a Normal `guide` by maximising the ELBO, with `num_samples` draws for each gradient.

    `"full_rank"` has any covariance; `"low_rank"` is diagonal plus `rank` directions in the
    whitened space; `"mean_field"` is independent in the model's own coefficients. The answer is the
    average of the last half of the steps. Importance sampling checks it, and sets
    `poor_approximation` where it is off.

    `guide` may also make a NumPyro autoguide from a model, as `AutoBNAFNormal` does. Its answer is
    draws, which a walk by HMC checks. `num_steps` is 100, or for an autoguide 4,000.
    """

    traces = "elbo"
    guide: Any = "full_rank"
    rank: int | None = None
    num_steps: Any = None
    num_samples: int = 8

    def __post_init__(self) -> None:
        if callable(self.guide):
            vars(self)["guide"] = Code(self.guide)
        elif self.guide not in GUIDES:
            raise ValueError(
                f"guide must be one of {list(GUIDES)} or a NumPyro autoguide, not {self.guide!r}"
            )
        if self.num_steps is None:
            vars(self)["num_steps"] = autoguide.STEPS if callable(self.guide) else STEPS
        super().__post_init__()
        if callable(self.guide) and (self.init_shift, self.init_scale) != (0, 1):
            raise ValueError(
                "an autoguide chooses its own start; leave out init_shift and init_scale"
            )
        if self.rank is not None and self.guide != "low_rank":
            raise ValueError("rank goes with the low_rank guide")
        require_whole("rank", 1 if self.rank is None else self.rank, 1)
        require_whole("num_samples", self.num_samples, 2)

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        own = () if callable(self.guide) else ("pareto_k",)
        return "elbo", "converged", *own, "mean_error", "sd_ratio"

    def default_optimizer(self) -> optax.GradientTransformation:
        if callable(self.guide):
            return autoguide.optimizer(self.num_steps)
        return super().default_optimizer()

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        draws = autoguide.DRAWS * size
        return (8 * draws, draws) if callable(self.guide) else super().values_held(size, curved)

    def gradients(self, size: int) -> int:
        check = draws_check.EVALUATIONS if callable(self.guide) else 2 * normal_check.DRAWS
        return self.num_steps * self.num_samples + check

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        common, target = (self, shared), start.target
        if callable(self.guide):
            return self._map(autoguide.fitted, start, seed, shared=common, tile=draws_check.TILE)
        work = 3 * self.num_samples * target.cost // target.size
        found = self._map(_optimise, start, seed, shared=common, work=work)
        work = normal_check.values_held(target)
        return self._map(_judge, start, seed, *found, shared=common, work=work, label=None)


def _optimise(start: Start, seed: Seed, method: SVI, shared: Any) -> tuple[Params, Array, Array]:
    """The averaged parameters, the largest element of the averaged gradient, and any losses."""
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

    def step(carry: tuple, number: Array) -> tuple:
        state, loss = svi.update(carry[0], noise(number))
        now = svi.get_params(state), optax.tree_utils.tree_get(state, "LatestGradient").values
        share = jnp.where(number >= settled, 1 / (method.num_steps - settled), 0).astype(dtype)
        sums = jax.tree.map(lambda total, value: total + share * value, carry[1], now)
        return (state, sums), loss if method.trace else None

    zeros = jax.tree.map(jnp.zeros_like, initial)
    state = svi.init(seed.key(), noise(0))
    losses: Array
    (_, (params, gradient)), losses = jax.lax.scan(
        step, (state, (zeros, zeros)), jnp.arange(method.num_steps)
    )
    return params, jnp.stack([jnp.abs(g).max() for g in gradient.values()]).max(), losses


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
    start: Start,
    seed: Seed,
    params: Params,
    gradient: Array,
    losses: Array,
    method: SVI,
    shared: Any,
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
    found["evaluations"] = jnp.asarray(method.num_steps * method.num_samples, form.dtype)
    if method.trace:
        constant = target.log_constant + target.size / 2 * math.log(2 * math.pi)
        found["elbo_trace"] = constant - losses.astype(form.dtype)
    status = worst(start.status, verdict(failed | {Status.NOT_CONVERGED: ~found.converged}))
    return Outcome.judged(Normal(target.frame(fitted.base), basis), found, status)
