"""Check draws of any shape, from a flow or a user's sampler, by walking on from them."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Float

from bayesjax.engine.keys import Seed
from bayesjax.model.target import Start, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.results.samples import Samples
from bayesjax.routes import bridge, walk
from bayesjax.routes.base import Outcome
from bayesjax.routes.normal_check import END_SCORE, MAX_END_ERROR, MAX_WIDTH_ERROR

WALKERS, EFFORT = 512, 3
TILE = 2  # problems that share a loop, which their walkers already fill
EVALUATIONS = WALKERS * EFFORT**2 * 3 * (walk.MIN_MOVES + walk.FORGETTING_MOVES)  # about


def judged(
    start: Start, target: Target, z: Float[Array, "n d"], seed: Seed, more: Values
) -> Outcome:
    """`more` are the route's own diagnostics."""
    starts = z[jnp.arange(WALKERS) * len(z) // WALKERS]
    walked = walk.walk(target, walk.around(z), starts, seed, EFFORT)
    own, values, leniency = z @ target.frame.basis, walked @ target.frame.basis, target.leniency()
    error, ratio, close = walk.moments(own, values, leniency)
    low, high = jnp.quantile(own, jnp.asarray([0.025, 0.975], z.dtype), axis=0)
    beyond = jnp.stack([values < low[None, None], values > high[None, None]]).mean((1, 2))
    ends = (END_SCORE + ndtri(beyond)) / leniency[None]
    close &= (jnp.abs(ends) < MAX_END_ERROR).all(0) & (ends.mean(0) < MAX_WIDTH_ERROR)
    failed = {
        Status.SEVERAL_MODES: walk.misweighs_a_mode(start, z),
        Status.POOR_APPROXIMATION: ~(close.all() & walk.agrees_jointly(z, walked, leniency)),
    }
    status = worst(start.status, verdict(failed))
    checks = more | {"mean_error": error, "sd_ratio": ratio}
    checks["log_evidence"] = bridge.log_evidence(target, walked, seed)
    reported = jnp.where(is_usable(status), jax.vmap(target.report)(z), jnp.nan)
    return Outcome.judged(Samples.of(reported[None]), checks, status)
