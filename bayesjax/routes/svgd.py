"""The SVGD route: particles in the whitened space, and a verdict on them."""

from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.engine.keys import Seed
from bayesjax.engine.tiles import loop_tile
from bayesjax.model.target import Start
from bayesjax.numerics.arrays import Array, Shape
from bayesjax.numerics.plugins import Code
from bayesjax.numerics.points import even_cloud
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.results.samples import Samples
from bayesjax.routes import normal_check, stein, walk
from bayesjax.routes.base import Outcome, require_whole
from bayesjax.routes.descent import Descent
from bayesjax.routes.hmc import default_steps

# Identical particles could never part, so they start at least this many sds apart.
MIN_INIT_SCALE = 1e-2
# The root mean square of phi, which is about the distance left in sds.
MAX_DIRECTION = 0.05
MIN_SPREAD = 0.8


class SVGD(Descent):
    """Stein variational gradient descent with `num_particles`: 128, or 4 for each parameter.

    `kernel="default"` is an RBF kernel of median bandwidth plus a linear one. `"textbook"` is the
    usual RBF alone, whose intervals are too narrow, and `"imq"` the inverse multiquadric. A
    function of two whitened points is a kernel too. Importance sampling and a short walk by HMC
    from each particle check them, and set `collapsed` or `poor_approximation` where they are off.
    The default kernel's quantiles come from that walk.
    """

    columns = ("ksd", "converged", "mean_error", "sd_ratio")
    traces = "ksd"
    num_particles: int | None = None
    kernel: stein.Kernel = "default"
    num_steps: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        stein.check_kernel(self.kernel)
        if callable(self.kernel):
            vars(self)["kernel"] = Code(self.kernel)
        require_whole("num_particles", 2 if self.num_particles is None else self.num_particles, 2)

    def particles(self, size: int) -> int:
        return self.num_particles or max(128, 4 * size)

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        count = self.particles(size)
        running, kept = count * (3 * count + 8 * size), size * (count + 2 * size)
        return running + walk.DRAWS * size, kept + walk.DRAWS * size

    def gradients(self, size: int) -> int:
        return self.particles(size) * (2 * self.num_steps + walk.MIN_MOVES * default_steps(size))

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        tile = loop_tile(start.target.cost + self.particles(start.target.size) ** 2 // 2)
        return self._map(_svgd, start, seed, shared=(self, shared), tile=tile)


def _svgd(start: Start, seed: Seed, method: SVGD, shared: Any) -> Outcome:
    target = start.target.given(shared)
    size, dtype = target.size, target.dtype
    count, optimizer = method.particles(size), method.chosen_optimizer()
    # An even spread, reflected at random so that each problem has particles of its own.
    cloud = even_cloud(count, size).astype(dtype)
    mirror = seed.normal(3, (size,), dtype)
    cloud = cloud - 2 * jnp.outer(cloud @ mirror, mirror) / (mirror @ mirror)
    z = target.frame.shift(method.init_shift)[None] + max(method.init_scale, MIN_INIT_SCALE) * cloud

    def step(state: tuple, _: None) -> tuple:
        z, seen = state[0], None
        if method.trace:
            seen = stein.stein_discrepancy(z, stein.scores_of(target.log_density, z))
        return stein.svgd_step(target.log_density, z, optimizer, state[1], method.kernel), seen

    trace: Array
    (z, _), trace = jax.lax.scan(step, (z, optimizer.init(z)), length=method.num_steps)

    scores, mean = stein.scores_of(target.log_density, z), z.mean(0)
    centred = z - mean[None]
    around = walk.around(z)
    truth = normal_check.reference(target, around, seed)[0]
    walked = walk.walk(target, around, z, seed)
    found = normal_check.accuracy(truth, target.frame(mean), (centred @ target.frame.basis).std(0))
    direction = stein.svgd_direction(z, scores, method.kernel)
    diagnostics = found | {
        "ksd": stein.stein_discrepancy(z, scores),
        "spread": -jnp.mean(centred * scores),  # 1 for the posterior, and less if collapsed
        "converged": jnp.sqrt(jnp.mean(direction**2)) < MAX_DIRECTION,
        "evaluations": jnp.asarray(count * method.num_steps, dtype),
    }
    diagnostics |= {"ksd_trace": trace} if method.trace else {}
    checks = {
        Status.COLLAPSED: diagnostics.spread < MIN_SPREAD,
        Status.NOT_CONVERGED: ~diagnostics.converged,
        Status.SEVERAL_MODES: walk.misweighs_a_mode(start, z),
        Status.POOR_APPROXIMATION: normal_check.is_poor(found, target.leniency())
        | walk.disagrees(target, z, walked),
    }
    status = worst(start.status, verdict(checks))

    def reported(points: Array) -> Array:
        return jnp.where(is_usable(status), jax.vmap(target.report)(points), jnp.nan)

    samples = Samples.of(reported(z)[None])
    if method.kernel == "default":
        samples = replace(samples, walked=reported(walked.reshape(-1, size)[-walk.DRAWS :]))
    return Outcome.judged(samples, diagnostics, status)
