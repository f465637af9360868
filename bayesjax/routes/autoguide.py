"""SVI with a NumPyro autoguide, such as a flow, over the whitened space."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.infer import Trace_ELBO

from bayesjax.engine.keys import Seed
from bayesjax.model.target import Start
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.routes import draws_check
from bayesjax.routes.base import Outcome

STEPS, DRAWS = 4000, 4096
# The ELBO has converged if it gains less than this, and its own noise, in the last quarter.
MAX_GAIN = 0.05


def optimizer(steps: int) -> optax.GradientTransformation:
    """A network's weights are not distances in sds, so their steps are small, and clipped."""
    schedule = optax.cosine_decay_schedule(0.02, steps, alpha=0.01)
    return optax.chain(optax.clip_by_global_norm(10.0), optax.adam(schedule))


def fitted(start: Start, seed: Seed, method: Any, shared: Any) -> Outcome:
    target = start.target.given(shared)
    size, dtype = target.size, target.dtype

    def model() -> None:
        z = numpyro.sample("z", dist.Normal(jnp.zeros(size), 1, validate_args=False).to_event(1))
        numpyro.factor("correction", target.log_density(z.astype(dtype)) + z @ z / 2)

    with jax.numpy_rank_promotion("allow"):  # NumPyro's networks rely on it
        guide = method.guide(model)
        if not hasattr(guide, "sample_posterior"):
            raise TypeError(f"guide must make a NumPyro autoguide from a model, not {guide!r}")
        objective = Trace_ELBO(method.num_samples)
        svi = numpyro.infer.SVI(model, guide, method.chosen_optimizer(), objective)
        state, losses = jax.lax.scan(
            lambda state, _: svi.stable_update(state),
            svi.init(seed.fold(1).key()),
            length=method.num_steps,
        )
        params = svi.get_params(state)
        z = guide.sample_posterior(seed.fold(2).key(), params, sample_shape=(DRAWS,))["z"]
    trace = target.log_constant + size / 2 * math.log(2 * math.pi) - losses.astype(dtype)
    quarter = max(method.num_steps // 4, 1)
    before, last = trace[-2 * quarter : -quarter], trace[-quarter:]
    elbo, error = jnp.nanmean(last), jnp.nanstd(last) / quarter**0.5
    converged = elbo - jnp.nanmean(before) < MAX_GAIN + 4 * error
    checks = Values(elbo=elbo, elbo_se=error, converged=converged)
    checks["evaluations"] = jnp.asarray(method.num_steps * method.num_samples, dtype)
    checks |= {"elbo_trace": trace} if method.trace else {}
    found = draws_check.judged(start, target, z.astype(dtype), seed, checks)
    return replace(found, status=worst(found.status, verdict({Status.NOT_CONVERGED: ~converged})))
