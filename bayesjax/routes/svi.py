"""Stochastic variational inference, by NumPyro's SVI and Optax, from the whitened space."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.infer import Trace_ELBO

from bayesjax.engine.keys import Seed
from bayesjax.model.target import Affine, Start
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.pytree import settings, struct
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.results.approximations import Normal
from bayesjax.routes import importance
from bayesjax.routes.approximate import Outcome, require_whole
from bayesjax.routes.descent import Descent
from bayesjax.routes.guides import GUIDES, Params
from bayesjax.routes.importance import Accuracy

# The ELBO's gradient, averaged over the last half of the steps, is about the distance left in sds.
MAX_GRADIENT = 0.15
MIN_INIT_SCALE = 1e-3
FIRST_STREAM = 16  # of random numbers; the check uses those below


@struct
class VariationalDiagnostics(Accuracy):
    pareto_k: Array
    elbo: Array  # up to a constant under an improper prior
    elbo_se: Array
    converged: Array

    def columns(self) -> dict[str, Array]:
        names = ("elbo", "converged", "pareto_k", "mean_error", "sd_ratio")
        return {name: getattr(self, name) for name in names}


@settings
class SVI(Descent):
    """Fit a Normal `guide` by maximising the ELBO, with `num_samples` draws for each gradient.

    `"full_rank"` has any covariance; `"low_rank"` is diagonal plus `rank` directions in the
    whitened space; `"mean_field"` is independent in the model's own coefficients. The answer is the
    average of the last half of the steps. Importance sampling checks it, and sets
    `poor_approximation` where it is off.
    """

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
        return self.num_steps * self.num_samples + 2 * importance.DRAWS

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        common, target = (self, shared), start.target
        work = 3 * self.num_samples * target.cost // target.size
        found = self._map(_optimise, start, seed, shared=common, work=work)
        work = importance.values_held(target)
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

    def guide(noise: Array) -> None:
        params = {name: numpyro.param(name, value) for name, value in initial.items()}
        basis, log_det = form.basis(params)
        z = params["loc"][None] + noise @ basis
        # A control variate: the standard Normal's part of the ELBO is taken exactly, and only the
        # posterior's departure from it is sampled.
        excess = jnp.sum(z**2) / len(z) - jnp.sum(params["loc"] ** 2) - jnp.sum(basis**2)
        numpyro.sample("z", dist.Delta(z, -log_det - excess / 2, 2, validate_args=False))

    def model(noise: Array) -> None:
        flat = dist.ImproperUniform(dist.constraints.real, (), (len(noise), size))
        z = numpyro.sample("z", flat.mask(False))
        numpyro.factor("log_density", jax.vmap(target.log_density)(z).mean())

    def noise(step: Array) -> Array:
        shape = method.num_samples, form.noise_size
        return importance.mirrored_normal(seed, FIRST_STREAM + step, *shape, dtype)

    optimizer = _recording(method.chosen_optimizer())
    svi = numpyro.infer.SVI(model, guide, optimizer, Trace_ELBO())
    settled = method.num_steps // 2

    def step(number: Array, carry: tuple) -> tuple:
        state = svi.update(carry[0], noise(number))[0]
        now = svi.get_params(state), state.optim_state[1][1][0]
        share = jnp.where(number >= settled, 1 / (method.num_steps - settled), 0).astype(dtype)
        return state, jax.tree.map(lambda total, value: total + share * value, carry[1], now)

    zeros = jax.tree.map(jnp.zeros_like, initial)
    state = svi.init(seed.key(), noise(0))
    params, gradient = jax.lax.fori_loop(0, method.num_steps, step, (state, (zeros, zeros)))[1]
    return params, jnp.stack([jnp.abs(g).max() for g in gradient.values()]).max()


def _recording(optimizer: Any) -> Any:
    """Keep the latest gradient first in the state, and step over one that is not finite."""

    def update(gradient: Params, _: Any, params: Any = None) -> tuple[Params, Params]:
        kept = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
        return kept, jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 1), gradient)

    record = optax.GradientTransformation(lambda p: jax.tree.map(jnp.zeros_like, p), update)
    return optax.chain(record, optimizer)


def _judge(
    start: Start, seed: Seed, params: Params, gradient: Array, method: SVI, shared: Any
) -> Outcome:
    target = start.target.given(shared)
    form = GUIDES[method.guide](target, method.rank)
    fitted, log_det = form.normal(params), form.basis(params)[1]
    if method.guide == "mean_field":
        # Its own draws cannot reach along a correlation, so the check uses the whitened space.
        around = Affine(fitted.base, jnp.eye(target.size, dtype=form.dtype))
        truth = importance.reference(target, around, seed)[0]
        log_ratios = importance.normal_log_ratios(target, fitted, seed)
        basis = jnp.diag(jnp.exp(params["log_scale"]) / form.lengths)
    else:
        truth, log_ratios = importance.reference(target, fitted, seed)
        basis = fitted.basis @ target.frame.basis
    mean = target.frame(fitted.base)
    sd = jnp.linalg.norm(basis, axis=0)
    found = importance.accuracy(truth, mean, sd)
    poor = found.poor(target.leniency()) | importance.poor_ends(truth, mean, sd, target)
    pairs = log_ratios.reshape(2, -1).mean(0)  # mirrored draws are not independent
    diagnostics = VariationalDiagnostics(
        **vars(found),
        pareto_k=importance.pareto_k(log_ratios),
        elbo=pairs.mean() + log_det + target.log_constant,
        elbo_se=pairs.std(ddof=1) / len(pairs) ** 0.5,
        converged=gradient < MAX_GRADIENT,
    )
    heavy = importance.heavy_ratios(log_ratios, diagnostics.pareto_k)
    checks = {
        Status.NOT_CONVERGED: ~diagnostics.converged,
        Status.SEVERAL_MODES: start.several_modes,
        Status.POOR_APPROXIMATION: poor | heavy | ~start.at_mode,
    }
    return Outcome.judged(Normal(mean, basis), diagnostics, worst(start.status, verdict(checks)))
